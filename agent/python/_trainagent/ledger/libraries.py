"""The libraries' functions that the ledger watches. Each is wrapped at its module's import."""

from __future__ import annotations

import os
from _functools import partial
from _weakref import ref

from ..imports import after_import, hide_frame
from ..native import get_ident, posix
from ..stack import of_thread
from . import background, loads, progress, saves, steps
from .saves import saving

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    # It gets a call's arguments, and may give a context in which the call is to run.
    Watcher = Callable[..., Any]


def install() -> None:
    after_import("torch.compiler", steps.note_compiler)
    after_import("torch.optim.optimizer", steps.watch)
    after_import("torch.serialization", _watch_torch)
    for place, watcher in WATCHERS.items():
        module, _, name = place.partition(":")
        action = partial(watch, name=name, watcher=watcher)
        for each in {module, module.replace("lightning.pytorch", "pytorch_lightning")}:
            after_import(each, action)
    for forget in (progress.forget, saves.forget, background.forget):
        posix.register_at_fork(after_in_child=forget)


def watch(module: Any, name: str, watcher: Watcher) -> None:
    """Nothing that goes wrong in `watcher` reaches the script."""
    from functools import wraps

    owner_name, _, name = name.rpartition(".")
    owner = getattr(module, owner_name) if owner_name else module
    original = getattr(owner, name)

    @wraps(original)
    def watched(*args: Any, **kwargs: Any) -> Any:
        try:
            context = watcher(*args, **kwargs) or _NOTHING
        except Exception:
            context = _NOTHING
        try:
            with context:
                result = original(*args, **kwargs)
                if isinstance(context, saving):
                    context.note_result(result)
                return result
        except BaseException as error:
            hide_frame(error)
            raise

    setattr(owner, name, watched)


_NOTHING = saving(None)


def _watch_torch(serialization: Any) -> None:
    """torch.save and torch.load stay as they are, for their warnings and for torch.compile.

    What is watched is the `with` statement in which they hold their file.
    """
    opener = serialization._opener
    open_file, open_archive = serialization._open_file_like, serialization._open_zipfile_writer

    class Saving(opener):  # type: ignore[misc, valid-type]
        def __init__(self, inner: Any, mark: saving) -> None:
            self.file_like, self._inner, self._mark = inner.file_like, inner, mark

        def __exit__(self, kind: Any, *rest: Any) -> None:
            try:
                self._inner.__exit__(kind, *rest)
            except BaseException as error:
                kind = type(error)
                hide_frame(error)
                raise
            finally:
                self._mark.__exit__(kind)

    def opening(original: Any, default_mode: str) -> Any:
        def opened(name_or_buffer: Any, *args: Any, **kwargs: Any) -> Any:
            is_save = "w" in kwargs.get("mode", args[0] if args else default_mode)
            mark = saving(name_or_buffer, is_part=True) if is_save else _NOTHING
            mark.__enter__()
            try:
                inner = original(name_or_buffer, *args, **kwargs)
            except BaseException as error:
                mark.__exit__(type(error))
                hide_frame(error)
                raise
            if is_save:
                return Saving(inner, mark)
            loads.note(name_or_buffer)
            return inner

        return opened

    serialization._open_file_like = opening(open_file, "r")
    serialization._open_zipfile_writer = opening(open_archive, "w")


def _accelerate_save(accelerator: Any, output_dir: Any = None, *_: Any, **__: Any) -> saving:
    if accelerator.project_configuration.automatic_checkpoint_naming:
        name = f"checkpoint_{accelerator.save_iteration}"
        output_dir = os.path.join(accelerator.project_dir, "checkpoints", name)
    return saving(output_dir)


def _trainer_save(trainer: Any, model: Any, trial: Any, *_: Any, **__: Any) -> saving:
    name = f"checkpoint-{trainer.state.global_step}"
    return saving(os.path.join(trainer._get_output_dir(trial=trial), name))


def _trainer_rotates(*_: Any, **__: Any) -> None:
    """Its save ends by deleting the older checkpoints, and a death there tears nothing new."""
    save = saves.current()
    if save and os.path.exists(os.path.join(save.path, "trainer_state.json")):
        save.end_early()


def _trainer_begins(_: Any, args: Any, state: Any, *__: Any, **___: Any) -> None:
    steps.follow(
        steps.Framework("transformers", lambda: state.global_step, lambda: state.max_steps)
    )


