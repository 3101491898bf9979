"""Saves and resumes a loop of accelerate, by the script's own code.

The script must have the arguments `checkpointing_steps` and `resume_from_checkpoint`, as the
examples of diffusers and the `no_trainer` ones of transformers do.
"""

from __future__ import annotations

from functools import wraps
from typing import Any, Callable
from weakref import WeakSet

from ...imports import hide_frame
from ...ledger.libraries import watch
from .. import has_trainer, note_loop
from . import arguments
from .loop import Loop

_loop: Loop | None = None
_seen: WeakSet[Any] = WeakSet()


def wrap(module: Any) -> None:
    accelerator = module.Accelerator
    accelerator.prepare = _around(accelerator.prepare, _prepare)
    accelerator.save_state = _around(accelerator.save_state, _save_state)
    watch(module, "Accelerator.load_state", _before_load)
    watch(module, "Accelerator.backward", _before_backward)
    watch(module, "Accelerator.end_training", _before_end)


def _around(original: Any, wrapper: Callable[..., Any]) -> Any:
    @wraps(original)
    def method(accelerator: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return wrapper(original, accelerator, *args, **kwargs)
        except BaseException as error:
            hide_frame(error)
            raise

    return method


def _prepare(original: Any, accelerator: Any, *args: Any, **kwargs: Any) -> Any:
    """A script can load its state only after this, and it trains only if it has an optimizer."""
    global _loop
    prepared = original(accelerator, *args, **kwargs)
    if getattr(accelerator, "_optimizers", None) and accelerator not in _seen:
        _seen.add(accelerator)
        found = not has_trainer() and arguments.find()
        if found:
            note_loop()
            _loop = Loop(accelerator, found)
            _loop.resume()
    return prepared


def _save_state(original: Any, accelerator: Any, *args: Any, **kwargs: Any) -> Any:
    path = kwargs.get("output_dir", args[0] if args else None)
    if not _loop or _loop.accelerator is not accelerator or path is None:
        return original(accelerator, *args, **kwargs)
    return _loop.save(str(path), lambda: original(accelerator, *args, **kwargs))


def _before_load(*_: Any, **__: Any) -> None:
    if _loop:
        _loop.unloaded = None


def _before_backward(accelerator: Any, *_: Any, **__: Any) -> None:
    if _loop and _loop.accelerator is accelerator:
        _loop.before_backward()


def _before_end(accelerator: Any) -> None:
    if _loop and _loop.accelerator is accelerator:
        _loop.finish()
