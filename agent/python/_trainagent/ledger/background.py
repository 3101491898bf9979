"""Asynchronous saves, whose call returns before the checkpoint is whole.

Each function here keeps the save open, and ends it where its library does.
"""

from __future__ import annotations

import os
import sys

from . import saves
from .saves import Save, saving

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_by_future: dict[Any, Save] = {}
# The saves that only a later step of this process can end.
_awaiting_step: list[Save] = []


def dcp_save(*_: Any, checkpoint_id: Any = None, storage_writer: Any = None, **__: Any) -> saving:
    def follow(response: Any, save: Save) -> None:
        future = getattr(response, "upload_completion", response)
        add_callback = future.add_done_callback
        _by_future[future] = save.hold()
        add_callback(_end_future)

    # A future wakes the script before it calls back, so the last save may not have heard yet.
    for each in list(_by_future):
        if each.done():
            _end_future(each)
    return saving(checkpoint_id or storage_writer.path, on_return=follow)


def _end_future(future: Any) -> None:
    save = _by_future.pop(future, None)
    if save:
        save.end(not future.cancelled() and future.exception() is None)


def lightning_save(plugin: Any, checkpoint: Any, path: Any, *_: Any, **__: Any) -> saving:
    def follow(_: object, save: Save) -> None:
        # The plugin has one thread, which runs this right after the write.
        future = plugin._executor.submit(lambda: plugin._error is None)
        save.hold()
        future.add_done_callback(lambda done: save.end(not done.exception() and done.result()))

    return saving(path, on_return=follow)


def megatron_save(iteration: int, *_: Any, **options: Any) -> saving:
    """A non-persistent checkpoint is in another folder, and is not resumed from by name."""
    folder = sys.modules["megatron.training.checkpointing"].get_args().save
    name = "release" if options.get("release") else f"iter_{iteration:07d}"
    return saving(None if options.get("non_persistent_ckpt") else os.path.join(folder, name))


def megatron_schedules(async_request: Any) -> None:
    """Its finalizers write the metadata and the latest iteration, once all ranks have written."""
    save = saves.current()
    if save:
        async_request.finalize_fns.append(lambda: _end_at_step(save))
        _awaiting_step.append(save.hold())


def deepspeed_save(engine: Any, save_dir: Any, tag: Any = None, *_: Any, **__: Any) -> saving:
    def follow(_: object, save: Save) -> None:
        if engine.checkpoint_engine.is_decoupled():
            _awaiting_step.append(save.hold())

    name = f"global_step{engine.global_steps}" if tag is None else str(tag)
    return saving(os.path.join(save_dir, name), on_return=follow)


class deepspeed_commits:
    """The decoupled engine waits for its process, and writes `latest`."""

    def __init__(self, _: object) -> None:
        pass

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, *_: object) -> None:
        for save in list(_awaiting_step):
            _end_at_step(save, kind is None)


def _end_at_step(save: Save, is_whole: bool = True) -> None:
    if save in _awaiting_step:
        _awaiting_step.remove(save)
        save.end(is_whole)


def note_last_step() -> None:
    """After an uncaught exception no step will come. An exit handler may still end these well."""
    for save in _awaiting_step:
        save.close("torn")


def forget() -> None:
    """For a fork."""
    _by_future.clear()
    _awaiting_step.clear()
