"""What a line does, by its bytecode. A stack does not show the native function that it is in."""

from __future__ import annotations

import sys

from . import stack
from .native import STANDARD_LIBRARY
from .native import __builtins__ as __builtins__

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType
    from typing import Iterator

    # Offset, operation and argument.
    Instruction = tuple[int, str, int]

# Native functions that keep a thread for a reason of the host's.
HOST_CALLS = {
    *("sleep", "select", "poll", "acquire", "system", "waitpid", "flock", "lockf"),
    *("open", "read", "readinto", "readline", "readlines", "write", "flush", "close", "fsync"),
    *("recv", "recv_into", "sendall", "connect", "stat", "listdir", "scandir"),
    *("load", "loads", "dump", "dumps", "write_record", "serialize_file", "collect"),
    *("imread", "decode", "encode", "encode_batch"),
}
# A line with one of these needs a result, whatever else it does.
DEVICE_CALLS = {"item", "cpu", "tolist", "numpy", "synchronize", "float"}
# A loop of these computes nothing, however much of a core it takes.
POLLS = {"stat", "access", "is_completed", "query"}
WORK = ("CALL", "STORE", "BINARY", "INPLACE", "FOR_ITER")
# From these versions on, the lowest bit of the operation's argument is a flag.
NAME_LOADS = {"LOAD_GLOBAL": (3, 11), "LOAD_ATTR": (3, 12), "LOAD_METHOD": (4,), "LOAD_NAME": (4,)}
MAX_LINES = 256


class Line:
    def __init__(self, code: CodeType, number: int) -> None:
        instructions = list(_instructions(code))
        spans = [range(start, end) for start, end, line in _spans(code) if line == number]
        own = [each for each in instructions if any(each[0] in span for span in spans)]
        names = {
            code.co_names[argument >> (sys.version_info >= NAME_LOADS[operation])]
            for _, operation, argument in own
            if operation in NAME_LOADS
        }
        file = code.co_filename
        is_standard = file.startswith((STANDARD_LIBRARY, "<frozen ")) and "-packages/" not in file
        # Any other line may wait for a device, since most operations on a tensor can.
        is_host_call = bool(names & HOST_CALLS) and not names & DEVICE_CALLS
        self.stays_on_host = is_standard or is_host_call
        # An empty loop polls too, as in `while not self.is_ready: pass`.
        self.only_polls = bool(names & POLLS) or any(
            not any(name.startswith(WORK) for offset, name, _ in instructions if offset in loop)
            for loop in _loops(instructions, len(code.co_code))
            if any(offset in loop for offset, _, _ in own)
        )


class Lines:
    def __init__(self, thread_id: int) -> None:
        self._thread_id = thread_id
        self._known: dict[stack.Frame, Line] = {}

    def innermost(self, frames: stack.Stack) -> Line | None:
        """None if the thread has gone on since `frames` was read, or the code can't be decoded."""
        try:
            name, file, number = frame = frames[0]
            if frame not in self._known:
                code = next(
                    code
                    for code, _ in list(stack.codes_of(self._thread_id))
                    if (code.co_name, code.co_filename) == (name, file)
                )
                if len(self._known) >= MAX_LINES:
                    self._known.clear()
                self._known[frame] = Line(code, number)
            return self._known[frame]
        except Exception:
            return None


def _instructions(code: CodeType) -> Iterator[Instruction]:
    """`dis` does the same, but with builtins that the script may have patched."""
    names, data, high = sys.modules["opcode"].opname, code.co_code, 0
    for offset in range(0, len(data), 2):
        name, argument = names[data[offset]], high | data[offset + 1]
        high = argument << 8 if name == "EXTENDED_ARG" else 0
        if name != "CACHE":
            yield offset, name, argument


def _spans(code: CodeType) -> Iterator[tuple[int, int, int | None]]:
    """Each stretch of bytecode's start, end and line."""
    if sys.version_info >= (3, 10):
        yield from code.co_lines()
    else:
        start, line, table = 0, code.co_firstlineno, code.co_lnotab
        for length, step in zip(table[::2], table[1::2]):
            yield start, start + length, line
            start, line = start + length, line + (step if step < 128 else step - 256)
        yield start, len(code.co_code), line


def _loops(instructions: list[Instruction], length: int) -> Iterator[range]:
    """The offsets that each backward jump repeats."""
    unit = 2 if sys.version_info >= (3, 10) else 1
    ends = [offset for offset, _, _ in instructions[1:]] + [length]
    for (_, name, argument), end in zip(instructions, ends):
        if "BACKWARD" in name and "NO_INTERRUPT" not in name:
            yield range(end - unit * argument, end)
        elif sys.version_info < (3, 11) and name.startswith(("JUMP_ABSOLUTE", "POP_JUMP")):
            yield range(unit * argument, end)
