"""Reads a thread's stack, and says where in the user's code it is and what it is doing."""

from __future__ import annotations

import os
import sys
from _operator import attrgetter
from itertools import accumulate, chain, repeat, starmap, takewhile
from sys import _current_frames

from .collector import without_collector
from .native import STANDARD_LIBRARY as STANDARD_LIBRARY
from .native import __builtins__ as __builtins__

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType, TracebackType
    from typing import Any, Iterable, Iterator

    # Function, file and line. A stack has its innermost frame first.
    Frame = tuple[str, str, int]
    Stack = tuple[Frame, ...]

MAX_DEPTH = 400

HOOK = os.path.dirname(__file__) + "/"
# These stand between the script and its libraries, and are left out of every stack.
WATCHERS = (f"{HOOK}ledger/", f"{HOOK}imports.py")
POINT_TO_POINT = ("send", "recv", "isend", "irecv", "batch_isend_irecv", "_batch_isend_irecv")
BLOCKING_CALLS = (
    *POINT_TO_POINT,
    *("all_", "reduce", "broadcast", "gather", "scatter", "barrier", "monitored_barrier"),
    *("init_process_group", "new_group", "new_subgroups", "split_group"),
    # torch_npu replaces these with its own.
    *("_gather", "_all_gather_into", "_reduce_scatter_tensor"),
)
# The innermost frame whose path holds one of these parts names the activity.
ACTIVITIES = {
    "loading": ("/torch/utils/data/",),
    "compiling": (
        *("/_dynamo/convert_frame", "/_inductor/compile_fx", "/_inductor/codecache"),
        *("/_inductor/async_compile", "/cpp_extension", "/triton/compiler/", "/op_builder/"),
    ),
}
# Importing PyTorch also runs code in its autograd folder, so there only these functions count.
BACKWARD = ("backward", "_engine_run_backward")
# A thread that is in one of these, and has no other activity, waits for a thread or a child.
DELEGATING = ("/threading.py", "/concurrent/futures/", "/multiprocessing/", "/multiprocess/")
# Hugging Face's datasets starts its workers with `multiprocess`, a copy of the standard module.
BOOTSTRAPS = ("/multiprocessing/process.py", "/multiprocess/process.py")
# A frame of these is nobody's place.
PLUMBING = ("-packages/torch/", "-packages/multiprocess/")


def codes_of(thread_id: int) -> Iterable[tuple[CodeType, int | None]]:
    """Each frame's code and line, innermost first. Read them all at once, with list()."""
    # The walk is one call into C, so the script can't run meanwhile. If it did, a frame that is
    # held here could be the last owner of its variables, and this thread would finalize them.
    walk = takewhile(bool, accumulate(chain(innermost(thread_id), repeat("f_back")), getattr))
    return guarded(map(attrgetter("f_code", "f_lineno"), walk))


def of_thread(thread_id: int) -> Stack:
    frames: list[Frame] = []
    for code, line in list(codes_of(thread_id))[:MAX_DEPTH]:
        # The frames beyond this one are those of the parent that forked the process.
        if code.co_name == "_bootstrap" and code.co_filename.endswith(BOOTSTRAPS):
            break
        if not code.co_filename.startswith(WATCHERS):
            frames.append((code.co_name, code.co_filename, line or 0))
    return tuple(frames)


def innermost(thread_id: int) -> Iterator[Any]:
    """One step for `guarded`, which gives the thread's current frame."""
    return map(dict.get, starmap(_current_frames, [()]), [thread_id])


def guarded(steps: Iterator[Any]) -> Iterator[Any]:
    # On Python 3.11 a collection inside _current_frames() deadlocks (CPython gh-106883).
    return without_collector(steps) if sys.version_info[:2] == (3, 11) else steps


def is_exiting() -> bool:
    """True once the script has returned, and Python joins its threads or runs its exit handlers."""
    threading = sys.modules.get("threading")
    # Python 3.8 has only the second mark.
    has_stopped = getattr(getattr(threading, "_main_thread", None), "_is_stopped", False)
    return getattr(threading, "_SHUTTING_DOWN", has_stopped) is True


def of_traceback(traceback: TracebackType | None) -> Stack:
    frames = []
    while traceback:
        code = traceback.tb_frame.f_code
        if not code.co_filename.startswith(WATCHERS):
            frames.append((code.co_name, code.co_filename, traceback.tb_lineno or 0))
        traceback = traceback.tb_next
    return tuple(reversed(frames))[:MAX_DEPTH]


def file_of(error: BaseException) -> str:
    """A line that names the file in which torch.save or torch.load failed. Their errors don't."""
    traceback = error.__traceback__
    while traceback:
        frame = traceback.tb_frame
        code = frame.f_code
        if code.co_name in ("save", "load") and code.co_filename.endswith("torch/serialization.py"):
            try:
                file = frame.f_locals["f"]
                name = file if isinstance(file, (str, os.PathLike)) else file.name
                return f"The file is {os.path.abspath(name)}\n"
            except Exception:
                return ""
        traceback = traceback.tb_next
    return ""


class Position:
    """What a stack means."""

    def __init__(self, stack: Stack) -> None:
        self.stack = stack
        self.place = _place(stack)
        self.activity = _activity(stack)
        calls = [
            name
            for name, file, _ in stack
            if file.endswith("/distributed_c10d.py") and name.startswith(BLOCKING_CALLS)
        ]
        # The outermost call is the one that the script made.
        self.call = calls[-1] if calls else None
        self.is_point_to_point = (self.call or "").startswith(POINT_TO_POINT) or any(
            "/distributed/pipelining/" in file for _, file, _ in stack
        )


def _place(stack: Stack) -> Frame | None:
    """The innermost frame of the user's code, or else of any package but PyTorch."""
    packages = []
    for frame in stack:
        file = frame[1]
        if "-packages/" in file:
            if not any(part in file for part in PLUMBING):
                packages.append(frame)
        elif not file.startswith(("<", STANDARD_LIBRARY, HOOK)) and "/torchinductor_" not in file:
            # A console script, such as bin/axolotl, only calls its package.
            if file.endswith(".py") or not packages:
                return frame
    return packages[0] if packages else None


def _activity(stack: Stack) -> str | None:
    for name, file, _ in stack:
        if name in BACKWARD and "/torch/autograd/" in file:
            return "backward"
        for activity, parts in ACTIVITIES.items():
            if any(part in file for part in parts):
                return activity
    caller = next((file for _, file, _ in stack if not file.endswith("/selectors.py")), "")
    return "delegating" if any(part in caller for part in DELEGATING) else None
