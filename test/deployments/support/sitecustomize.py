"""Keeps every worker inside its first optimizer step until the test opens the gate."""

import os
import signal
import time
from pathlib import Path

GATE = Path(__file__).parent
RANK = os.environ.get("RANK")


def announce_sigterm():
    handler = signal.getsignal(signal.SIGTERM)

    def announce(*args):
        handler(*args)
        os.write(1, f"rank {RANK} got SIGTERM\n".encode())

    signal.signal(signal.SIGTERM, announce)


def fail_if_told():
    if (GATE / f"fail-{RANK}").exists():
        os.write(2, b"ValueError: a bad batch\n")
        os._exit(42)


def wait_at_gate(*_):
    fail_if_told()
    if (GATE / "open").exists():
        return
    announce_sigterm()
    print(f"rank {RANK} is at the gate", flush=True)
    while not (GATE / "open").exists():
        fail_if_told()
        time.sleep(0.05)


if "LOCAL_RANK" in os.environ:
    from torch.optim.optimizer import register_optimizer_step_post_hook

    register_optimizer_step_post_hook(wait_at_gate)
