"""Runs real NCCL jobs of several nodes under trainagent, on one NVIDIA GPU.

It needs only the executable, and a Python with PyTorch, transformers, PEFT and Lightning.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cases import CASES, NEED_GPU
from lab import Failed, Lab


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"cases: {' '.join(CASES)}")
    parser.add_argument("agent", help="the trainagent executable")
    parser.add_argument("cases", nargs="*", help="the cases to run; by default all")
    parser.add_argument("--cpu", action="store_true", help="try the cases themselves, on gloo")
    parser.add_argument("--jobs", type=int, default=1, help="how many cases share the GPU at once")
    parser.add_argument("--logs", type=Path, default="gpu-logs", help="gets a log for each case")
    options = parser.parse_intermixed_args()

    if not shutil.which(options.agent):
        parser.error(f"{options.agent} is not an executable")
    options.agent = os.path.abspath(shutil.which(options.agent))
    possible = [name for name in CASES if not (options.cpu and name in NEED_GPU)]
    for name in options.cases:
        if name not in possible:
            parser.error(f"{name} needs a GPU" if name in CASES else f"there is no case {name}")
    options.cases = options.cases or possible
    if not options.cpu and not has_gpu():
        parser.error(f"{sys.executable} has no PyTorch that sees a GPU; --cpu runs without one")
    return options


def has_gpu():
    probe = "import torch; assert torch.cuda.is_available()"
    return subprocess.run([sys.executable, "-c", probe], capture_output=True).returncode == 0


def run_case(name, options):
    with tempfile.TemporaryDirectory(prefix="gpu-case-") as folder:
        lab = Lab(options.agent, Path(folder), options.cpu)
        try:
            holds, seen = True, CASES[name](lab)
        except Failed as failure:
            holds, seen = False, str(failure)
        except Exception:
            holds, seen = False, traceback.format_exc()
        finally:
            lab.close(options.logs / f"{name}.log")
    print("ok  " if holds else "FAIL", f"{name}: {seen}", flush=True)
    return holds


def main():
    options = parse_arguments()
    options.logs.mkdir(parents=True, exist_ok=True)
    # Without a pool, Ctrl-C ends the case that runs, and its nodes with it.
    run_all = map if options.jobs == 1 else ThreadPoolExecutor(options.jobs).map
    results = list(run_all(lambda name: run_case(name, options), options.cases))
    print(f"{sum(results)} of {len(results)} hold, on {'gloo' if options.cpu else 'NCCL'}")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
