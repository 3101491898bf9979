"""The state of a rank's random numbers. Its arrays may come back as lists."""

from __future__ import annotations

import random
import sys
from typing import Any, Sequence


def read(device: Any, generators: Sequence[Any] = ()) -> dict[str, Any]:
    """`generators` are those of PyTorch that the script has made for itself."""
    state = {name: get() for name, (get, _) in _of_torch(device, generators).items()}
    state["python"] = random.getstate()
    if "numpy" in sys.modules:
        state["numpy"] = sys.modules["numpy"].random.get_state(legacy=False)
    return state


def restore(state: dict[str, Any], device: Any, generators: Sequence[Any] = ()) -> None:
    torch = sys.modules["torch"]
    for name, (_, put) in _of_torch(device, generators).items():
        if name in state:
            put(torch.as_tensor(state[name], dtype=torch.uint8, device="cpu"))
    version, keys, gauss = state["python"]
    random.setstate((version, tuple(keys), gauss))
    if "numpy" in state and "numpy" in sys.modules:
        sys.modules["numpy"].random.set_state(state["numpy"])


def _of_torch(device: Any, generators: Sequence[Any]) -> dict[str, tuple[Any, Any]]:
    torch = sys.modules["torch"]
    modules = {device.type: getattr(torch, device.type, None), "cpu": torch}
    sources = {
        name: (each.get_rng_state, each.set_rng_state)  # type: ignore[union-attr]
        for name, each in modules.items()
        if hasattr(each, "get_rng_state")
    }
    for index, each in enumerate(generators):
        sources[f"generator {index}"] = (each.get_state, each.set_state)
    return sources
