"""The hook's descriptors. A script may close them, and then get their numbers for its own files."""

import sys
from _socket import AF_UNIX, socket

from .collector import without_gil
from .native import __builtins__ as __builtins__
from .native import posix

_was_imported = "fcntl" in sys.modules
from fcntl import F_DUPFD_CLOEXEC, fcntl, ioctl  # noqa: E402

if not _was_imported:
    del sys.modules["fcntl"]

NAME_LENGTH = 107
FIONREAD = 0x541B
# The hook's numbers begin this far below the usual limit, where a script's next file does not land.
USUAL_LIMIT, ROOM = 1024, 32


class Descriptor:
    """Takes over an open descriptor, and moves it out of the script's way."""

    number = -1

    def __init__(self, number: int) -> None:
        try:
            lowest = min(posix.sysconf("SC_OPEN_MAX"), USUAL_LIMIT) - ROOM
            moved = fcntl(number, F_DUPFD_CLOEXEC, lowest)
        finally:
            posix.close(number)
        self.number, self._file = moved, _file_of(moved)

    def is_own(self) -> bool:
        try:
            return self.number >= 0 and _file_of(self.number) == self._file
        except OSError:
            return False

    def close(self) -> None:
        if self.is_own():
            posix.close(self.number)
        self.number = -1

    def __del__(self) -> None:
        try:
            self.close()
        except Exception:
            pass  # The interpreter is ending.


class Socket(Descriptor):
    """A Unix socket that does not block."""

    _socket = None

    def __init__(self, kind: int) -> None:
        super().__init__(socket(AF_UNIX, kind).detach())
        self._socket = socket(AF_UNIX, kind, 0, self.number)
        self._socket.setblocking(False)

    def use(self) -> socket:
        if not self._socket or not self.is_own():
            raise ConnectionError
        return self._socket

    def has_unread(self) -> bool:
        count = bytearray(4)
        without_gil(ioctl, self.number, FIONREAD, count)
        return any(count)

    def close(self) -> None:
        if self._socket:
            self._socket.detach()
        super().close()


def address_of(key: str, suffix: str = "") -> str:
    return "\0" + f"trainagent-job-{key.split('.')[0]}{suffix}".ljust(NAME_LENGTH, ".")


def _file_of(number: int) -> object:
    """Such as `socket:[inode]`."""
    return without_gil(posix.readlink, f"/proc/self/fd/{number}")
