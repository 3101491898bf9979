"""Resumes Lightning's Trainer, and adds to each checkpoint what that takes."""

from __future__ import annotations

import inspect
import os
import sys
import warnings
from typing import Any
from weakref import WeakKeyDictionary

from ..ledger import checks
from . import lightning_data, resume, same_run
from .agent import RESUMES, SAVE_EVERY, warn
from .lightning_checkpoints import Checkpoints, hyperparameters
from .ranks import of_all_ranks

# The key under which a checkpoint holds each rank's place in the data.
PLACES = "trainagent_places"


class _Fit:
    """One call of `Trainer.fit`."""

    def __init__(self, named: str | None) -> None:
        self.settings: dict[str, Any] = {}
        self.record = resume.new_record(named, self.settings)
        self.earlier = same_run.Earlier()
        self.place = lightning_data.Place()
        # Those of all ranks, from a `gather_places` until the save that follows it.
        self.places: list[str | None] | None = None
        # The settings that are known only once the optimizers and the loaders are there.
        self.late_settings: dict[str, Any] | None = {}
        self.is_looping = False

    def check(self, settings: dict[str, Any]) -> None:
        self.settings.update(settings)
        self.earlier.check(settings)


_fits: WeakKeyDictionary[Any, _Fit] = WeakKeyDictionary()


def wrappers(package: str) -> list[tuple[Any, str, Any]]:
    def of(module: str) -> Any:
        return sys.modules[f"{package}.{module}"]

    connector = of("trainer.connectors.checkpoint_connector")._CheckpointConnector
    fit_loop = of("loops.fit_loop")._FitLoop
    return [
        (connector, "restore_training_state", _restore_training_state),
        (connector, "dump_checkpoint", _dump),
        (of("callbacks.model_checkpoint").ModelCheckpoint, "_save_checkpoint", _callback_saves),
        (fit_loop, "run", _loop),
        (fit_loop, "setup_data", _setup_data),
        (fit_loop, "on_advance_start", _begin_epoch),
        (of("loops.training_epoch_loop")._TrainingEpochLoop, "on_run_start", _begin_batches),
        (of("loops.evaluation_loop")._EvaluationLoop, "run", _validate),
        (of("loops.fetchers")._DataFetcher, "__iter__", _iterate),
    ]


def begin_fit(original: Any, connector: Any, own: Any = None, *args: Any, **kwargs: Any) -> Any:
    """Stands around the function that loads the checkpoint's weights."""
    trainer, named = connector.trainer, str(own) if own else None
    fit = _fits[trainer] = _Fit(named)
    path = named
    if RESUMES:
        path, fit.earlier = _choose(trainer, named)
    # This comes before the load, which fails if a hyperparameter has changed the model's shape.
    fit.check(_early_settings(trainer))

    call = inspect.signature(original).bind(
        connector, path if fit.earlier.path else own, *args, **kwargs
    )
    # Lightning 2.6 lets PyTorch refuse any object, even a Path among the hyperparameters.
    is_open = (
        "weights_only" in call.signature.parameters and call.arguments.get("weights_only") is None
    )
    if is_open and fit.earlier.path and _is_own(fit.earlier.path):
        call.arguments["weights_only"] = False
    patience = {each: each.patience for each in trainer.early_stopping_callbacks}
    original(*call.args, **call.kwargs)
    # Lightning restores the count, but not that it has already ended the run.
    if fit.earlier.path and any(each.wait_count >= max(1, most) for each, most in patience.items()):
        trainer.should_stop = True
        resume.say_stopped_early()


def gather_places(trainer: Any, repeats_validation: bool = False) -> None:
    """For a save that every rank makes. Any other save holds the place of rank 0 alone."""
    fit = _fits.get(trainer)
    if fit and fit.is_looping:
        own = fit.place.dump(trainer, repeats_validation)
        fit.places = of_all_ranks(own) if trainer.world_size > 1 else [own]


def rewind_validation(epoch_loop: Any) -> None:
    """Marks the validation as being within its first batch, so that a resumed run repeats it."""
    progress = epoch_loop.val_loop.batch_progress
    total = progress.total
    total.completed = total.processed = total.completed - progress.current.completed
    total.ready = total.started = total.processed + 1
    progress.reset_on_run()


def _choose(trainer: Any, named: str | None) -> tuple[str | None, same_run.Earlier]:
    checkpoints = Checkpoints(trainer)
    folder, version = checkpoints.folder, checkpoints.version
    if "://" in folder:
        warn(f"--auto-resume can't look into {folder}", 'pass ckpt_path="last" to fit')
        return named, same_run.Earlier()
    if isinstance(version, str) and folder.endswith(f"/{version}/checkpoints"):
        if not hasattr(trainer.logger, "root_dir"):
            warn(
                f"{folder} is named after this run, so --auto-resume won't find it in the next",
                "give ModelCheckpoint a dirpath, or the logger a fixed id",
            )
    savers = trainer.checkpoint_callbacks
    if (
        savers
        and not SAVE_EVERY
        and all(getattr(each, "save_weights_only", False) for each in savers)
    ):
        warn(
            "with save_weights_only, the job can't resume after a failure",
            "turn it off",
        )
    return resume.choose(checkpoints, named)


def _is_own(path: str) -> bool:
    """A pickle can run code, so it is trusted only if this user or this job has written it."""
    return os.stat(path).st_uid == os.geteuid() or any(
        os.path.realpath(each["path"]) == os.path.realpath(path)
        for each in checks.job_checkpoints()
    )


