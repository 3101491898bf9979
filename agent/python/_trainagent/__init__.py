"""trainagent's worker hook: it tells the agent who this process is, where it is and how it ended.

Every Python of the job runs this file, and may have to compile it. So it is short, and loads the
rest only in a process that trains, or that has an exception to tell.
"""

import _signal
import atexit
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

KEY = os.environ.get("TRAINAGENT_SOCKET_KEY", "")
# A worker puts its pid and its place here, so that its children don't take themselves for workers.
OWNER = "TRAINAGENT_WORKER"
PLACE = ("RANK", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "TORCHELASTIC_RUN_ID")
FRAMEWORKS = ("torch.distributed", "jax")
LIBRARIES = ("torch", "transformers", "lightning", "pytorch_lightning", "safetensors", "accelerate")
# These modules as they are before the script, or gevent, can patch them.
ORIGINAL = {n: vars(__import__(n)).copy() for n in ("builtins", "posix", "time", "_thread")}

_reporter: "Any" = None


def install() -> None:
    if not KEY or sys.implementation.name != "cpython" or not _is_main_interpreter():
        return
    get = os.environ.get
    _intercept_launch(get("TRAINAGENT_LAUNCHERS", "").split())
    if get("TRAINAGENT_WORKER_HOOK") == "false":
        return
    pid = str(os.getpid())
    place = ",".join([get(name, "") for name in PLACE])
    owner, _, owners_place = get(OWNER, "").partition(" ")
    is_child = owners_place == place and owner != pid
    previous = sys.excepthook

    def excepthook(kind: "Any", error: "Any", traceback: "Any", /) -> None:
        if _reporter or not is_child:
            _call("tell_exception")
        previous(kind, error, traceback)

    # Libraries compare the two, to learn whether the script has a hook of its own.
    if previous is sys.__excepthook__:
        sys.excepthook = sys.__excepthook__ = excepthook
    # The first handler to be registered is the last to run.
    atexit.register(lambda: _call("finish") if _reporter else None)
    sys.meta_path.insert(0, _ImportWatcher())
    if not is_child and (get("LOCAL_RANK") or get("TRAINAGENT_ALL_STACKS")):
        os.environ[OWNER] = f"{pid} {place}"
        _call("start")


def _is_main_interpreter() -> bool:
    """Any other is refused before the handler is looked at. Nothing is changed."""
    try:
        _signal.signal(_signal.SIGKILL, None)
    except Exception as error:
        return isinstance(error, TypeError)
    return False


def _intercept_launch(names: "list[str]") -> None:
    """There are names of launchers only where their launches are intercepted."""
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
    """An import finder that finds nothing of its own, and wakes the hook for a framework."""

    is_watching = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> "Any":
        if name in FRAMEWORKS:
            _call("start")
        if name in LIBRARIES and not self.is_watching:
            self.is_watching = True
            _call("watch_libraries")
        return _reporter.find_spec(name) if _reporter else None


def _call(method: str) -> None:
    global _reporter
    try:
        if not _reporter:
            from .reporter import Reporter

            _reporter = Reporter(KEY)
        getattr(_reporter, method)()
    except Exception:
        pass
