"""Finds the checkpoint of a Trainer of transformers, and restores what the Trainer leaves out."""

from __future__ import annotations

import inspect
import json
import os
import re
import sys
from functools import lru_cache
from typing import Any

from . import files, resume, same_run
from .agent import SAVE_EVERY, warn
from .extra.folder import saved_in
from .peek import Unbuilt, peek

STATE_FILE = "trainer_state.json"
INCOMPLETE_MARKER = "checkpoint-is-incomplete.txt"
# The names under which plain PyTorch, PEFT, FSDP and DeepSpeed save each part.
WEIGHTS = r".*model.*\.(safetensors|bin)(\.index\.json)?|pytorch_model_fsdp.*|latest"
ADAPTER = r"adapter_model\.(safetensors|bin)"
OPTIMIZER = r"(rank.*-)?optimizer.*|latest"
SCHEDULER = r"scheduler\.pt|latest"

BATCH = ("per_device_train_batch_size", "gradient_accumulation_steps", same_run.WORLD_SIZE)
# The training arguments that decide the result.
DECISIVE = (
    *("learning_rate", "lr_scheduler_type", "lr_scheduler_kwargs", "warmup_steps", "warmup_ratio"),
    *("weight_decay", "adam_beta1", "adam_beta2", "adam_epsilon", "max_grad_norm", "optim"),
    *("seed", "data_seed", "label_smoothing_factor", *BATCH),
)


class Checkpoints(resume.Checkpoints):
    def __init__(self, trainer: Any) -> None:
        super().__init__(str(trainer.args.output_dir), "output_dir")
        self._args = trainer.args
        self._is_sharded = _is_sharded(trainer)

    def find(self) -> list[str]:
        extra = saved_in(self.folder)
        found = sorted(_checkpoints_in(self.folder) + extra, key=_step_of, reverse=True)
        # An extra save is recent and has the optimizer, so it beats a later one of only the model.
        return sorted(found, key=_has_only_model) if extra else found

    def why_unusable(self, path: str, is_whole: bool) -> str | None:
        names = os.listdir(path)
        if STATE_FILE not in names:
            return f"{STATE_FILE} is missing"
        if _has_only_model(path) and self._is_sharded:
            return "save_only_model has left out what DeepSpeed and FSDP resume from"
        missing = None if is_whole else self._why_incomplete(path, names)
        return missing or (files.why_torn(path) if self._args.local_process_index == 0 else None)

    def is_unfinished(self, path: str) -> bool:
        state = os.path.join(path, STATE_FILE)
        return os.path.isdir(path) and not (os.path.exists(state) and os.path.getsize(state))

    def is_last(self, path: str) -> bool:
        last = max(_checkpoints_in(self.folder), key=_step_of, default=None)
        return last is not None and os.path.realpath(last) == os.path.realpath(path)

    def record_of(self, path: str) -> dict[str, Any]:
        with open(os.path.join(path, STATE_FILE), "rb") as stream:
            record = (json.load(stream).get("stateful_callbacks") or {}).get(resume.RECORD)
        if record:
            return dict(record)
        # A run without the agent has left only its arguments. An enum is built from its text.
        saved = peek(os.path.join(path, "training_args.bin")).state
        values = {
            name: value.arguments[-1] if isinstance(value, Unbuilt) and value.arguments else value
            for name, value in saved.items()
        }
        return {"settings": _decisive(values)}

    def _why_incomplete(self, path: str, names: list[str]) -> str | None:
        """The guess for a save that the ledger has not seen."""
        # PEFT puts each adapter that is not named `default` into a folder of its own.
        if not any(_holds(below + here, WEIGHTS) for _, below, here in os.walk(path)):
            return "the model is missing"
        # The marker of enable_jit_checkpoint stays behind when a later save completes the folder.
        if INCOMPLETE_MARKER in names:
            marked_at, saved_at = (
                os.path.getmtime(os.path.join(path, each))
                for each in (INCOMPLETE_MARKER, STATE_FILE)
            )
            if marked_at >= saved_at:
                return "it is marked as incomplete"
        if _has_only_model(path):
            return None
        for part, pattern in {"the optimizer": OPTIMIZER, "the scheduler": SCHEDULER}.items():
            if not _holds(names, pattern):
                return f"{part} is missing"
        # A run with more ranks than the one that saved has no random state in any checkpoint.
        random_state = f"rng_state_{self._args.process_index}.pth"
        older = next((each for each in self.find() if _step_of(each) < _step_of(path)), None)
        if older and random_state in os.listdir(older) and random_state not in names:
            return f"{random_state} is missing"
        return None


def settings_of(args: Any) -> dict[str, Any]:
    return _decisive({name: getattr(args, name) for name in DECISIVE if hasattr(args, name)})


def choose(trainer: Any, named: str | None) -> str | None:
    _warn_of_later_trouble(trainer)
    path, earlier = resume.choose(Checkpoints(trainer), named)
    settings = settings_of(trainer.args)
    # The same samples in each step make the same run, however they are divided.
    if _samples_per_step(earlier.settings) == _samples_per_step(settings):
        settings = {name: value for name, value in settings.items() if name not in BATCH}
    earlier.check(settings)
    if earlier.path and _has_only_model(earlier.path):
        warn(
            f"{path} has only the model, so the optimizer and the learning rate start afresh",
            "keep save_only_model off",
        )
    if path:
        _keep_epoch_when_skipping()
    if path and trainer.args.device.type == "cpu":
        _let_cpu_ranks_load()
    return path