def _early_settings(trainer: Any) -> dict[str, Any]:
    owners = (trainer.lightning_module, trainer.datamodule)
    settings = {
        "accumulate_grad_batches": trainer.accumulate_grad_batches,
        "gradient_clip_val": trainer.gradient_clip_val,
        same_run.WORLD_SIZE: trainer.world_size,
    }
    seed = int(os.environ.get("PL_GLOBAL_SEED") or sys.modules["torch"].initial_seed())
    if seed < checks.MAX_CHOSEN_SEED:
        settings["the seed"] = seed
    own = hyperparameters(*(getattr(each, "hparams", {}) for each in owners))
    return {**own, **same_run.flatten(settings)}


def _restore_training_state(original: Any, connector: Any) -> None:
    trainer, saved = connector.trainer, connector._loaded_checkpoint
    fit = _fits.get(trainer)
    if not fit or fit.late_settings is None:
        return original(connector)  # type: ignore[no-any-return]
    groups = [group for each in trainer.optimizers for group in each.param_groups]
    rates = [each.get("initial_lr", each.get("lr")) for each in groups]
    fit.late_settings["the learning rate"] = _distinct(rates)
    original(connector)
    if RESUMES and saved:
        places = saved.get(PLACES) or []
        fit.place.load(places[trainer.global_rank] if len(places) == trainer.world_size else None)
        warnings.filterwarnings("ignore", "You're resuming from a checkpoint that ended before")
    if RESUMES and any(each.reduce_on_plateau for each in trainer.lr_scheduler_configs):
        warn(
            "Lightning leaves out a step of ReduceLROnPlateau when it resumes",
            "expect the learning rate to fall later than in an undisturbed run",
        )


def _setup_data(original: Any, loop: Any) -> None:
    original(loop)
    trainer = loop.trainer
    fit = _fits.get(trainer)
    # Lightning may come here earlier, to estimate the number of steps.
    if not fit or not fit.is_looping or fit.late_settings is None:
        return
    settings, fit.late_settings = fit.late_settings, None
    sizes = [getattr(each, "batch_size", None) for each in lightning_data.loaders_of(trainer)]
    fit.check(same_run.flatten({**settings, "the batch size": _distinct(sizes)}))
    if RESUMES:
        lightning_data.warn_if_place_is_lost(trainer)
    if RESUMES and trainer.ckpt_path and loop._combined_loader is not None:
        _mend_stage(loop)


def _mend_stage(loop: Any) -> None:
    """Has the resumed run do what followed the save, and nothing that came before it."""
    epochs, batches = loop.epoch_progress.current, loop.epoch_loop.batch_progress
    # Versions before 2.5 don't tell the stages of a restart apart, and repeat the last one.
    knows_stages = hasattr(loop, "resumed_on_epoch_end")
    if epochs.processed == epochs.ready:
        # Under max_steps, Lightning would end that epoch a second time.
        loop._restarting = loop.epoch_loop.restarting = False
        if not knows_stages:
            epochs.completed = epochs.processed
    elif batches.total.completed < batches.total.processed:
        if not knows_stages:
            batches.increment_completed()
        # After a save by steps, Lightning would leave out a validation that is due.
        elif loop.epoch_loop._should_check_val_fx(loop._data_fetcher):
            batches.increment_completed()
            loop.epoch_loop.val_loop.batch_progress.reset_on_run()
            rewind_validation(loop.epoch_loop)


def _distinct(values: list[Any]) -> Any:
    distinct = list(dict.fromkeys(values))
    return distinct[0] if len(distinct) == 1 else distinct


def _dump(original: Any, connector: Any, *args: Any, **kwargs: Any) -> Any:
    checkpoint = original(connector, *args, **kwargs)
    trainer = connector.trainer
    fit = _fits.get(trainer)
    if not fit:
        return checkpoint
    places, fit.places = fit.places, None
    if "optimizer_states" in checkpoint:
        checkpoint[resume.RECORD] = fit.record
        others = [None] * (trainer.world_size - 1)
        checkpoint[PLACES] = places or [fit.place.dump(trainer), *others]
    return checkpoint


def _callback_saves(original: Any, callback: Any, trainer: Any, *args: Any, **kwargs: Any) -> Any:
    gather_places(trainer)
    return original(callback, trainer, *args, **kwargs)


def _loop(original: Any, loop: Any) -> Any:
    fit = _fits.get(loop.trainer)
    if not fit:
        return original(loop)
    fit.is_looping = True
    try:
        return original(loop)
    finally:
        fit.is_looping = False


def _begin_epoch(original: Any, loop: Any) -> None:
    if loop.trainer in _fits:
        _fits[loop.trainer].place.before_epoch(loop.trainer)
    original(loop)


def _begin_batches(original: Any, loop: Any, *args: Any, **kwargs: Any) -> None:
    trainer = loop.trainer
    before = lightning_data.iterator_of(trainer)
    original(loop, *args, **kwargs)
    if trainer in _fits:
        has_new_iterator = lightning_data.iterator_of(trainer) is not before
        _fits[trainer].place.before_batches(trainer, has_new_iterator)


def _validate(original: Any, loop: Any) -> Any:
    if loop.trainer in _fits:
        _fits[loop.trainer].place.note(loop.trainer, "validation")
    return original(loop)


def _iterate(original: Any, fetcher: Any) -> Any:
    for trainer, fit in _fits.items():
        if fetcher is trainer.fit_loop._data_fetcher:
            fit.place.note(trainer, "iter")
    return original(fetcher)
