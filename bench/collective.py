"""Trains in real collectives, saves and resumes, and meets the faults that its arguments name.

Usage: collective.py STEPS TIMEOUT_SECONDS [crash=STEP] [stuck=STEP]
A sleep stands for the time that a device would compute.
"""

import datetime
import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from faults import Faults

STEP_SECONDS = 0.05
STEPS_BETWEEN_SAVES = 100
CHECKPOINT = Path(os.environ.get("CHECKPOINT", "checkpoint"))

steps, timeout = int(sys.argv[1]), datetime.timedelta(seconds=int(sys.argv[2]))
faults = Faults(sys.argv[3:], CHECKPOINT)
dist.init_process_group("gloo")
# The limit is for a step. The ranks may take longer than that to arrive.
group = dist.new_group(timeout=timeout)

first = torch.load(CHECKPOINT) if CHECKPOINT.exists() else 0
print(f"started {os.getpid()}", flush=True)
for step in range(first + 1, steps + 1):
    time.sleep(STEP_SECONDS)
    faults.strike(step, dist.get_rank())
    dist.all_reduce(torch.ones(1000), group=group)
    print(f"step {step}", flush=True)
    if step % STEPS_BETWEEN_SAVES == 0 and dist.get_rank() == 0 and "CHECKPOINT" in os.environ:
        torch.save(step, CHECKPOINT.with_suffix(".partial"))
        CHECKPOINT.with_suffix(".partial").replace(CHECKPOINT)
dist.destroy_process_group()
