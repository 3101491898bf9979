"""Python as it was at its start, so that the hook runs nothing that the script has patched.

A module that the hook's thread runs takes `__builtins__` from here. It imports only modules that
are written in C, since any other could hide a module of the script, or be hidden by one.
"""

import os
import sys

from . import ORIGINAL

TYPE_CHECKING = False
if TYPE_CHECKING:
    import _thread as thread
    import posix as posix
    import time as time
    from typing import Any
else:
    Namespace = type(sys.implementation)
    posix, thread, time = (Namespace(**ORIGINAL[name]) for name in ("posix", "_thread", "time"))

__builtins__ = ORIGINAL["builtins"]  # type: ignore[assignment]
STANDARD_LIBRARY = os.path.dirname(os.__file__) + "/"

allocate_lock, start_new_thread = thread.allocate_lock, thread.start_new_thread
get_ident, get_native_id = thread.get_ident, thread.get_native_id
monotonic, sleep, thread_time = time.monotonic, time.sleep, time.thread_time


def variable(name: str) -> str:
    """os.environ keeps its values in this dictionary, which is also posix.environ."""
    return posix.environ.get(name.encode(), b"").decode("ascii", "replace")


def import_standard(name: str) -> "Any":
    """For a process that is ending. The script's folder may have a tokenize.py of its own."""
    sys.path.insert(0, STANDARD_LIBRARY)
    try:
        return __import__(name)
    finally:
        sys.path.remove(STANDARD_LIBRARY)
