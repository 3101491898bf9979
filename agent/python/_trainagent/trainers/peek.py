"""Reads the plain values of a file of torch.save. It loads no tensor, and runs none of its code."""

from __future__ import annotations

import pickle
import zipfile
from argparse import Namespace
from collections import OrderedDict
from typing import Any

HARMLESS = {("argparse", "Namespace"): Namespace, ("collections", "OrderedDict"): OrderedDict}


class Unbuilt:
    """Stands for an object of any other class, and keeps what it would have been built from."""

    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: Any, **_: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __call__(self, *_: Any, **__: Any) -> Unbuilt:
        return Unbuilt()

    def _drop(self, *_: Any) -> None:
        """The items of a dictionary or a list."""

    __setitem__ = append = extend = _drop


class _Reader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        # Lightning keeps the hyperparameters in this one.
        return dict if name == "AttributeDict" else HARMLESS.get((module, name), Unbuilt)

    def persistent_load(self, _: Any) -> None:
        return None


def peek(path: str) -> Any:
    with zipfile.ZipFile(path) as archive:
        index = next(name for name in archive.namelist() if name.endswith("/data.pkl"))
        with archive.open(index) as stream:
            return _Reader(stream).load()
