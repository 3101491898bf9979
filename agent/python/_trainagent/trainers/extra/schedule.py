"""Brings all ranks to the same extra save.

A stop comes unforeseen, but these saves can be planned. So the ranks meet, in a collective, at
steps that rank 0 names ahead, a few times between two saves. The steps between cost nothing.
"""

from __future__ import annotations

import os
import shutil
from contextlib import suppress
from typing import Any, Iterable, Protocol

from ...native import monotonic
from ..agent import SAVE_EVERY, warn
from ..meeting import Ranks
from .pace import Pace

# A weight and Adam's two moments, in single precision.
BYTES_PER_PARAMETER = 12


class Store(Protocol):
    """Where a run's extra saves are kept."""

    folder: str

    def held(self) -> list[str]:
        """Those that are whole, the newest first."""

    def remove(self, path: str) -> None: ...

    def is_whole(self, path: str) -> bool:
        """Whether a run could resume from this checkpoint of the script's own."""


class Schedule:
    """All ranks count down together. Only rank 0's pace and its view of the disk decide."""

    def __init__(self, ranks: Ranks, store: Store, parameters: Iterable[Any]) -> None:
        self._ranks, self._store = ranks, store
        # ZeRO-3 leaves a parameter empty, and keeps its size aside.
        trained = [getattr(p, "ds_numel", p.numel()) for p in parameters if p.requires_grad]
        self._size: int = BYTES_PER_PARAMETER * sum(trained)
        interval = None if SAVE_EVERY == "auto" else float(SAVE_EVERY)
        self._pace = Pace(interval, self._size, monotonic())
        self._waited, self._wait = 0, 1
        # The script's own saves since the last meeting: path, end and length.
        self._own: list[tuple[str, float, float]] = []
        self._has_just_saved = False
        self._said: set[str] = set()

    def is_due(self) -> bool:
        """Every rank calls this after each step, and all get the same answer."""
        has_just_saved, self._has_just_saved = self._has_just_saved, False
        self._waited += 1
        if self._waited < self._wait:
            return False
        wait = self._ranks.ask_first(lambda: self._decide(has_just_saved))
        self._waited, self._wait = 0, wait
        return wait == 0

    def note_own(self, path: str, began_at: float) -> None:
        self._own.append((path, monotonic(), monotonic() - began_at))
        self._has_just_saved = True

    def note_extra(self, path: str, seconds: float) -> None:
        self._pace.note_save(monotonic(), seconds)
        if self._ranks.is_first:
            self._size = _size_of(path)

    def note_failure(self, problem: str) -> None:
        self._pace.note_save(monotonic())
        self._warn_once(
            f"an extra save failed, and the training goes on: {problem}",
            "look at the checkpoints' volume; --save-every tries again after each interval",
        )

    def _decide(self, has_just_saved: bool) -> int:
        """Nothing here may raise, since the other ranks wait for the answer."""
        try:
            self._count_own_save()
            wait = self._pace.steps_to_wait(monotonic(), self._waited)
            return wait or int(has_just_saved or not self._has_room())
        except Exception as error:
            self.note_failure(repr(error))
            return self._waited

    def _count_own_save(self) -> None:
        """All ranks have come to this meeting, so each has finished its part."""
        own, self._own = self._own, []
        for path, ended_at, seconds in reversed(own):
            if os.path.exists(path) and self._store.is_whole(path):
                self._pace.note_save(ended_at, seconds)
                self._size = _size_of(path)
                for each in self._store.held():
                    self._store.remove(each)
                return

    def _has_room(self) -> bool:
        """An extra save must leave room for the script's next one."""
        held = self._store.held()
        # A run that died between a save and the removal of the one before has left two.
        for each in held[1:]:
            self._store.remove(each)
        needed = self._size * (1 if held else 2)
        os.makedirs(self._store.folder, exist_ok=True)
        disk = shutil.disk_usage(self._store.folder)
        # Some file systems of object stores report no size at all.
        if disk.free >= needed or disk.total == 0:
            return True
        self._pace.note_save(monotonic())
        self._warn_once(
            f"extra saves are left out while {self._store.folder} has no room for one beside the "
            f"script's next: that takes about {needed / 2**20:,.0f} MiB, "
            f"and {disk.free / 2**20:,.0f} MiB are free",
            "delete old checkpoints, or mount a larger volume",
        )
        return False

    def _warn_once(self, problem: str, fix: str) -> None:
        if fix not in self._said:
            self._said.add(fix)
            warn(problem, fix)


def _size_of(path: str) -> int:
    files = [os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names]
    size = 0
    for each in files or [path]:
        with suppress(OSError):
            size += os.path.getsize(each)
    return size
