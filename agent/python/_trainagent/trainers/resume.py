"""Chooses the checkpoint that all ranks resume from."""

from __future__ import annotations

import os
import sys
from typing import Any, Callable

from .agent import say, warn

_trained_in: set[str] = set()


def choose(
    folder: str,
    find: Callable[[], list[str]],
    why_unusable: Callable[[str], str | None],
    own: str | None,
    is_shared: bool = True,
) -> str | None:
    """`find` lists the candidates, the newest first. `own` is the path that the script names."""
    if os.path.realpath(folder) in _trained_in:
        warn(
            f"--auto-resume leaves out this run, since the script has already trained in {folder}",
            "give each stage of the script its own folder",
        )
        return own
    _trained_in.add(os.path.realpath(folder))

    def try_to_judge(path: str) -> str | None:
        try:
            return why_unusable(path)
        except Exception as error:
            return f"it can't be read: {error!r}"

    found: list[str] = _of_all_ranks(find())[0]
    # A script that names one of its own checkpoints may be going back on purpose.
    named = [each for each in found if own and os.path.realpath(each) == os.path.realpath(own)]
    unseen = None
    for path in named + [each for each in found if each not in named]:
        reasons = _of_all_ranks(try_to_judge(path))
        if not any(reasons):
            if path in named and path != found[0]:
                warn(
                    f"the script names {path}, so --auto-resume does not use {found[0]}",
                    "take the path out, or each restart goes back to it",
                )
            say(f"resuming from {path}")
            return path
        rank, reason = next((rank, each) for rank, each in enumerate(reasons) if each)
        warn(
            f"passing over {path}: {f'on rank {rank}, ' if rank else ''}{reason}",
            "nothing is needed if a stop or a failure cut that save short; it is left as it is",
        )
        if rank > 0 and is_shared and not all(_of_all_ranks(_has_content(path))):
            unseen = unseen or f"rank {rank} can't read {path}, which rank 0 has saved"
    # A run from the start would overwrite checkpoints that are good.
    if unseen:
        raise FileNotFoundError(f"--auto-resume: {unseen}; put it on a volume that all nodes share")
    if own and not named:
        return own
    say(f"there is no checkpoint to resume from in {folder}, so training starts at step 0")
    return None


def _has_content(path: str) -> bool:
    """A node that shares no volume with rank 0 has at most its own ranks' random states."""
    try:
        return any(not name.startswith("rng_state") for name in os.listdir(path))
    except OSError:
        return os.path.isfile(path)


def _of_all_ranks(value: Any) -> list[Any]:
    distributed = sys.modules["torch"].distributed
    if not distributed.is_available() or not distributed.is_initialized():
        return [value]
    values = [None] * distributed.get_world_size()
    distributed.all_gather_object(values, value)
    return values
