"""A process's uncaught exception, and whether the process still serves after it."""

import sys

from . import stack
from .native import __builtins__ as __builtins__
from .native import import_standard

MAX_TRACEBACK_LENGTH = 16_000
# A thread with one of these in its stack serves requests, or waits for a child that may.
SERVING_FUNCTIONS = ("serve", "accept", "run_forever", "wait_for_termination")
SERVING_FILES = ("/socket.py", "/socketserver.py", "/zmq/", "/popen_fork.py", "/subprocess.py")


def uncaught() -> "BaseException | None":
    """Python keeps it in last_value, also where the script has its own excepthook."""
    error = getattr(sys, "last_value", None)
    if not isinstance(error, BaseException) or sys.flags.inspect or hasattr(sys, "ps1"):
        return None
    # A debugger and a test runner set it too, but their exceptions stopped short of the top.
    traceback = error.__traceback__
    return error if traceback and not traceback.tb_frame.f_back else None


def describe(error: BaseException) -> str:
    lines = import_standard("traceback").format_exception(type(error), error, error.__traceback__)
    # Before Python 3.11 the ledger can't take its frames out of a traceback.
    own = tuple(f'  File "{each}' for each in stack.WATCHERS)
    text = "".join([each for each in lines if not each.startswith(own)]) + stack.file_of(error)
    half = MAX_TRACEBACK_LENGTH // 2
    return text if len(text) <= 2 * half else f"{text[:half]}\n  ...\n{text[-half:]}"


def is_serving(main_thread_id: int) -> bool:
    """Only the threads that Python waits for count."""
    threads = dict(getattr(sys.modules.get("threading"), "_active", {}))
    awaited = {main_thread_id, *[each for each in threads if not threads[each]._daemonic]}
    return any(
        name.lstrip("_").startswith(SERVING_FUNCTIONS)
        or any(part in file for part in SERVING_FILES)
        for each in awaited
        for name, file, _ in stack.of_thread(each)
    )
