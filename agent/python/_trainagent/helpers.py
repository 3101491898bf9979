"""A helper is a child that multiprocessing starts, such as a data loader's worker.

A node may have a thousand. So one connects to the agent only while it is busy, its rank waits, and
it has one of that rank's few seats. An invitation and a seat are each the name of a bound socket,
which ends with its process.
"""

import sys
from _socket import SOCK_DGRAM

from . import OWNER
from .descriptors import Socket, address_of
from .native import __builtins__ as __builtins__
from .native import posix, variable

SEATS = 8
FORKING = (
    *("/multiprocessing/popen_fork.py", "/multiprocessing/forkserver.py"),
    *("/multiprocess/popen_fork.py", "/multiprocess/forkserver.py"),
)


def is_helper() -> bool:
    frame = sys._getframe()
    while frame.f_back:
        frame = frame.f_back
        if frame.f_code.co_filename.endswith(FORKING) or frame.f_code.co_name == "spawn_main":
            return True
    return False


def invite(key: str) -> "Socket | None":
    return _bind(address_of(key, f"-{posix.getpid()}"))


def find_host(key: str) -> "str | None":
    """The pid of the process that invites this one. A fork server may stand between the two."""
    probe = Socket(SOCK_DGRAM)
    for pid in (str(posix.getppid()), variable(OWNER).partition(" ")[0]):
        if probe.use().connect_ex(address_of(key, f"-{pid}")) == 0:
            return pid
    return None


def take_seat(key: str, host: str) -> "Socket | None":
    return next(filter(None, (_bind(address_of(key, f"-{host}-{n}")) for n in range(SEATS))), None)


def _bind(address: str) -> "Socket | None":
    try:
        bound = Socket(SOCK_DGRAM)
        bound.use().bind(address)
    except OSError:
        return None
    return bound
