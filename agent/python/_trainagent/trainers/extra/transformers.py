"""An extra save of the Trainer of transformers."""

from __future__ import annotations

from copy import deepcopy
from typing import Any

from ..agent import SAVE_EVERY, warn
from ..meeting import Ranks
from ..transformers_resume import Checkpoints
from .folder import ExtraSaves


def begin(trainer: Any) -> ExtraSaves | None:
    args = trainer.args
    ranks = Ranks(args.world_size, args.process_index == 0, args.local_process_index == 0)
    if not SAVE_EVERY:
        return None
    if not ranks.can_meet():
        warn("--save-every can't apply to ranks without a process group", "lower save_steps")
        return None
    return ExtraSaves(Checkpoints(trainer), ranks, trainer.model.parameters())


def save_if_due(trainer: Any, extras: ExtraSaves) -> None:
    if not trainer.control.should_training_stop and extras.schedule.is_due():
        extras.save(f"checkpoint-{trainer.state.global_step}", lambda to: _write(trainer, to))


def _write(trainer: Any, folder: str) -> None:
    """No callback hears of it, nothing is uploaded, and it never becomes the best checkpoint."""
    args, state = trainer.args, trainer.state
    changes = {
        "output_dir": folder,
        "save_only_model": False,
        "push_to_hub": False,
        "save_strategy": type(args.save_strategy)("no"),
    }
    kept = {name: getattr(args, name) for name in changes}
    callbacks = deepcopy(state.stateful_callbacks)
    vars(args).update(changes)
    try:
        trainer._save_checkpoint(trainer.model_wrapped, None)
    finally:
        vars(args).update(kept)
        state.stateful_callbacks = callbacks
