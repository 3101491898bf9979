"""The hook's thread, which samples the worker and answers the agent.

hook  -> worker-hello   who this process is, and again whenever that changes
agent -> worker-report  once a second, if it takes this process for a rank
agent -> worker-save    during a stop, to learn whether a save is in progress
hook  -> worker-end     at an uncaught exception and at exit, on a connection of its own
"""

from __future__ import annotations

import _signal
import faulthandler
import os
import sys
import warnings
from contextlib import closing, suppress
from time import monotonic, thread_time

from . import stack
from .collectives import has_default_group
from .connection import Connection
from .native import allocate_lock, get_ident, get_native_id, sleep, start_new_thread
from .sampler import Sampler

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

SAMPLE_SECONDS = 0.05
# Samples come less often where they would take more than this share of a core.
MAX_CPU_SHARE = 0.006
GOLDEN_RATIO = 0.6180339887
# A process is sampled only while the agent has asked it this recently.
INTEREST_SECONDS = 5
IDLE_SECONDS = 1
RECONNECT_SECONDS = 5
MAX_TRACEBACK_LENGTH = 16_000


class Reporter:
    def __init__(self, key: str, main_thread_id: int) -> None:
        self._key = key
        self._is_started = False
        # A fork of a rank, such as a data loader, has its groups and variables but is not the rank.
        # It must not touch them: it may have been copied while another thread held their lock.
        self._is_fork_of_rank = False
        self._reset(main_thread_id)

    def _reset(self, main_thread_id: int) -> None:
        self._sampler = Sampler(main_thread_id, reads_collectives=not self._is_fork_of_rank)
        self._lock = allocate_lock()
        self._connection: Connection | None = None
        self._thread_id = 0
        self._dump_pipe: dict[str, int] | None = None
        self._has_raised = self._is_finished = False

    def start(self) -> None:
        # Without the GIL, another thread's frames can't be read safely.
        if self._is_started or not getattr(sys, "_is_gil_enabled", lambda: True)():
            return
        self._is_started = True
        os.register_at_fork(before=self._before_fork, after_in_child=self._after_fork)
        self._start_thread(0 if "LOCAL_RANK" in os.environ else IDLE_SECONDS)

    def tell_exception(self, error: BaseException) -> None:
        traceback = error.__traceback__
        # Python sets last_value only for an exception that reached the top. So do a debugger and a
        # test runner, but their exceptions stopped short of the outermost frame.
        is_outermost = traceback is not None and traceback.tb_frame.f_back is None
        is_uncaught = is_outermost and getattr(sys, "last_value", None) is error
        is_interactive = sys.flags.inspect or hasattr(sys, "ps1")
        if is_uncaught and not is_interactive and not self._has_raised:
            self._has_raised = True
            self._tell_end(error)

    def finish(self) -> None:
        """Stops the thread, which must not be inside PyTorch when the interpreter ends."""
        self._is_finished = True
        if self._is_started:
            self._tell_last_exception()
            self._tell_end(None)

    def _tell_last_exception(self) -> None:
        """Python keeps an uncaught exception here, also where the script has its own excepthook."""
        error = getattr(sys, "last_value", None)
        if isinstance(error, BaseException):
            self.tell_exception(error)

    def _tell_end(self, error: BaseException | None) -> None:
        if not self._lock.acquire(timeout=IDLE_SECONDS):
            return
        try:
            self._sampler.look(monotonic())
            frames = stack.of_traceback(None if error is None else error.__traceback__)
            self._sampler.position = stack.Position(frames)
            end = {"identity": self._identity(), "report": self._sampler.report(monotonic())}
        finally:
            self._lock.release()
        traceback = None if error is None else _format(error)
        last_write = self._sampler.saves.last_write()
        with closing(Connection(self._key)) as connection:
            connection.tell("worker-end", {**end, "traceback": traceback, "lastWrite": last_write})

    def _run(self, delay: float) -> None:
        self._thread_id = get_native_id()
        while not self._is_finished:
            try:
                # Signals must go to the script's own threads, as they would without this one.
                _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals() - _OWN_SIGNALS)
                # Most other processes have ended or run another program by then.
                sleep(delay)
                self._connection = Connection(self._key)
                with closing(self._connection):
                    self._serve(self._connection)
            except Exception:
                delay = RECONNECT_SECONDS

    def _serve(self, connection: Connection) -> None:
        told = None
        phase = 0.0
        asked_at = sample_at = monotonic()
        cpu_time = thread_time()
        requests: list[dict[str, Any]] = []
        while True:
            with self._lock:
                if self._is_finished:
                    return
                now = monotonic()
                if requests:
                    asked_at = now
                if now < sample_at:
                    self._sampler.look(now)
                else:
                    self._sampler.sample(now)
                    # Uneven gaps keep the samples from falling in step with the training loop.
                    phase = (phase + GOLDEN_RATIO) % 1
                    cost, cpu_time = thread_time() - cpu_time, thread_time()
                    gap = max(SAMPLE_SECONDS, cost / MAX_CPU_SHARE) * (0.5 + phase)
                    is_wanted = now < asked_at + INTEREST_SECONDS
                    sample_at = now + (min(gap, IDLE_SECONDS) if is_wanted else IDLE_SECONDS)
                identity = self._identity()
                if identity != told:
                    told = identity
                    connection.tell("worker-hello", identity)
                for request in {each["method"]: each for each in requests}.values():
                    self._answer(connection, request, now)
            self._tell_last_exception()
            requests = connection.requests(max(0, sample_at - monotonic()))

    def _answer(self, connection: Connection, request: dict[str, Any], now: float) -> None:
        if request["method"] != "worker-save":
            return connection.respond(request["id"], self._sampler.report(now))
        saves = self._sampler.saves
        connection.respond(request["id"], saves.answer(request["params"]))
        if request["params"]["pausesNow"]:
            saves.pause_unless_written()

    def _identity(self) -> dict[str, Any]:
        collectives = self._sampler.collectives
        has_group = collectives.rank is not None
        rank = collectives.rank if has_group else _rank_from_environment()
        return {
            "pid": os.getpid(),
            "rank": None if self._is_fork_of_rank else rank,
            "localRank": _number("LOCAL_RANK"),
            "worldSize": collectives.world_size if has_group else _number("WORLD_SIZE"),
            "hasGroup": has_group,
            "dump": {"threadId": self._thread_id, **self._dump_pipe} if self._dump_pipe else None,
        }

    def _start_thread(self, delay: float) -> None:
        # While C code holds the GIL, the agent gets the stack by SIGURG, which kills no process.
        read_end, write_end = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        faulthandler.register(_signal.SIGURG, write_end, all_threads=True, chain=True)
        self._dump_pipe = {"descriptor": read_end, "inode": os.fstat(read_end).st_ino}
        start_new_thread(self._run, (delay,))

    def _before_fork(self) -> None:
        """Python warns of a fork beside other threads. This thread alone must not cause that."""
        with suppress(Exception):
            if sys.version_info >= (3, 12) and len(os.listdir("/proc/self/task")) == 2:
                warnings.filterwarnings("ignore", r"This process .* is multi-threaded")

    def _after_fork(self) -> None:
        with suppress(Exception):
            self._is_fork_of_rank = has_default_group()
            if self._connection:
                self._connection.close()
            self._reset(get_ident())
            # Any other fork of a rank stays single-threaded, as unshare() and its like require.
            if not self._is_fork_of_rank or _is_forked_by_multiprocessing():
                self._start_thread(IDLE_SECONDS)


