"""--save-on-stop and --auto-resume. This is the only part of the hook that changes the training.

It wraps the Trainer of transformers or of Lightning once the script has imported that.
"""

from __future__ import annotations

import sys

from .agent import SETTINGS, warn

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

_restore_backward: Callable[[], None] | None = None


def install() -> None:
    sys.meta_path.insert(0, _ImportWatcher())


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


class _ImportWatcher:
    """Leaves each import to the other finders, and acts once the module has run."""

    def __init__(self) -> None:
        self._finding: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in _AFTER_IMPORT or name in self._finding:
            return None
        from importlib.util import find_spec

        self._finding.add(name)
        try:
            spec = find_spec(name)
        finally:
            self._finding.discard(name)
        if spec and spec.loader:
            spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        try:
            _AFTER_IMPORT[module.__name__](module)
        except Exception as error:
            package = module.__name__.split(".")[0]
            warn(
                f"{SETTINGS} can't apply to this version of {package}: {error!r}",
                "use transformers 4.46 or Lightning 2.0, or a later one",
            )
