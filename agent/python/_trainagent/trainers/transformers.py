"""Saves and resumes the Trainer of transformers."""

from __future__ import annotations

import inspect
import os
import random
import re
import sys
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any, Callable, Iterator

from . import files, note_trainer, resume
from .agent import RESUMES, SETTINGS, tell, warn
from .stop import END_OF_EPOCH, END_OF_STEP, Stop

STATE_FILE = "trainer_state.json"
INCOMPLETE_MARKER = "checkpoint-is-incomplete.txt"
# The names under which plain PyTorch, PEFT, FSDP and DeepSpeed save each part.
WEIGHTS = (
    r"(adapter_|pytorch_)?model\.(safetensors|bin)(\.index\.json)?|pytorch_model_fsdp.*|latest"
)
OPTIMIZER = r"(rank.*-)?optimizer.*|latest"
SCHEDULER = r"scheduler\.pt|latest"
WRAPPED = ("_maybe_log_save_evaluate", "_save_checkpoint", "_load_rng_state", "get_batch_samples")


def wrap(trainer_class: Any) -> None:
    for name in WRAPPED:
        getattr(trainer_class, name)
    original = trainer_class.train
    signature = inspect.signature(original)

    @wraps(original)
    def train(trainer: Any, *args: Any, **kwargs: Any) -> Any:
        note_trainer()
        tell("trainer-started", None)
        call = signature.bind(trainer, *args, **kwargs)
        given = call.arguments
        if given.get("trial") is not None:
            warn(f"{SETTINGS} can't apply to a hyperparameter search", "run it without")
            return original(*call.args, **call.kwargs)
        if RESUMES:
            given["resume_from_checkpoint"] = _choose(
                trainer.args, given.get("resume_from_checkpoint")
            )
        run = _Run(trainer, given.get("resume_from_checkpoint"), given.get("ignore_keys_for_eval"))
        with run.attached():
            try:
                return original(*call.args, **call.kwargs)
            except _Agreed:
                pass
            run.save_and_leave()

    trainer_class.train = train


def _choose(args: Any, own: Any) -> str | None:
    folder = str(args.output_dir)

    def find() -> list[str]:
        names = os.listdir(folder) if os.path.isdir(folder) else []
        numbered = [each for each in names if re.fullmatch(r"checkpoint-\d+", each)]
        numbered.sort(key=lambda each: -int(each.split("-")[1]))
        return [os.path.join(folder, each) for each in numbered]

    def why_unusable(path: str) -> str | None:
        # A run with more ranks than the one that saved has no random state in any checkpoint.
        random_state = f"rng_state_{args.process_index}.pth"
        older = [each for each in find() if int(each.split("-")[-1]) < int(path.split("-")[-1])]
        was_saved = older and os.path.exists(os.path.join(older[0], random_state))
        problem = _why_torn(path, args.save_only_model) if args.local_process_index == 0 else None
        if not problem and was_saved and not args.save_only_model:
            return None if random_state in os.listdir(path) else f"{random_state} is missing"
        return problem

    named = None if isinstance(own, bool) or not own else str(own)
    path = resume.choose(folder, find, why_unusable, named, not args.save_on_each_node)
    if path and args.save_only_model and not _holds(os.listdir(path), OPTIMIZER):
        warn(
            f"{path} has only the model, so the optimizer and the learning rate start afresh",
            "turn save_only_model off",
        )
    return path


def _why_torn(path: str, has_only_model: bool) -> str | None:
    names = os.listdir(path)
    parts = {STATE_FILE: STATE_FILE, "the model": WEIGHTS}
    if not has_only_model:
        parts.update({"the optimizer": OPTIMIZER, "the scheduler": SCHEDULER})
    for part, pattern in parts.items():
        if not _holds(names, pattern):
            return f"{part} is missing"
    # The marker of enable_jit_checkpoint stays behind when a later save completes the folder.
    if INCOMPLETE_MARKER in names:
        marked_at, saved_at = (
            os.path.getmtime(os.path.join(path, each)) for each in (INCOMPLETE_MARKER, STATE_FILE)
        )
        if marked_at >= saved_at:
            return "it is marked as incomplete"
    return files.why_torn(path)


def _holds(names: list[str], pattern: str) -> bool:
    return any(re.fullmatch(pattern, name) for name in names)


class _Agreed(BaseException):
    """Leaves the training loop, or an evaluation within it, for the save."""


class _Run:
    """One call of `Trainer.train`. It wraps methods of the instance, and so also a subclass's."""

    def __init__(self, trainer: Any, checkpoint: Any, ignored_keys: Any) -> None:
        self._trainer = trainer
        self._ignored_keys = ignored_keys
        self._stop = Stop()
        self._cleanup = ExitStack()
        self._checkpoint = None if isinstance(checkpoint, bool) else checkpoint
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
            wrappers = (self._after_step, self._save, self._after_resuming, self._get_batches)
            for name, wrapper in zip(WRAPPED, wrappers):
                self._wrap(name, wrapper)
            yield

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

    def _after_step(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        """The Trainer logs, evaluates and saves here, after each step and after each epoch."""
        trainer = self._trainer
        if trainer.control.should_evaluate:
            self._undo_evaluation = _keep_random_state(trainer.args.device)
        result = original(*args, **kwargs)
        self._undo_evaluation = None
        if self._is_epoch_over:
            self._save_point(END_OF_EPOCH)
        # A run that resumed from an epoch's last step would leave out what ends that epoch.
        elif not _is_last_of_epoch(trainer.state):
            self._save_point(END_OF_STEP)
        return result

    def _save(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        with self._stop.saving():
            result = original(*args, **kwargs)
        self._saved_step = step = self._trainer.state.global_step
        self._checkpoint = os.path.join(self._trainer.args.output_dir, f"checkpoint-{step}")
        return result

    def _after_resuming(self, original: Any, checkpoint: Any, *args: Any, **kwargs: Any) -> None:
        """Runs the evaluation that a stop cut short, with the random numbers that it had then."""
        original(checkpoint, *args, **kwargs)
        trainer, self._checkpoint = self._trainer, checkpoint
        if _is_evaluation_due(trainer.args, trainer.state):
            metrics = trainer._evaluate(None, self._ignored_keys)
            if hasattr(trainer, "_determine_best_metric"):
                trainer._determine_best_metric(metrics=metrics, trial=None)

    def _get_batches(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        """Left to itself, a Trainer that resumes from its last step trains for one more."""
        state = self._trainer.state
        if state.global_step < state.max_steps:
            return original(*args, **kwargs)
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


def _keep_random_state(device: Any) -> Callable[[], None]:
    torch, numpy = sys.modules["torch"], sys.modules["numpy"]
    sources = [
        (random.getstate, random.setstate),
        (numpy.random.get_state, numpy.random.set_state),
        (torch.get_rng_state, torch.set_rng_state),
    ]
    on_device: Any = getattr(torch, device.type, None)
    if hasattr(on_device, "get_rng_state"):
        sources.append((on_device.get_rng_state, on_device.set_rng_state))
    kept = [(put, get()) for get, put in sources]

    def restore() -> None:
        for put, state in kept:
            put(state)

    return restore