def load_all_adapters(model: Any, checkpoint: str, load: Any) -> None:
    """If any adapter has a folder, the Trainer skips `default`, and leaves only one active."""
    active = list(model.active_adapters)
    trainable = [(each, each.requires_grad) for each in model.parameters()]
    load()
    here, *below = [names for _, _, names in os.walk(checkpoint)]
    if _holds(here, ADAPTER) and any(_holds(each, ADAPTER) for each in below):
        model.load_adapter(checkpoint, "default", is_trainable=True)
    if len(active) > 1:
        model.base_model.set_adapter(active)
    for parameter, requires_grad in trainable:
        parameter.requires_grad_(requires_grad)


def restore_callbacks(callbacks: list[Any], saved: dict[str, Any]) -> None:
    """Gives the script's callbacks their counts. The Trainer's own option would replace them."""
    for name, states in saved.items():
        alike = [each for each in callbacks if type(each).__name__ == name]
        # Each save adds the states of several callbacks of one class to the end of a list.
        latest = states[-len(alike) :] if isinstance(states, list) else [states]
        for callback, state in zip(alike, latest):
            for attribute, value in state.get("attributes", {}).items():
                setattr(callback, attribute, value)


def has_lost_patience(callbacks: list[Any]) -> bool:
    kind = sys.modules["transformers"].EarlyStoppingCallback
    return any(
        each.early_stopping_patience_counter >= max(1, each.early_stopping_patience)
        for each in callbacks
        if isinstance(each, kind)
    )


def can_load(source: str, refuses_old_torch: bool, torch_version: tuple[int, ...]) -> bool:
    """`source` loads the random state, which holds NumPy's. PyTorch can allow that from 2.6 on."""
    if torch_version < (2, 6):
        return not refuses_old_torch and "weights_only=True" not in source
    return "safe_globals" in source or "weights_only=False" in source


def _warn_of_later_trouble(trainer: Any) -> None:
    if trainer.args.save_only_model and not SAVE_EVERY:
        effect = "fail" if _is_sharded(trainer) else "start its optimizer and learning rate afresh"
        warn(
            f"with save_only_model, a run that resumes after a failure will {effect}", "turn it off"
        )
    transformers, torch = sys.modules["transformers"], sys.modules["torch"]
    try:
        source = inspect.getsource(transformers.Trainer._load_rng_state)
    except OSError:
        return
    version = tuple(int(each) for each in re.findall(r"\d+", torch.__version__)[:2])
    refuses_old_torch = hasattr(sys.modules["transformers.trainer"], "check_torch_load_is_safe")
    if not can_load(source, refuses_old_torch, version):
        warn(
            f"transformers {transformers.__version__} can't load its own checkpoints with "
            f"PyTorch {torch.__version__}, so this job will fail when it resumes",
            "use PyTorch 2.6 or later" if version < (2, 6) else "use a later transformers",
        )


@lru_cache
def _keep_epoch_when_skipping() -> None:
    """Version 4 sets the epoch on a loader that it then replaces, and so shuffles as in epoch 0."""
    module: Any = sys.modules["transformers.trainer"]
    original = module.skip_first_batches

    def skip_first_batches(loader: Any, *args: Any, **kwargs: Any) -> Any:
        rest = original(loader, *args, **kwargs)
        if getattr(loader, "iteration", 0) and hasattr(rest, "set_epoch"):
            rest.set_epoch(loader.iteration)
        return rest

    module.skip_first_batches = skip_first_batches


@lru_cache
def _let_cpu_ranks_load() -> None:
    """Several CPU ranks load their optimizer to `cpu:0`, which PyTorch does not know."""
    sys.modules["torch"].serialization.register_package(
        1000, lambda _: None, lambda storage, place: storage if place.startswith("cpu:") else None
    )


def _decisive(values: dict[str, Any]) -> dict[str, Any]:
    settings = same_run.flatten({name: values[name] for name in DECISIVE if name in values})
    # Which kernel is the default depends on the version.
    if isinstance(settings.get("optim"), str):
        settings["optim"] = settings["optim"].replace("_fused", "")
    return settings


def _samples_per_step(settings: dict[str, Any]) -> int:
    size, accumulated, ranks = (int(settings.get(name, 1)) for name in BATCH)
    return size * accumulated * ranks


def _is_sharded(trainer: Any) -> bool:
    return bool(trainer.is_deepspeed_enabled or trainer.is_fsdp_enabled)


def _has_only_model(path: str) -> bool:
    """It goes by the files, since save_only_model may have changed since the save."""
    names = os.listdir(path) if os.path.isdir(path) else []
    return not _holds(names, f"{OPTIMIZER}|{SCHEDULER}|rng_state.*")


def _checkpoints_in(folder: str) -> list[str]:
    names = os.listdir(folder) if os.path.isdir(folder) else []
    return [os.path.join(folder, each) for each in names if re.fullmatch(r"checkpoint-\d+", each)]


def _step_of(path: str) -> int:
    return int(path.rpartition("-")[2])


def _holds(names: list[str], pattern: str) -> bool:
    return any(re.fullmatch(pattern, name) for name in names)
