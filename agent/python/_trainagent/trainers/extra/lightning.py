"""An extra save of Lightning's Trainer."""

from __future__ import annotations

import os
from typing import Any

from ..agent import SAVE_EVERY, warn
from ..lightning_checkpoints import Checkpoints
from ..lightning_resume import gather_places
from ..meeting import Ranks
from .folder import ExtraSaves


def begin(trainer: Any) -> ExtraSaves | None:
    if not SAVE_EVERY:
        return None
    checkpoints = Checkpoints(trainer)
    ranks = Ranks(trainer.world_size, trainer.is_global_zero, trainer.local_rank == 0)
    obstacles = {
        f"the remote folder {checkpoints.folder}": "://" in checkpoints.folder,
        "ranks without a process group": not ranks.can_meet(),
        "saves in the background": "Async" in type(trainer.strategy.checkpoint_io).__name__,
    }
    for obstacle in filter(obstacles.get, obstacles):
        warn(
            f"--save-every can't apply to {obstacle}", "give ModelCheckpoint a train_time_interval"
        )
        return None
    return ExtraSaves(checkpoints, ranks, trainer.lightning_module.parameters(), trainer.ckpt_path)


def save_if_due(trainer: Any, extras: ExtraSaves) -> None:
    if extras.schedule.is_due():
        name = f"step={trainer.global_step}.ckpt"
        gather_places(trainer)
        extras.save(name, lambda folder: _write(trainer, os.path.join(folder, name)))


def _write(trainer: Any, path: str) -> None:
    """Lightning's save ends in a barrier, which a rank that has failed would never enter."""
    trainer.strategy.barrier = lambda *_, **__: None
    try:
        trainer.save_checkpoint(path, weights_only=False)
    finally:
        del trainer.strategy.barrier
