"""What this process has loaded at its start."""

from __future__ import annotations

import os
import sys

from .saves import path_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# A data set may be a file for each sample.
MAX_LOADS = 1000

# None stands for a load of which nothing is known, such as one from a buffer in memory.
_paths: dict[str | None, None] = {}
# True until the check `resume` has been decided.
is_noting = True
_has_unused_load = False


def note(source: object) -> None:
    global _has_unused_load
    if is_noting:
        _paths[path_of(source) if len(_paths) < MAX_LOADS else None] = None
        _has_unused_load = True


def note_weights(module: Any, state_dict: Any, *_: Any, assign: bool = False, **__: Any) -> None:
    """Weights that follow no load were read in a way that is not seen, as by NumPy.

    from_pretrained assigns them one by one.
    """
    global _has_unused_load
    if not is_noting or _is_of_live_model(state_dict):
        return
    if not _has_unused_load and not assign:
        note(None)
    _has_unused_load = False


def _is_of_live_model(weights: Any) -> bool:
    """As in teacher.load_state_dict(student.state_dict()), which loads nothing.

    The tensor and the storage's Python object hold its memory. A third holder is the model.
    """
    try:
        holders = sys.modules["torch"]._C._storage_Use_Count
        storages = (each.untyped_storage() for each in weights.values())
        return hasattr(weights, "_metadata") and all(holders(each._cdata) > 2 for each in storages)
    except Exception:
        return False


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
        except OSError:
            return True
    return False