def _pretrained_load(path_or_repo_id: Any, filename: str, *_: Any, **__: Any) -> None:
    """from_pretrained reads its weights in Rust, but first asks here for each file."""
    path = os.path.join(path_or_repo_id, filename)
    if os.path.isfile(path):
        loads.note(path)


def _lightning_begins(loop: Any) -> None:
    trainer = ref(loop.trainer)
    # The tuner's trial runs are no training, and come before a checkpoint is loaded.
    is_trial = any("/tuner/" in file for _, file, _ in of_thread(get_ident()))

    def finished() -> int | None:
        return None if is_trial else getattr(trainer(), "global_step", None)

    steps.follow(steps.Framework("lightning", finished, lambda: _lightning_total(trainer())))


def _lightning_total(trainer: Any) -> int | None:
    """Lightning counts a step of each optimizer."""
    if trainer.max_steps > 0 and (trainer.max_epochs or -1) < 0:
        return int(trainer.max_steps)
    total = trainer.estimated_stepping_batches * max(1, len(trainer.optimizers))
    total = min(total, trainer.max_steps) if trainer.max_steps > 0 else total
    return int(total) if 0 < total < float("inf") else None


def _deepspeed_steps(engine: Any, *_: Any, **__: Any) -> None:
    """A Trainer that runs the engine has the number that its checkpoints go by."""
    followed = steps.framework
    if not followed or followed.name == "deepspeed" or followed.finished_steps() is None:
        own = ref(engine)
        steps.follow(steps.Framework("deepspeed", lambda: getattr(own(), "global_steps", None)))


def _framework_ends(*_: Any, **__: Any) -> None:
    steps.follow(None)


DCP = "torch.distributed.checkpoint"
DECOUPLED = "deepspeed.runtime.checkpoint_engine.decoupled_checkpoint_engine"
# The frameworks load through torch.load and safetensors, so their own loads need no entry.
WATCHERS: dict[str, Watcher] = {
    "safetensors.torch:save_file": lambda tensors, filename, *_, **__: saving(
        filename, is_part=True
    ),
    "safetensors.torch:load_file": lambda filename, *_, **__: loads.note(filename),
    "torch.nn.modules.module:Module.load_state_dict": loads.note_weights,
    f"{DCP}.state_dict_saver:_save_state_dict": (
        lambda state_dict, storage_writer, *_, **__: saving(storage_writer.path)
    ),
    f"{DCP}.state_dict_saver:async_save": background.dcp_save,
    f"{DCP}.filesystem:FileSystemReader.read_metadata": (
        lambda reader, *_, **__: loads.note(reader.path)
    ),
    "accelerate.accelerator:Accelerator.save_state": _accelerate_save,
    "transformers.utils.hub:cached_file": _pretrained_load,
    "transformers.trainer:Trainer._save_checkpoint": _trainer_save,
    "transformers.trainer:rotate_checkpoints": _trainer_rotates,
    "transformers.trainer:Trainer._rotate_checkpoints": _trainer_rotates,
    "transformers.trainer_callback:CallbackHandler.on_train_begin": _trainer_begins,
    "transformers.trainer_callback:CallbackHandler.on_train_end": _framework_ends,
    "lightning.pytorch.trainer.trainer:Trainer.save_checkpoint": (
        lambda trainer, filepath, *_, **__: saving(filepath)
    ),
    "lightning.pytorch.plugins.io.async_plugin:AsyncCheckpointIO.save_checkpoint": (
        background.lightning_save
    ),
    "lightning.pytorch.loops.fit_loop:_FitLoop.on_run_start": _lightning_begins,
    "lightning.pytorch.loops.fit_loop:_FitLoop.on_run_end": _framework_ends,
    "deepspeed.runtime.engine:DeepSpeedEngine._take_model_step": _deepspeed_steps,
    "deepspeed.runtime.engine:DeepSpeedEngine.save_checkpoint": background.deepspeed_save,
    "deepspeed.runtime.engine:DeepSpeedEngine._commit_decoupled_checkpoint": (
        background.deepspeed_commits
    ),
    f"{DECOUPLED}:DecoupledCheckpointEngine.cleanup": (background.deepspeed_commits),
    "megatron.training.checkpointing:save_checkpoint": background.megatron_save,
    "megatron.training.async_utils:schedule_async_save": background.megatron_schedules,
}
