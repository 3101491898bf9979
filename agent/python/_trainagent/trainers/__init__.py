"""--save-on-stop and --auto-resume. This is the only part of the hook that changes the training.

It wraps the Trainer of transformers or of Lightning once the script has imported that.
"""

from __future__ import annotations

from ..imports import after_import
from .agent import SETTINGS, warn

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

_restore_backward: Callable[[], None] | None = None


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
    """A Trainer is about to train, so the script is no bare loop."""
    if _restore_backward:
        _restore_backward()


def _wrap_transformers(module: Any) -> None:
    from .transformers import wrap

    wrap(module.Trainer)


def _wrap_lightning(module: Any) -> None:
    from .lightning import wrap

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
                f"{SETTINGS} can't apply to this training loop, which runs outside a Trainer of "
                "transformers or Lightning",
                "save and resume in the loop itself; docs/checkpoints.md has the lines",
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
    "torch.autograd": _watch_for_bare_loop,
}
