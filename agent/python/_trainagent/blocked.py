"""Finds the file that the main thread is blocked on, such as a lock or one on a volume that hangs.

No file system is asked but /proc.
"""

from __future__ import annotations

from _operator import attrgetter, itemgetter
from itertools import compress

from . import stack
from .collector import without_gil
from .descriptors import Descriptor
from .native import __builtins__ as __builtins__
from .native import posix

MAX_PATH_LENGTH = 300
# These locks sleep between their tries, so only a variable of their innermost frame has the path.
POLLED_LOCKS = {
    "/torch/utils/file_baton.py": (itemgetter("self"), attrgetter("lock_file_path")),
    "/filelock/_api.py": (itemgetter("lock_filename"),),
}
# Each system call's number on x86-64 and on ARM64. These take a descriptor first.
ON_DESCRIPTOR = {
    **{"read": (0, 63), "write": (1, 64), "pread": (17, 67), "pwrite": (18, 68)},
    **{"fcntl": (72, 25), "flock": (73, 32), "fsync": (74, 82), "getdents": (217, 61)},
}
# These take a path second.
ON_PATH = {"openat": (257, 56), "fstatat": (262, 79), "statx": (332, 291)}
MACHINES = ("x86_64", "aarch64")


def find_file(thread_id: int, frames: stack.Stack) -> str | None:
    try:
        path = _of_polled_lock(thread_id, frames[0][1]) or _of_system_call()
    except Exception:
        return None  # The thread has gone on, or this kernel does not tell.
    return path[-MAX_PATH_LENGTH:] if path else None


def _of_polled_lock(thread_id: int, file: str) -> str | None:
    readers = next((each for name, each in POLLED_LOCKS.items() if file.endswith(name)), None)
    if not readers:
        return None
    # As in stack.codes_of, all steps are one call into C, and so no frame is held.
    files = map(attrgetter("f_code.co_filename"), stack.innermost(thread_id))
    values = map(
        attrgetter("f_locals"), compress(stack.innermost(thread_id), map(file.__eq__, files))
    )
    for reader in readers:
        values = map(reader, values)
    (path,) = list(stack.guarded(values))
    return path if type(path) is str else None


def _of_system_call() -> str | None:
    call, first, second, *_ = _read(f"/proc/self/task/{posix.getpid()}/syscall", 0).split()
    column = MACHINES.index(posix.uname().machine)
    if any(int(call) == numbers[column] for numbers in ON_DESCRIPTOR.values()):
        path: str = without_gil(posix.readlink, f"/proc/self/fd/{int(first, 16)}")
        # A pipe or a socket has no path. At its end, the main thread itself makes this call.
        return path if path.startswith("/") and not path.startswith("/proc/") else None
    if any(int(call) == numbers[column] for numbers in ON_PATH.values()):
        return _read("/proc/self/mem", int(second, 16)).split(b"\0")[0].decode(errors="replace")
    return None


def _read(path: str, offset: int) -> bytes:
    file = Descriptor(without_gil(posix.open, path, posix.O_RDONLY))
    return bytes(without_gil(posix.pread, file.number, 4096, offset))
