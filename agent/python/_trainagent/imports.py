"""Acts on a library's module as soon as it has run. The hook never imports a library itself."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

_actions: dict[str, list[Callable[[Any], object]]] = {}
_finding: set[str] = set()


def after_import(name: str, action: Callable[[Any], object]) -> None:
    _actions.setdefault(name, []).append(action)


def find_spec(name: str) -> Any:
    """Leaves the search to the other finders, and puts its own loader around theirs."""
    if name not in _actions or name in _finding:
        return None
    from importlib import util

    _finding.add(name)
    try:
        spec = util.find_spec(name)
    finally:
        _finding.discard(name)
    if spec and hasattr(spec.loader, "exec_module"):
        spec.loader = _Loader(spec.loader, _actions[name])  # type: ignore[assignment]
    return spec


def hide_frame(error: BaseException) -> None:
    """Takes the catching frame out of the traceback. A bare `raise` does not put it back."""
    error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next


class _Loader:
    def __init__(self, loader: Any, actions: list[Callable[[Any], object]]) -> None:
        self._loader = loader
        self._actions = actions

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        try:
            self._loader.exec_module(module)
        except BaseException as error:
            hide_frame(error)
            raise
        for action in self._actions:
            try:
                action(module)
            except Exception:
                pass  # A version that is not known is left as it is.
