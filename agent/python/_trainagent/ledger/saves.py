"""The saves of this process, in any of its threads."""

from __future__ import annotations

import os
import sys
from itertools import count

from .. import pause
from ..native import get_ident
from . import progress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

# A folder with more entries than this is not searched for a save that has been renamed.
MAX_SIBLINGS = 1000

_ids = count()
_open: set[Save] = set()
# The save that each thread is inside.
_by_thread: dict[int, Save] = {}
# The saves that have ended well since the last step.
_unsettled: list[Save] = []


class Save:
    """Its attributes are what the agent is told, except those that have a slot."""

    __slots__ = ("__dict__", "_has_failed", "_holds", "inode", "thread")

    def __init__(self, path: str, is_part: bool) -> None:
        self.thread, self._holds, self._has_failed = get_ident(), [None], False
        self.inode: int | None = None
        self.id = next(_ids)
        self.path = path
        self.step = _latest_step()
        self.state = "open"
        self.beganAt = progress.now_ms()
        self.endedAt: int | None = None
        self.isPart = is_part
        self.isSettled = False
        # It grows with each change, so that the agent knows the later of two messages.
        self.version = 0

    def hold(self) -> Save:
        """Keeps it open until one more call of `end`."""
        self._holds.append(None)
        return self

    def end(self, is_whole: bool) -> None:
        self._has_failed |= not is_whole
        del self._holds[-1:]
        if not self._holds:
            self.close("torn" if self._has_failed else "whole")

    def end_early(self) -> None:
        """It is whole although its call goes on, unless something else holds it."""
        if len(self._holds) == 1:
            self.hold().close("whole")

    def close(self, state: str) -> None:
        self.endedAt = progress.now_ms()
        self.state = state
        self.version += 1
        _open.discard(self)
        if state == "whole":
            _unsettled.append(self)
            del _unsettled[: -progress.MAX_ENDED_SAVES - 1]
            # This lets other threads run, so it comes after all that they go by.
            self.inode = _inode_of(self.path)
        # Many saves at once push each other out of the message.
        if self not in progress.saves:
            progress.add(self)
        progress.tell()


def begin(path: str, is_part: bool = False) -> Save:
    # A script that awaits its last asynchronous save only now makes no step outside a save.
    step = _latest_step()
    if not is_part and _unsettled and all(each.step != step for each in _unsettled):
        note_step()
    save = Save(path, is_part)
    _open.add(save)
    progress.add(save)
    progress.tell()
    return save


def in_progress() -> list[Save]:
    return list(_open)


def current() -> Save | None:
    return _by_thread.get(get_ident())


class saving:
    """Marks a save to `target`. With `is_part` it is one file, and its checkpoint may have more.

    A save belongs to one that is open around it, in this thread or at a path above its own.
    `on_return` gets the call's result and that save, and may hold it.
    """

    def __init__(
        self,
        target: object,
        is_part: bool = False,
        on_return: Callable[[Any, Save], None] | None = None,
    ) -> None:
        self._target, self._is_part, self._on_return = target, is_part, on_return
        self._save: Save | None = None

    def __enter__(self) -> None:
        try:
            path = not current() and path_of(self._target)
            if path and not _is_data_loader():
                outer = _find_outer(path)
                self._save = outer.hold() if outer else begin(path, self._is_part)
                _by_thread[get_ident()] = self._save
        except Exception:
            pass

    def note_result(self, result: object) -> None:
        save = current()
        try:
            if save and self._on_return:
                self._on_return(result, save)
        except Exception:
            pass

    def __exit__(self, kind: object, *_: object) -> None:
        if self._save:
            _by_thread.pop(get_ident(), None)
            self._save.end(kind is None)


def _find_outer(path: str) -> Save | None:
    """The thread that began a save begins a new one, where another thread only works for it."""
    others = [each for each in in_progress() if not each.isPart and each.thread != get_ident()]
    return next((each for each in others if f"{path}/".startswith(f"{each.path}/")), None)


def path_of(target: Any) -> str | None:
    """`target` is a path or an open file. A buffer in memory has no path."""
    name = target if isinstance(target, (str, os.PathLike)) else getattr(target, "name", None)
    if not isinstance(name, (str, bytes, os.PathLike)):
        return None
    path = os.fsdecode(name)
    return path if "://" in path else os.path.abspath(path)


def note_step() -> None:
    """Training goes on, so this thread has written all of its checkpoint."""
    if _unsettled:
        settle(has_stepped=True)
    if pause.is_allowed() and not _open:
        progress.tell()
        pause.now()
    pause.passed_step = _latest_step() or 0


def settle(has_stepped: bool = False) -> None:
    """Many scripts save under one name and then rename, so each save is looked for once more."""
    if not _unsettled:
        return
    while _unsettled:
        save = _unsettled.pop()
        path = save.path if save.inode is None else find_renamed(save.path, save.inode)
        save.path, save.state = (path, "whole") if path else (save.path, "gone")
        save.isSettled = has_stepped and (not save.isPart or save.thread == get_ident())
        save.version += 1
    progress.tell()


def discard(path: str) -> None:
    """For a failed save of the agent's own, of which nothing is left."""
    for save in progress.saves:
        if save.path == path_of(path):
            save.state = "gone"
            save.version += 1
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
    _open.clear()
    _by_thread.clear()
    _unsettled.clear()
    pause.allow(False)


def _latest_step() -> int | None:
    return progress.latest[0] if progress.latest else None


def _inode_of(path: str) -> int | None:
    try:
        return os.lstat(path).st_ino
    except (OSError, ValueError):
        return None


def _is_data_loader() -> bool:
    """What a loader's worker saves is a cache, and may be a file for each sample."""
    worker = sys.modules.get("torch.utils.data._utils.worker")
    return getattr(worker, "_worker_info", None) is not None
