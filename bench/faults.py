"""The faults that a script's arguments name, as `crash=STEP` or `stuck=STEP`."""

from __future__ import annotations

import os
import signal
import time
from pathlib import Path


class Faults:
    """Each strikes rank 1 once. A file beside the checkpoint tells later attempts of that."""

    def __init__(self, arguments: list[str], checkpoint: Path) -> None:
        self._faults = {int(step): name for name, step in (each.split("=") for each in arguments)}
        self._checkpoint = checkpoint

    def strike(self, step: int, rank: int) -> None:
        if rank != 1 or step not in self._faults:
            return
        marker = self._checkpoint.with_suffix(f".{self._faults[step]}")
        if marker.exists():
            return
        marker.touch()
        if self._faults[step] == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(100_000)
