"""The hook's thread. It takes none of the script's signals, and no profiler hears it."""

import _signal
import sys

from .collector import call, hold, holders, release
from .native import __builtins__ as __builtins__
from .native import (
    allocate_lock,
    get_ident,
    get_native_id,
    monotonic,
    posix,
    sleep,
    start_new_thread,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable

# Linux never sends this signal, and no scheduler gives it a meaning. Python names it from 3.11 on.
DUMP_SIGNAL = 16
# A fault in this thread must still reach its handler.
OWN_SIGNALS = {DUMP_SIGNAL, _signal.SIGSEGV, _signal.SIGBUS, _signal.SIGFPE, _signal.SIGILL}
BLOCKED = _signal.valid_signals() - OWN_SIGNALS
LIMIT_SECONDS = 1


class Thread:
    """Calls `work` at the time `due`, and then at the time that `work` gives."""

    def __init__(self, work: "Callable[[], float]", due: float) -> None:
        self.id = 0
        self.due = due
        self._work = work
        self._alarm, self._ready = allocate_lock(), allocate_lock()
        self._alarm.acquire()
        self._ready.acquire()
        self._is_stopped = self._has_returned = False
        # A thread inherits the mask, so this leaves no moment at which it could take a signal.
        mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, BLOCKED)
        try:
            hold()
            start_new_thread(self._enter, ())
            self._ready.acquire(timeout=LIMIT_SECONDS)
        except BaseException:
            release()
            raise
        finally:
            _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)

    def stop(self) -> None:
        """Returns once the kernel no longer counts the thread, unless it is stuck."""
        self._is_stopped = True
        self._alarm.release()
        limit = monotonic() + LIMIT_SECONDS
        while monotonic() < limit and (
            not self._has_returned or posix.access(f"/proc/self/task/{self.id}", 0)
        ):
            sleep(0.0001)

    def _enter(self) -> None:
        self.id = get_native_id()
        if sys.version_info < (3, 12):
            return self._run()

        # From Python 3.12 on a profiler hears all threads, except one that is inside a profiler.
        def profile(*_: object) -> None:
            sys.setprofile(None)
            self._run()

        sys.setprofile(profile)
        get_native_id()

    def _run(self) -> None:
        holders.add(get_ident())
        first_wait = call(self._ready.release)
        try:
            while True:
                # Unlike a wait for the socket, this one allocates nothing when it ends.
                hold(first_wait, call(self._alarm.acquire, True, max(0, self.due - monotonic())))
                if self._is_stopped:
                    break
                self.due = self._work()
        except Exception:
            pass
        finally:
            holders.discard(get_ident())
            release()
            self._has_returned = True
