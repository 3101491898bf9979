"""The saves of this process, in any of its threads."""

from __future__ import annotations

import os
import sys
from itertools import count

from ..native import get_ident
from . import progress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# A folder with more entries than this is not searched for a save that has been renamed.
MAX_SIBLINGS = 1000

_ids = count()
# The threads that are inside `saving`.
_threads: set[int] = set()
# The saves that have ended since the last step, each with its inode.
unsettled: list[tuple[Save, int]] = []


class Save:
    """Its attributes are what the agent is told."""

    def __init__(self, path: str) -> None:
        self.id = next(_ids)
        self.path = path
        self.step = progress.latest[0] if progress.latest else None
        self.state = "open"
        self.beganAt = progress.now_ms()
        self.endedAt: int | None = None
        # It grows with each change, so that the agent knows the later of two messages.
        self.version = 0

    def end(self, is_whole: bool) -> None:
        self.endedAt = progress.now_ms()
        self.state = "whole" if is_whole else "torn"
        self.version += 1
        progress.tell()
        inode = _inode_of(self.path)
        if is_whole and inode is not None:
            unsettled[:] = [*unsettled[-progress.MAX_ENDED_SAVES :], (self, inode)]


def begin(path: str) -> Save:
    save = Save(path)
    progress.add(save)
    progress.tell()
    return save


def in_progress() -> list[Save]:
    return [each for each in progress.saves if each.state == "open"]


class saving:
    """Marks a save to `target`. One that it calls in the same thread is part of it."""

    def __init__(self, target: object) -> None:
        self._target = target
        self._save: Save | None = None

    def __enter__(self) -> None:
        try:
            path = get_ident() not in _threads and path_of(self._target)
            if path and not _is_data_loader():
                self._save = begin(path)
                _threads.add(get_ident())
        except Exception:
            pass

    def __exit__(self, kind: object, *_: object) -> None:
        if self._save:
            _threads.discard(get_ident())
            self._save.end(kind is None)


def path_of(target: Any) -> str | None:
    """`target` is a path or an open file. A buffer in memory has no path."""
    name = target if isinstance(target, (str, os.PathLike)) else getattr(target, "name", None)
    if not isinstance(name, (str, bytes, os.PathLike)):
        return None
    path = os.fsdecode(name)
    return path if "://" in path else os.path.abspath(path)


def settle() -> None:
    """Many scripts save under one name and then rename, so each save is looked for once more."""
    has_changed = False
    while unsettled:
        save, inode = unsettled.pop()
        path = find_renamed(save.path, inode)
        if path != save.path:
            save.path, save.state = (path, "whole") if path else (save.path, "gone")
            save.version += 1
            has_changed = True
    if has_changed:
        progress.tell()


def find_renamed(path: str, inode: int) -> str | None:
    """Follows a rename of the path, or of a folder above it, that stayed within one folder."""
    if os.path.lexists(path):
        return path
    missing = path
    while not os.path.lexists(os.path.dirname(missing)):
        missing = os.path.dirname(missing)
    try:
        with os.scandir(os.path.dirname(missing)) as entries:
            places = [
                each.path + path[len(missing) :] for each, _ in zip(entries, range(MAX_SIBLINGS))
            ]
    except OSError:
        return None
    return next((each for each in places if _inode_of(each) == inode), None)


def forget() -> None:
    """For a fork."""
    _threads.clear()
    unsettled.clear()


def _inode_of(path: str) -> int | None:
    try:
        return os.lstat(path).st_ino
    except (OSError, ValueError):
        return None


def _is_data_loader() -> bool:
    """What a loader's worker saves is a cache, and may be a file for each sample."""
    worker = sys.modules.get("torch.utils.data._utils.worker")
    return getattr(worker, "_worker_info", None) is not None
