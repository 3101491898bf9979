"""Tells a call that has not returned from a loop whose samples all fall on one line.

Python runs a pending call as soon as its main thread comes back to bytecode. The one used here is
a C function that empties a set, so no tracer, profiler or signal handler takes part.
"""

from __future__ import annotations

import sys

from .native import __builtins__ as __builtins__
from .stack import is_exiting

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

NAMES = ("Py_AddPendingCall", "PySet_Clear", "Py_IncRef")
# Each refers to itself, so one that was dropped would count as the script's garbage.
_functions: list[Any] = []


class Pulse:
    def __init__(self) -> None:
        self._question: set[None] = set()
        self._call: tuple[Any, ...] = ()

    def ask(self) -> bool:
        """False if there is no way to ask. The script must have ctypes, as PyTorch does."""
        if self.is_unanswered():
            return True
        # Python 3.8 prints an error if it is asked while it exits, which only `threading` tells.
        if sys.version_info < (3, 9) and ("threading" not in sys.modules or is_exiting()):
            return False
        try:
            add_pending_call, *arguments = self._call = self._call or self._bind()
            self._question.add(None)
            if add_pending_call(*arguments) == 0:
                return True
        except Exception:
            pass
        self._question.clear()
        return False

    def is_unanswered(self) -> bool:
        return bool(self._question)

    def _bind(self) -> tuple[Any, ...]:
        ctypes = sys.modules["ctypes"]
        api, question = ctypes.pythonapi, ctypes.py_object(self._question)
        _functions[:] = _functions or [api._FuncPtr((name, api)) for name in NAMES]
        add_pending_call, clear, keep = _functions
        # A pending call owns no reference, and may outlast this object, as it does in a fork.
        keep(question)
        return add_pending_call, clear, question
