"""While C code holds the GIL, the agent gets the stack from faulthandler, by a signal."""

import faulthandler
from _signal import SIG_DFL, getsignal

from .descriptors import Descriptor
from .native import __builtins__ as __builtins__
from .native import posix
from .thread import DUMP_SIGNAL


class Dump:
    def __init__(self) -> None:
        self._inode = 0
        self._pipe: list[Descriptor] = []
        if getsignal(DUMP_SIGNAL) == SIG_DFL:
            self._pipe = [Descriptor(each) for each in posix.pipe2(posix.O_NONBLOCK)]
            self._inode = posix.fstat(self._pipe[1].number).st_ino
            faulthandler.register(DUMP_SIGNAL, self._pipe[1].number, all_threads=True)

    def offer(self, thread_id: int) -> "dict[str, int] | None":
        """None once the script has a handler of its own. The agent checks the pipe itself."""
        if not self._pipe or getsignal(DUMP_SIGNAL) != SIG_DFL:
            return None
        return {"threadId": thread_id, "descriptor": self._pipe[1].number, "inode": self._inode}

    def close(self) -> None:
        if self.offer(0):
            faulthandler.unregister(DUMP_SIGNAL)
        while self._pipe:
            self._pipe.pop().close()
