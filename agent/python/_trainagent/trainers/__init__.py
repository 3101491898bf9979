"""--save-on-stop, --save-every and --auto-resume: all that the hook changes in a training.

It wraps the two Trainers and accelerate, each once the script has imported it.
"""

from __future__ import annotations

from ..imports import after_import
from .agent import OWN_LOOP_FIX, SETTINGS, warn

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

_restore_backward: Callable[[], None] | None = None
_has_trainer = False


def install() -> None:
    for name, action in _AFTER_IMPORT.items():
        after_import(name, _or_warn(action))


def _or_warn(action: Callable[[Any], None]) -> Callable[[Any], None]:
    def act(module: Any) -> None:
        try:
            action(module)
        except Exception as error:
            package = module.__name__.split(".")[0]
            warn(
                f"{SETTINGS} can't apply to this version of {package}: {error!r}",
                "use transformers 4.46 or Lightning 2.0, or a later one",
            )

    return act


def note_trainer() -> None:
    """A Trainer is about to train, so an Accelerator is the Trainer's, and not the script's."""
    global _has_trainer
    _has_trainer = True
    note_loop()


def has_trainer() -> bool:
    return _has_trainer


def note_loop() -> None:
    """The training that follows is no bare loop."""
    if _restore_backward:
        _restore_backward()


def _wrap_transformers(module: Any) -> None:
    from .transformers import wrap

    wrap(module.Trainer)


def _wrap_lightning(module: Any) -> None:
    from .lightning import wrap

    wrap(module)


def _wrap_accelerate(module: Any) -> None:
    from .loops import wrap

    wrap(module)


def _watch_for_bare_loop(autograd: Any) -> None:
    """A backward pass that comes before any Trainer belongs to the script's own loop."""
    global _restore_backward
    from functools import wraps

    original = autograd.backward

    @wraps(original)
    def backward(*args: Any, **kwargs: Any) -> Any:
        if _restore_backward:
            _restore_backward()
            warn(
                f"{SETTINGS} can't apply to this training loop: it has no Trainer of transformers "
                "or Lightning, and no Accelerator with the arguments checkpointing_steps and "
                "resume_from_checkpoint",
                OWN_LOOP_FIX,
            )
        return original(*args, **kwargs)

    def restore() -> None:
        global _restore_backward
        _restore_backward = None
        if autograd.backward is backward:
            autograd.backward = original

    autograd.backward, _restore_backward = backward, restore


_AFTER_IMPORT = {
    "transformers.trainer": _wrap_transformers,
    "lightning.pytorch.trainer.trainer": _wrap_lightning,
    "pytorch_lightning.trainer.trainer": _wrap_lightning,
    "accelerate.accelerator": _wrap_accelerate,
    "torch.autograd": _watch_for_bare_loop,
}
