"""During a stop, pauses the worker where it is surely in no save, until the agent wakes it."""

import _signal

from .native import __builtins__ as __builtins__
from .native import get_ident, monotonic

# The agent's leave lapses, so that a worker is never paused once the agent has moved on.
LEAVE_SECONDS = 5

_leave_until = 0.0
# The latest step from which it has gone on. A save may begin right after it.
passed_step = 0


def allow(is_allowed: bool) -> None:
    global _leave_until
    _leave_until = monotonic() + LEAVE_SECONDS if is_allowed else 0.0


def is_allowed() -> bool:
    return _leave_until > 0 and monotonic() < _leave_until


def now() -> None:
    """A signal to this very thread arrives before its next line."""
    _signal.pthread_kill(get_ident(), _signal.SIGSTOP)
