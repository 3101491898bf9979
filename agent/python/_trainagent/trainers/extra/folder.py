"""A Trainer's extra saves. They have a folder of their own, where the Trainer never counts them.

Each is written as a draft, and gets its place only once every rank has finished its part.
"""

from __future__ import annotations

import os
import re
import shutil
from contextlib import suppress
from typing import Any, Callable, Iterable

from ...ledger.saves import discard, saving
from ...native import monotonic
from ..agent import EXTRA_MARKER, tell
from ..meeting import Ranks
from ..resume import Checkpoints
from .schedule import Schedule

# The Trainer uploads nothing to the Hub whose name starts with an underscore.
NAME = "_trainagent-saves"
DRAFTS = ".unfinished"


def saved_in(folder: str) -> list[str]:
    """The extra saves that belong to a folder of checkpoints, the newest first."""
    place = os.path.join(folder, NAME)
    names = os.listdir(place) if os.path.isdir(place) else []
    found = [re.fullmatch(r"checkpoint-(\d+)|step=(\d+)\.ckpt", name) for name in names]
    steps = sorted([(int(each[1] or each[2]), each[0]) for each in found if each], reverse=True)
    return [os.path.join(place, name) for _, name in steps]


class ExtraSaves:
    def __init__(
        self,
        checkpoints: Checkpoints,
        ranks: Ranks,
        parameters: Iterable[Any],
        loaded: object = None,
    ) -> None:
        self.folder, self._checkpoints = checkpoints.folder, checkpoints
        self.is_saving = False
        self._place = os.path.join(self.folder, NAME)
        self._drafts = os.path.join(self._place, DRAFTS)
        self._ranks = ranks
        # A logger of Lightning gives each run a new folder, so the last run's may be another.
        earlier, is_extra, _ = str(loaded).rpartition(f"/{NAME}/")
        is_inherited = is_extra and earlier != self.folder and loaded in checkpoints.find()
        self._folders = [self.folder, earlier] if is_inherited else [self.folder]
        self.schedule = Schedule(ranks, self, parameters)
        if ranks.is_first:
            self.remove(self._drafts)

    def held(self) -> list[str]:
        return [each for folder in self._folders for each in saved_in(folder)]

    def finish(self) -> None:
        """The training has finished, so the agent may remove them once the job has succeeded."""
        for folder in self._folders if self._ranks.is_first_of_node else []:
            tell("extra-saves-spent", {"path": os.path.abspath(os.path.join(folder, NAME))})

    def is_whole(self, path: str) -> bool:
        found = map(os.path.realpath, self._checkpoints.find())
        return os.path.realpath(path) in found and not self._checkpoints.why_unusable(path, True)

    def remove(self, path: str) -> None:
        shutil.rmtree(path, ignore_errors=True)
        with suppress(OSError):
            os.remove(path)

    def save(self, name: str, write_into: Callable[[str], None]) -> None:
        """All ranks call this. `write_into` saves under `name` in the folder that it is given."""
        began_at = monotonic()
        path = os.path.join(self._place, name)
        self.is_saving = True
        try:
            with saving(path):
                self._on_all_ranks(self._make_folders)
                self._on_all_ranks(lambda: write_into(self._drafts))
                self._on_all_ranks(lambda: self._put_in_place(name))
        except _Failed as failure:
            if self._ranks.is_first_of_node:
                self.remove(self._drafts)
            discard(path)
            self.schedule.note_failure(str(failure))
        else:
            self.schedule.note_extra(path, monotonic() - began_at)
        finally:
            self.is_saving = False

    def _on_all_ranks(self, action: Callable[[], None]) -> None:
        problem = None
        try:
            action()
        except Exception as error:
            problem = repr(error)
        for rank, each in enumerate(self._ranks.gather(problem)):
            if each:
                raise _Failed(f"on rank {rank}, {each}" if rank else each)

    def _make_folders(self) -> None:
        if self._ranks.is_first_of_node:
            os.makedirs(self._drafts, exist_ok=True)
            open(os.path.join(self._place, EXTRA_MARKER), "a").close()

    def _put_in_place(self, name: str) -> None:
        """Nodes may share a volume or not. On each volume, one of them wins the rename."""
        draft, path = os.path.join(self._drafts, name), os.path.join(self._place, name)
        if not self._ranks.is_first_of_node:
            return
        with suppress(FileNotFoundError):
            os.rename(draft, path)
            for each in [*self.held(), self._drafts]:
                if each != path:
                    self.remove(each)
        if self._ranks.is_first and not os.path.exists(path):
            raise FileNotFoundError(f"the save has returned, but {draft} is not there")


class _Failed(Exception):
    pass
