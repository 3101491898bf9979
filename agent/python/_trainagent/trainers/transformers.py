"""Saves and resumes the Trainer of transformers."""

from __future__ import annotations

import inspect
import os
import sys
from contextlib import ExitStack, contextmanager
from functools import partial, wraps
from typing import Any, Callable, Iterator

from ..native import monotonic
from . import note_trainer, random_state, resume, transformers_resume
from .agent import RESUMES, SETTINGS, announce, warn
from .extra import transformers as extra
from .extra.folder import ExtraSaves
from .stop import END_OF_EPOCH, END_OF_STEP, Stop

WRAPPED = (
    "_maybe_log_save_evaluate",
    "_save_checkpoint",
    "_load_rng_state",
    "get_batch_samples",
    "_load_from_checkpoint",
)


def wrap(trainer_class: Any) -> None:
    for name in WRAPPED:
        getattr(trainer_class, name)
    original = trainer_class.train
    signature = inspect.signature(original)

    @wraps(original)
    def train(trainer: Any, *args: Any, **kwargs: Any) -> Any:
        note_trainer()
        call = signature.bind(trainer, *args, **kwargs)
        given = call.arguments
        if given.get("trial") is not None:
            warn(f"{SETTINGS} can't apply to a hyperparameter search", "run it without")
            return original(*call.args, **call.kwargs)
        announce("transformers")
        own = given.get("resume_from_checkpoint")
        path = named = None if isinstance(own, bool) or not own else str(own)
        record = resume.new_record(named, transformers_resume.settings_of(trainer.args))
        if RESUMES:
            path = given["resume_from_checkpoint"] = transformers_resume.choose(trainer, named)
        run = _Run(trainer, path, record, given.get("ignore_keys_for_eval"))
        with run.attached():
            try:
                return run.finish(original(*call.args, **call.kwargs))
            except _Agreed:
                pass
            run.save_and_leave()

    trainer_class.train = train


class _Agreed(BaseException):
    """Leaves the training loop, or an evaluation within it, for the save."""