# A fault in this thread must still reach its handler.
_OWN_SIGNALS = {_signal.SIGURG, _signal.SIGSEGV, _signal.SIGBUS, _signal.SIGFPE, _signal.SIGILL}


def _is_forked_by_multiprocessing() -> bool:
    return any("/multiprocessing/" in file for _, file, _ in stack.of_thread(get_ident()))


def _number(name: str) -> int | None:
    value = os.environ.get(name, "")
    return int(value) if value.isdecimal() and len(value) < 10 else None


def _rank_from_environment() -> int | None:
    rank, local_rank = _number("RANK"), _number("LOCAL_RANK")
    if local_rank is None:
        return None
    if "LOCAL_WORLD_SIZE" in os.environ or "LOCAL_SIZE" in os.environ:
        return rank
    # Lightning sets no RANK, so the one that its workers inherit is the node's.
    per_node = (_number("WORLD_SIZE") or 1) // (_number("NNODES") or 1)
    return (_number("NODE_RANK") or 0) * per_node + local_rank


def _format(error: BaseException) -> str:
    import traceback

    text = "".join(traceback.format_exception(type(error), error, error.__traceback__))
    text += stack.file_of(error)
    half = MAX_TRACEBACK_LENGTH // 2
    return text if len(text) <= 2 * half else f"{text[:half]}\n  ...\n{text[-half:]}"
