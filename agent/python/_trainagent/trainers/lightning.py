"""Saves and resumes Lightning's Trainer.

It wraps classes and adds no callback, since a strategy that spawns its ranks pickles the Trainer.
"""

from __future__ import annotations

import os
import signal
import sys
from functools import wraps
from typing import Any

from ..native import get_ident, monotonic
from ..stack import of_thread
from . import lightning_resume, note_trainer
from .agent import announce
from .extra import lightning as extra
from .lightning_checkpoints import folders_of
from .stop import END_OF_EPOCH, END_OF_EVALUATION, END_OF_STEP, Stop

_run: _Run | None = None


def wrap(module: Any) -> None:
    package = module.__name__[: -len(".trainer.trainer")]
    epoch_loop = sys.modules[f"{package}.loops.training_epoch_loop"]._TrainingEpochLoop
    wrappers = [
        (module._CheckpointConnector, "_restore_modules_and_callbacks", _restore),
        (module.Trainer, "_run_stage", _run_stage),
        (module.Trainer, "save_checkpoint", _save),
        (module.call, "_call_callback_hooks", _after_hooks),
        (epoch_loop, "on_advance_end", _after_batch),
        *lightning_resume.wrappers(package),
    ]
    # A version that lacks one of them is left as it is.
    originals = [getattr(owner, name) for owner, name, _ in wrappers]
    for (owner, name, wrapper), original in zip(wrappers, originals):
        setattr(owner, name, _joined(wrapper, original))


def _joined(wrapper: Any, original: Any) -> Any:
    return wraps(original)(lambda *args, **kwargs: wrapper(original, *args, **kwargs))


def _is_fitting(trainer: Any) -> bool:
    """The tuner's trial runs are no training, and only the stack tells them apart."""
    is_tuning = any(
        "lightning/" in file and "/tuner/" in file for _, file, _ in of_thread(get_ident())
    )
    return trainer.state.fn == "fit" and not trainer.fast_dev_run and not is_tuning


def _restore(original: Any, connector: Any, *args: Any, **kwargs: Any) -> Any:
    if _is_fitting(connector.trainer):
        return lightning_resume.begin_fit(original, connector, *args, **kwargs)
    return original(connector, *args, **kwargs)


def _run_stage(original: Any, trainer: Any) -> Any:
    global _run
    note_trainer()
    if _run or not _is_fitting(trainer):
        return original(trainer)
    announce("lightning")
    _run = _Run(trainer)
    # Lightning's own handler starts a collective wherever the rank happens to be, and deadlocks.
    handlers = trainer._signal_connector._original_handlers
    own: dict[int, Any] = {signal.SIGTERM: handlers.get(signal.SIGTERM, signal.SIG_DFL)}
    try:
        with _run.stop.watching(trainer.world_size, own):
            result = original(trainer)
        if _run.extras:
            _run.extras.finish()
        return result
    finally:
        _run = None


def _save(original: Any, trainer: Any, filepath: Any, *args: Any, **kwargs: Any) -> Any:
    began_at = monotonic()
    result = original(trainer, filepath, *args, **kwargs)
    if _run and _run.extras and not _run.extras.is_saving:
        _run.extras.schedule.note_own(str(filepath), began_at)
    return result


def _after_batch(original: Any, loop: Any, *args: Any, **kwargs: Any) -> None:
    """Comes after a batch and the validation that follows it."""
    original(loop, *args, **kwargs)
    # A run that resumed from an epoch's last batch would leave out what ends that epoch.
    if _run and not (loop._should_accumulate() or loop._is_training_done):
        _run.save_point(loop.trainer, END_OF_STEP)


def _after_hooks(original: Any, trainer: Any, name: str, *args: Any, **kwargs: Any) -> None:
    original(trainer, name, *args, **kwargs)
    if _run and name == "on_validation_batch_end":
        # Ranks may have unequal numbers of batches, so each one's last counts as the same point.
        is_last = trainer.fit_loop.epoch_loop.val_loop.batch_progress.is_last_batch
        _run.save_point(trainer, END_OF_EVALUATION if is_last else None)
    elif _run and name == "on_train_epoch_end" and kwargs.get("monitoring_callbacks"):
        _run.save_point(trainer, END_OF_EPOCH)


class _Run:
    """One call of `Trainer.fit`."""

    def __init__(self, trainer: Any) -> None:
        self.stop = Stop()
        self.extras = extra.begin(trainer)
        self._trainer = trainer
        self._first_step = trainer.global_step

    def save_point(self, trainer: Any, point: int | None) -> None:
        loop = trainer.fit_loop.epoch_loop
        # A callback may run a Trainer of its own.
        if trainer is not self._trainer:
            return
        if not self.stop.is_due(loop.batch_progress.total.ready, point):
            if self.extras and point in (END_OF_STEP, END_OF_EPOCH):
                extra.save_if_due(trainer, self.extras)
            return
        step, path = trainer.global_step, trainer.ckpt_path
        if step != self._first_step:
            if trainer.validating:
                lightning_resume.rewind_validation(loop)
            path = os.path.join(folders_of(trainer)[0], f"stop-step={step}.ckpt")
            lightning_resume.gather_places(trainer, repeats_validation=trainer.validating)
            trainer.save_checkpoint(path, weights_only=False)
        trainer.strategy.barrier()
        self.stop.leave(step, path)
