"""Saves and resumes Lightning's Trainer.

It wraps classes and adds no callback, since a strategy that spawns its ranks pickles the Trainer.
"""

from __future__ import annotations

import glob
import os
import re
import signal
import sys
import zipfile
from functools import wraps
from typing import Any

from ..native import get_ident
from ..stack import of_thread
from . import files, note_trainer, resume
from .agent import RESUMES, tell, warn
from .stop import END_OF_EPOCH, END_OF_EVALUATION, END_OF_STEP, Stop

# The file that DeepSpeed and FSDP each write last into a checkpoint that is a folder.
LAST_FILES = ("latest", "meta.pt")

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


def _folders(trainer: Any) -> list[str]:
    """Where the script's own checkpoints go. The first also gets those of a stop."""
    own = [getattr(each, "dirpath", None) for each in trainer.checkpoint_callbacks]
    default = os.path.join(trainer.default_root_dir, "checkpoints")
    return [str(each) for each in own if each] or [default]


def _restore(original: Any, connector: Any, own: Any = None, *args: Any, **kwargs: Any) -> Any:
    trainer = connector.trainer
    if RESUMES and _is_fitting(trainer):
        own = _choose(trainer, own and str(own))
    return original(connector, own, *args, **kwargs)


def _choose(trainer: Any, own: str | None) -> str | None:
    folders = _folders(trainer)
    if "://" in folders[0]:
        warn(f"--auto-resume can't look into {folders[0]}", 'pass ckpt_path="last" to fit')
        return own
    version = getattr(trainer.logger, "version", None) if trainer.is_global_zero else None
    if isinstance(version, str) and folders[0].endswith(f"/{version}/checkpoints"):
        if not hasattr(trainer.logger, "root_dir"):
            warn(
                f"{folders[0]} is named after this run, so --auto-resume won't find it in the next",
                "give ModelCheckpoint a dirpath, or the logger a fixed id",
            )

    def find() -> list[str]:
        patterns = [os.path.join(glob.escape(each), "**", "*.ckpt") for each in folders]
        found = [path for each in patterns for path in glob.glob(each, recursive=True)]
        # Each run of a logger gets a new folder, so the earlier runs' are looked at too.
        if not found and folders[0].endswith(f"/version_{version}/checkpoints"):
            earlier = re.sub(r"version_\d+(?=/checkpoints/\*\*)", "version_*", patterns[0])
            found = glob.glob(earlier, recursive=True)
        existing = {each for each in found if os.path.exists(each)}
        return sorted(existing, key=lambda each: (os.path.getmtime(each), each), reverse=True)

    def why_unusable(path: str) -> str | None:
        return _why_unusable(path) if trainer.local_rank == 0 else None

    # Lightning has already turned `last` into a path, which may be torn or older than a stop's.
    is_last = own is not None and re.fullmatch(r"last(-v\d+)?\.ckpt", os.path.basename(own))
    is_own_last = is_last and os.path.dirname(os.path.abspath(own or "")) in folders
    return resume.choose(folders[0], find, why_unusable, None if is_own_last else own)


def _why_unusable(path: str) -> str | None:
    if os.path.isdir(path):
        is_finished = any(name in LAST_FILES for name in os.listdir(path))
        return files.why_torn(path) if is_finished else "it is unfinished"
    torn = files.why_torn(path)
    if torn:
        return torn
    with zipfile.ZipFile(path) as archive:
        index = next(name for name in archive.namelist() if name.endswith("/data.pkl"))
        return None if b"optimizer_states" in archive.read(index) else "it has only the weights"


def _run_stage(original: Any, trainer: Any) -> Any:
    global _run
    note_trainer()
    if _run or not _is_fitting(trainer):
        return original(trainer)
    tell("trainer-started", None)
    _run = _Run(trainer)
    # Lightning's own handler starts a collective wherever the rank happens to be, and deadlocks.
    handlers = trainer._signal_connector._original_handlers
    own: dict[int, Any] = {signal.SIGTERM: handlers.get(signal.SIGTERM, signal.SIG_DFL)}
    try:
        with _run.stop.watching(trainer.world_size, own):
            return original(trainer)
    finally:
        _run = None


def _save(original: Any, trainer: Any, *args: Any, **kwargs: Any) -> Any:
    if not _run:
        return original(trainer, *args, **kwargs)
    with _run.stop.saving():
        return original(trainer, *args, **kwargs)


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
        self._trainer = trainer
        self._first_step = trainer.global_step

    def save_point(self, trainer: Any, point: int | None) -> None:
        loop = trainer.fit_loop.epoch_loop
        # A callback may run a Trainer of its own.
        if trainer is not self._trainer:
            return
        if not self.stop.is_due(loop.batch_progress.total.ready, point):
            return
        step, path = trainer.global_step, trainer.ckpt_path
        if step != self._first_step:
            if trainer.validating:
                _rewind(loop.val_loop.batch_progress)
            path = os.path.join(_folders(trainer)[0], f"stop-step={step}.ckpt")
            trainer.save_checkpoint(path, weights_only=False)
        trainer.strategy.barrier()
        self.stop.leave(step, path)


def _rewind(progress: Any) -> None:
    """Marks the validation as being within its first batch, so that a resumed run repeats it."""
    total = progress.total
    total.completed = total.processed = total.completed - progress.current.completed
    total.ready = total.started = total.processed + 1
    progress.reset_on_run()
