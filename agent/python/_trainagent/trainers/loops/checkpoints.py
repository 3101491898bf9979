"""The checkpoints in a loop's output folder.

The script chooses each name, and reads its step from that name when it resumes. So the saves that
the agent calls up lie among the script's own, and a file in each says whose it is.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import zipfile
from contextlib import suppress
from typing import Any

from .. import files, resume
from ..agent import EXTRA_MARKER
from ..peek import peek

NAME = r"(checkpoint|step|epoch)[-_](\d+)"
# accelerate writes this after the weights, the optimizer and the scheduler.
LAST_FILE = "random_states_0.pkl"
RECORD_FILE = "trainagent.json"
UNFINISHED_MARKER = ".trainagent-unfinished"
HIDDEN = ".trainagent-hidden-"
TRASH = ".trainagent-trash"


def learning_rate(groups: list[dict[str, Any]]) -> dict[str, Any]:
    """A scheduler leaves the rate at which it began in the optimizer's groups."""
    rate = groups[0].get("initial_lr")
    return {"initial_lr": rate} if type(rate) is float else {}


class Checkpoints(resume.Checkpoints):
    """Only rank 0 changes anything here."""

    def __init__(self, folder: str, is_first_of_node: bool) -> None:
        super().__init__(folder, "--output_dir")
        self._is_first_of_node = is_first_of_node

    def find(self) -> list[str]:
        """The newest first. Steps and epochs can be compared only by their time."""
        names = [each for each in (re.fullmatch(NAME, name) for name in self._names()) if each]
        has_one_unit = len({each[1] for each in names}) == 1

        def age(name: re.Match[str]) -> float:
            return -(int(name[2]) if has_one_unit else os.path.getmtime(self._at(name[0])))

        return [self._at(each[0]) for each in sorted(names, key=age)]

    def why_unusable(self, path: str, is_whole: bool) -> str | None:
        if _has(path, UNFINISHED_MARKER):
            return "it is marked as unfinished"
        if not _has(path, LAST_FILE):
            return f"{LAST_FILE} is missing"
        if not self._is_first_of_node:
            return None
        for name in sorted(os.listdir(path)):
            is_pickled = re.fullmatch(r"(random_states|custom_checkpoint)_\d+\.pkl", name)
            if is_pickled and not zipfile.is_zipfile(os.path.join(path, name)):
                return f"{name} is cut short"
        return files.why_torn(path)

    def is_unfinished(self, path: str) -> bool:
        return not _has(path, LAST_FILE)

    def record_of(self, path: str) -> dict[str, Any]:
        if not _has(path, RECORD_FILE):
            optimizer = peek(os.path.join(path, "optimizer.bin"))
            return {"settings": learning_rate(optimizer["param_groups"])}
        with open(os.path.join(path, RECORD_FILE), "rb") as stream:
            return dict(json.load(stream))

    def write_record(self, path: str, record: dict[str, Any]) -> None:
        with suppress(OSError), open(os.path.join(path, RECORD_FILE), "w") as stream:
            json.dump(record, stream)

    def would_find(self, path: str) -> bool:
        parent, name = os.path.split(os.path.realpath(path))
        return parent == os.path.realpath(self.folder) and bool(re.fullmatch(NAME, name))

    def held(self) -> list[str]:
        return [each for each in self.find() if _has(each, EXTRA_MARKER)]

    def is_whole(self, path: str) -> bool:
        return self.would_find(path) and self.why_unusable(path, True) is None

    def remove(self, path: str) -> None:
        """Renamed first, so that no part of it is ever left under a checkpoint's name."""
        trash = self._at(TRASH)
        shutil.rmtree(trash, ignore_errors=True)
        with suppress(OSError):
            os.rename(path, trash)
            path = trash
        shutil.rmtree(path, ignore_errors=True)

    def tidy(self) -> None:
        """Clears up after a run that died within a save."""
        self.reveal()
        for each in map(self._at, self._names()):
            if each == self._at(TRASH) or _has(each, UNFINISHED_MARKER):
                self.remove(each)

    def hide(self) -> None:
        """While the script counts its checkpoints, to delete the oldest, it sees only its own."""
        for each in self.held():
            with suppress(OSError):
                os.rename(each, self._at(HIDDEN + os.path.basename(each)))

    def reveal(self) -> None:
        for name in self._names():
            if name.startswith(HIDDEN):
                try:
                    os.rename(self._at(name), self._at(name[len(HIDDEN) :]))
                except OSError:
                    # The script has saved that very step itself.
                    self.remove(self._at(name))

    def claim(self, path: str) -> bool:
        """Comes before a save. False if that will write over a checkpoint of the script's own."""
        if _has(path, LAST_FILE) and not _has(path, EXTRA_MARKER):
            return False
        with suppress(OSError):
            os.makedirs(path, exist_ok=True)
            open(os.path.join(path, UNFINISHED_MARKER), "w").close()
        return True

    def keep_as_extra(self, path: str) -> None:
        os.replace(os.path.join(path, UNFINISHED_MARKER), os.path.join(path, EXTRA_MARKER))
        for each in self.held():
            if os.path.basename(each) != os.path.basename(os.path.normpath(path)):
                self.remove(each)

    def leave_to_script(self, path: str) -> None:
        for marker in (EXTRA_MARKER, UNFINISHED_MARKER):
            with suppress(OSError):
                os.remove(os.path.join(path, marker))

    def _names(self) -> list[str]:
        return next(os.walk(self.folder), ("", [], []))[1]

    def _at(self, name: str) -> str:
        return os.path.join(self.folder, name)


def _has(folder: str, name: str) -> bool:
    return os.path.exists(os.path.join(folder, name))
