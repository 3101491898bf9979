"""The script's parsed arguments, through which its own save is called up.

Such a script saves where `step % args.checkpointing_steps == 0`. It is given a number that equals
its own, but that hears of each such question, and can answer 0.
"""

from __future__ import annotations

import gc
import re
import sys
from typing import Any, Callable

INTERVAL, RESUME = "checkpointing_steps", "resume_from_checkpoint"
# Stands for no interval at all.
NEVER = 2**62
DECIDING = r"lr|seed|\w*learning_rate\w*|(\w*train_)?batch_size|gradient_accumulation_steps"

# Gets the script's step, and whether its own save is due. True makes it save.
Asked = Callable[[int, bool], bool]


def find() -> Arguments | None:
    """The script may have parsed them before the hook knew that it trains."""
    namespace = getattr(sys.modules.get("argparse"), "Namespace", None)
    found = [each for each in gc.get_objects() if type(each) is namespace]
    copies = [each for each in found if INTERVAL in vars(each) and RESUME in vars(each)]
    return Arguments(copies) if copies else None


class Arguments:
    def __init__(self, copies: list[Any]) -> None:
        self._copies = copies
        self._values = vars(copies[0])
        self._lifted: dict[str, int] = {}

    def get(self, name: str) -> Any:
        return self._values.get(name)

    def set(self, name: str, value: object) -> None:
        for each in self._copies:
            setattr(each, name, value)

    def deciding(self) -> dict[str, Any]:
        """Those that decide the result of the training."""
        return {
            name: value
            for name, value in self._values.items()
            if re.fullmatch(DECIDING, name) and isinstance(value, (int, float, type(None)))
        }

    def lift_limits(self) -> None:
        """The script deletes its oldest checkpoints before it saves, down to such a limit."""
        for name, value in list(self._values.items()):
            if name.endswith("total_limit") and type(value) is int and name not in self._lifted:
                self._lifted[name] = value
                self.set(name, NEVER)

    def restore_limits(self) -> None:
        while self._lifted:
            self.set(*self._lifted.popitem())

    def listen(self, asked: Asked) -> None:
        """Must be called from within the loop, whose frame may hold a copy of the interval."""
        own = self.get(INTERVAL)
        if isinstance(own, str) and own.isdigit():
            own = int(own)
        elif type(own) is int:
            self._replace_attribute(asked)
        _replace_variable(own, _Interval(own, asked))

    def _replace_attribute(self, asked: Asked) -> None:
        """A property of the class leaves `vars(args)` plain, which scripts log and save."""

        def get(namespace: Any) -> Any:
            if INTERVAL not in vars(namespace):
                raise AttributeError(INTERVAL)
            value = vars(namespace)[INTERVAL]
            return _Interval(value, asked) if type(value) is int else value

        def put(namespace: Any, value: Any) -> None:
            vars(namespace)[INTERVAL] = value

        def delete(namespace: Any) -> None:
            get(namespace)
            del vars(namespace)[INTERVAL]

        setattr(type(self._copies[0]), INTERVAL, property(get, put, delete))


class _Interval(int):
    """It can stand for None or "epoch" too, and then still equals that."""

    _own: object
    _asked: Asked

    def __new__(cls, own: object, asked: Asked) -> _Interval:
        interval = super().__new__(cls, own if type(own) is int else NEVER)
        interval._own, interval._asked = own, asked
        return interval

    def __eq__(self, other: object) -> bool:
        return self._own == other

    def __ne__(self, other: object) -> bool:
        return self._own != other

    def __hash__(self) -> int:
        return hash(self._own)

    def __rmod__(self, step: int) -> int:
        if not isinstance(step, int):
            return NotImplemented
        rest = step % int(self) if int(self) != NEVER else 1
        return 0 if self._asked(step, rest == 0) else rest

    def __reduce__(self) -> Any:
        return int, (int(self),)


def _replace_variable(own: object, interval: _Interval) -> None:
    """Sets the loop's variable `checkpointing_steps`, as a debugger would."""
    frame: Any = sys._getframe()
    while frame:
        code = frame.f_code
        if INTERVAL in (*code.co_varnames, *code.co_cellvars):
            _replace_local(frame, own, interval)
        elif type(own) is int and _is_same(frame.f_globals.get(INTERVAL), own):
            frame.f_globals[INTERVAL] = interval
        frame = frame.f_back


def _replace_local(frame: Any, own: object, interval: _Interval) -> None:
    variables = frame.f_locals
    if _is_same(variables.get(INTERVAL, NotImplemented), own):
        variables[INTERVAL] = interval
    # Before Python 3.13 that is only a copy, which would also keep the frame's tensors alive.
    if sys.version_info < (3, 13):
        import ctypes

        ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), ctypes.c_int(0))
        variables.clear()


def _is_same(value: object, own: object) -> bool:
    return type(value) is type(own) and value == own