class _Run:
    """One call of `Trainer.train`. It wraps methods of the instance, and so also a subclass's."""

    def __init__(
        self, trainer: Any, checkpoint: str | None, record: object, ignored_keys: Any
    ) -> None:
        self._trainer = trainer
        self._ignored_keys = ignored_keys
        self._stop = Stop()
        self._extras: ExtraSaves | None = None
        self._cleanup = ExitStack()
        self._first_checkpoint = self._checkpoint = checkpoint
        self._record = record
        self._has_resumed = False
        self._has_stopped_early = False
        self._saved_step: int | None = None
        self._is_epoch_over = False
        # Set during an evaluation. It puts back the random state from before that.
        self._undo_evaluation: Callable[[], None] | None = None

    @contextmanager
    def attached(self) -> Iterator[None]:
        trainer, run = self._trainer, self

        class SavePoints(sys.modules["transformers"].TrainerCallback):  # type: ignore[misc]
            def on_train_begin(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
                run._saved_step = state.global_step
                run._take_over(state)
                run._extras = extra.begin(trainer)
                run._cleanup.enter_context(run._stop.watching(args.world_size))

            def on_step_begin(self, *_: Any, **__: Any) -> None:
                run._is_epoch_over = False

            def on_epoch_end(self, *_: Any, **__: Any) -> None:
                run._is_epoch_over = True

            def on_prediction_step(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
                if run._undo_evaluation or state.global_step == run._saved_step:
                    run._save_point(None)

        with self._cleanup:
            trainer.add_callback(SavePoints)
            self._cleanup.callback(trainer.remove_callback, SavePoints)
            wrappers = (
                self._after_step,
                self._save,
                self._after_resuming,
                self._get_batches,
                self._load,
            )
            for name, wrapper in zip(WRAPPED, wrappers):
                self._wrap(name, wrapper)
            yield

    def finish(self, result: Any) -> Any:
        if self._extras:
            self._extras.finish()
        return result

    def save_and_leave(self) -> None:
        trainer = self._trainer
        step = trainer.state.global_step
        if step != self._saved_step:
            if self._undo_evaluation:
                self._undo_evaluation()
            # The checkpoint holds the control flags, and so says that the evaluation is still due.
            trainer.control.should_evaluate = self._undo_evaluation is not None
            trainer.args.save_only_model = False
            trainer._save_checkpoint(trainer.model_wrapped, None)
            trainer.callback_handler.on_save(trainer.args, trainer.state, trainer.control)
        trainer.accelerator.wait_for_everyone()
        self._stop.leave(step, self._checkpoint)

    def _take_over(self, state: Any) -> None:
        """The state has come from the checkpoint, if there is one, and goes into each new one."""
        # With auto_find_batch_size the training may begin more than once.
        self._has_resumed = False
        if RESUMES and self._checkpoint:
            callbacks = self._trainer.callback_handler.callbacks
            transformers_resume.restore_callbacks(callbacks, state.stateful_callbacks)
            self._has_stopped_early = transformers_resume.has_lost_patience(callbacks)
            if self._has_stopped_early:
                resume.say_stopped_early()
            # That evaluation was made at step 0, and another would count against the patience.
            args = self._trainer.args
            self._cleanup.callback(setattr, args, "eval_on_start", args.eval_on_start)
            args.eval_on_start = False
        state.stateful_callbacks[resume.RECORD] = self._record

    def _wrap(self, name: str, wrapper: Callable[..., Any]) -> None:
        own = vars(self._trainer)
        if name in own:
            self._cleanup.callback(own.__setitem__, name, own[name])
        else:
            self._cleanup.callback(own.pop, name, None)
        original = getattr(self._trainer, name)
        own[name] = lambda *args, **kwargs: wrapper(original, *args, **kwargs)

    def _save_point(self, point: int | None) -> None:
        if self._stop.is_due(self._trainer.state.global_step, point):
            raise _Agreed
        if self._extras and point is not None:
            extra.save_if_due(self._trainer, self._extras)

    def _after_step(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        """The Trainer logs, evaluates and saves here, after each step and after each epoch."""
        trainer = self._trainer
        if trainer.control.should_evaluate:
            device = trainer.args.device
            self._undo_evaluation = partial(random_state.restore, random_state.read(device), device)
        result = original(*args, **kwargs)
        self._undo_evaluation = None
        if self._is_epoch_over:
            self._save_point(END_OF_EPOCH)
        # A run that resumed from an epoch's last step would leave out what ends that epoch.
        elif not _is_last_of_epoch(trainer.state):
            self._save_point(END_OF_STEP)
        return result

    def _save(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        began_at = monotonic()
        result = original(*args, **kwargs)
        if self._extras and self._extras.is_saving:
            return result
        step = self._trainer.state.global_step
        self._checkpoint = os.path.join(self._trainer.args.output_dir, f"checkpoint-{step}")
        # A stop at this step has to save once more, with the optimizer.
        if not self._trainer.args.save_only_model:
            self._saved_step = step
            if self._extras:
                self._extras.schedule.note_own(self._checkpoint, began_at)
        return result

    def _load(self, original: Any, checkpoint: Any, *args: Any, **kwargs: Any) -> None:
        trainer, load = self._trainer, partial(original, checkpoint, *args, **kwargs)
        has_adapters = isinstance(trainer.model, getattr(sys.modules.get("peft"), "PeftModel", ()))
        if has_adapters and not trainer.is_fsdp_enabled:
            transformers_resume.load_all_adapters(trainer.model, str(checkpoint), load)
        else:
            load()

    def _after_resuming(self, original: Any, checkpoint: Any, *args: Any, **kwargs: Any) -> None:
        """Runs the evaluation that a stop cut short, with the random numbers that it had then."""
        if self._has_resumed:
            return
        original(checkpoint, *args, **kwargs)
        trainer, self._checkpoint, self._has_resumed = self._trainer, checkpoint, True
        if _is_evaluation_due(trainer.args, trainer.state):
            metrics = trainer._evaluate(None, self._ignored_keys)
            if hasattr(trainer, "_determine_best_metric"):
                trainer._determine_best_metric(metrics=metrics, trial=None)
            self._has_stopped_early = trainer.control.should_training_stop

    def _get_batches(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        """Left to itself, a Trainer that resumes from its last step trains for one more."""
        state = self._trainer.state
        if state.global_step < state.max_steps and not self._has_stopped_early:
            batches = original(*args, **kwargs)
            # The Trainer would do this next, but then train on even if the evaluation ends the run.
            if self._first_checkpoint and not self._has_resumed:
                self._trainer._load_rng_state(self._first_checkpoint)
            if not self._has_stopped_early:
                return batches
        self._trainer.control.should_training_stop = True
        return [], None


def _is_last_of_epoch(state: Any) -> bool:
    return bool(state.epoch == int(state.epoch))


def _is_evaluation_due(args: Any, state: Any) -> bool:
    control = (state.stateful_callbacks or {}).get("TrainerControl")
    if isinstance(control, dict) and control["args"]["should_evaluate"]:
        return True
    # A save by steps comes before the evaluation that ends the epoch.
    logged = [
        key for each in state.log_history if each["step"] == state.global_step for key in each
    ]
    return (
        args.eval_strategy == "epoch"
        and _is_last_of_epoch(state)
        and (args.eval_delay or 0) <= state.epoch
        and not any(key.startswith("eval_") for key in logged)
    )
