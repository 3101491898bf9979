"""--auto-resume for a loop. It names the checkpoint, and the script loads it."""

from __future__ import annotations

import os
from typing import Any

from .. import resume, same_run
from ..agent import RESUMES, warn
from .arguments import RESUME, Arguments
from .checkpoints import Checkpoints, learning_rate

LATEST = "latest"


def begin(
    checkpoints: Checkpoints, arguments: Arguments, accelerator: Any
) -> tuple[str | None, dict[str, Any]]:
    """Gives the chosen checkpoint, and the record that goes into each new one."""
    own = arguments.get(RESUME)
    named = _path_of(own, checkpoints.folder)
    settings = {
        **arguments.deciding(),
        **learning_rate(accelerator._optimizers[0].param_groups),
        same_run.WORLD_SIZE: accelerator.num_processes,
    }
    path = None
    if RESUMES:
        path, earlier = resume.choose(checkpoints, named)
        # The optimizer's rate is for a checkpoint that has no record, and would say the same twice.
        has_record = same_run.WORLD_SIZE in earlier.settings
        earlier.check({k: v for k, v in settings.items() if k != "initial_lr" or not has_record})
        # A script whose checkpoints have other names is left to find its latest.
        if path != named or (own == LATEST and checkpoints.find()):
            arguments.set(RESUME, path and os.path.abspath(path))
    return path, resume.new_record(named, settings)


def warn_if_unloaded(path: str | None) -> None:
    """It is no proof of a start from scratch, since a script can load in other ways."""
    if path:
        warn(
            f"the script has begun to train without calling load_state for {path}",
            f"have it read {RESUME} after it has prepared its optimizer",
        )


def _path_of(own: object, folder: str) -> str | None:
    """diffusers' scripts look for the bare name in their output folder."""
    if not isinstance(own, (str, os.PathLike)) or own in ("", LATEST):
        return None
    return str(own) if os.path.exists(own) else os.path.join(folder, os.path.basename(own))
