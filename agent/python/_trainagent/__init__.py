"""trainagent's worker hook: it tells the agent who this process is, where it is and how it ended.

It uses the standard library only. Apart from `trainers`, which is off by default, it only reads.
Every Python of the job imports this file, so the rest is loaded only by a process that may be a
worker, or that has an exception to tell.
"""

from __future__ import annotations

import _thread
import atexit
import os
import sys

from .native import get_ident

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import TracebackType

    from .reporter import Reporter

KEY = os.environ.get("TRAINAGENT_SOCKET_KEY", "")
# A process without LOCAL_RANK may be a worker once it imports one of these.
FRAMEWORKS = ("torch.distributed", "jax")

_main_thread_id = get_ident()
_reporter: Reporter | None = None


def install() -> None:
    is_main_interpreter = getattr(_thread, "_is_main_interpreter", lambda: True)()
    if not KEY or sys.implementation.name != "cpython" or not is_main_interpreter:
        return
    _intercept_launch()
    if os.environ.get("TRAINAGENT_WORKER_HOOK") == "false":
        return
    os.register_at_fork(after_in_child=_note_main_thread)
    previous = sys.excepthook

    def excepthook(
        kind: type[BaseException], error: BaseException, traceback: TracebackType | None
    ) -> None:
        try:
            _get_reporter().tell_exception(error)
        except Exception:
            pass
        previous(kind, error, traceback)

    sys.excepthook = excepthook
    # The first handler to be registered is the last to run.
    atexit.register(_at_exit)
    if "LOCAL_RANK" in os.environ or "TRAINAGENT_ALL_STACKS" in os.environ:
        _get_reporter().start()
    else:
        sys.meta_path.insert(0, _ImportWatcher())
    if "true" in map(os.environ.get, ("TRAINAGENT_SAVE_ON_STOP", "TRAINAGENT_AUTO_RESUME")):
        from . import trainers

        trainers.install()


def _intercept_launch() -> None:
    """The variable names the launchers. It is set only where their launches are intercepted."""
    names = os.environ.get("TRAINAGENT_LAUNCHERS", "").split()
    if not names:
        return
    try:
        # sys.argv lacks the name of a module, and sys.orig_argv came with Python 3.10.
        with open("/proc/self/cmdline", "rb") as file:
            argv = [os.fsdecode(word) for word in file.read().split(b"\0")[:-1]]
        if any(os.path.basename(word) in names for word in argv[1:]):
            from .launch import ask_for_line

            ask_for_line(KEY, argv)
    except Exception:
        pass


class _ImportWatcher:
    """An import finder that finds nothing, and starts the reporter when a framework is imported."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name in FRAMEWORKS:
            try:
                _get_reporter().start()
            except Exception:
                pass


def _note_main_thread() -> None:
    global _main_thread_id
    _main_thread_id = get_ident()


def _get_reporter() -> Reporter:
    global _reporter
    if _reporter is None:
        from .reporter import Reporter

        _reporter = Reporter(KEY, _main_thread_id)
    return _reporter


def _at_exit() -> None:
    try:
        if _reporter:
            _reporter.finish()
    except Exception:
        pass
