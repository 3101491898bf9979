"""What this process has loaded before its first step."""

from __future__ import annotations

import os

from . import progress
from .saves import path_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# A data set may be a file for each sample.
MAX_LOADS = 1000

# None stands for a load of which nothing is known, such as one from a buffer in memory.
_paths: dict[str | None, None] = {}


def note(source: object) -> None:
    if not progress.latest:
        _paths[path_of(source) if len(_paths) < MAX_LOADS else None] = None


def loaded_among(checkpoints: list[dict[str, Any]]) -> dict[str, Any] | None:
    """The newest of these that was loaded. A link to it counts too."""
    loaded = [os.path.realpath(each) + "/" for each in _paths if each] if checkpoints else []
    for checkpoint in reversed(checkpoints):
        place = os.path.realpath(checkpoint["path"]) + "/"
        if any(each.startswith(place) for each in loaded):
            return checkpoint
    return None


def may_have_resumed(since_ms: int | None) -> bool:
    """A file that was written since the job's first step may be a checkpoint's copy."""
    for path in _paths:
        try:
            if path is None or 1000 * os.stat(path).st_mtime >= (since_ms or 0):
                return True
        except FileNotFoundError:
            return True
    return False
