"""Samples the worker and answers the agent, from the hook's thread.

hook  -> worker-hello    who this process is, and again whenever that changes
agent -> worker-report   once a second, if it takes this process for a rank
agent -> worker-pause    during a stop, to let it pause itself at a step
agent -> worker-lingers  after an uncaught exception, to learn whether it still serves
hook  -> worker-end      at an uncaught exception and at exit, on a connection of its own
"""

import sys

from . import FRAMEWORKS, collector, ending, helpers, imports, pause, stack
from .collectives import has_default_group
from .connection import Connection
from .dump import Dump
from .ledger.background import note_last_step
from .ledger.saves import settle
from .native import __builtins__ as __builtins__
from .native import allocate_lock, get_ident, get_native_id, monotonic, posix, thread_time, variable
from .sampler import Sampler
from .thread import Thread

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .descriptors import Socket

SAMPLE_SECONDS = 0.05
# Samples come less often where they would take more than this share of a core.
MAX_CPU_SHARE = 0.006
GOLDEN_RATIO = 0.6180339887
# A process is sampled only while the agent has asked it this recently.
INTEREST_SECONDS = 5
HEARD_SECONDS = 1
CHECKPOINT_SETTINGS = ("SAVE_ON_STOP", "SAVE_EVERY", "AUTO_RESUME")
IDLE_SECONDS = 1
RECONNECT_SECONDS = 5
# A request waits at most this long for the thread to look, and during a stop far less.
ANSWER_SECONDS, STOP_ANSWER_SECONDS = 0.075, 0.005
# A rank that has waited this long for its helpers invites them to report.
INVITE_SECONDS = 1


class Reporter:
    def __init__(self, key: str) -> None:
        self._key = key
        # A fork of a rank, such as a data loader, has its groups and variables but is not the rank.
        # It must not touch them: it may have been copied while another thread held their lock.
        self._is_fork_of_rank = False
        is_main = get_native_id() == posix.getpid()
        self._reset(get_ident() if is_main else sys.modules["threading"].main_thread().ident)
        posix.register_at_fork(
            before=self._stop_thread,
            after_in_parent=self._start_thread,
            after_in_child=self._after_fork,
        )

    def _reset(self, main_thread_id: int) -> None:
        self._main_thread_id = main_thread_id
        self._sampler = Sampler(main_thread_id, reads_collectives=not self._is_fork_of_rank)
        self._lock = allocate_lock()
        self._thread: Thread | None = None
        self._connection: Connection | None = None
        self._dump: Dump | None = None
        self._seat: Socket | None = None
        self._invitation: Socket | None = None
        self._told: dict[str, Any] | None = None
        self._is_started = self._is_helper = self._has_raised = False
        self._answer_seconds = ANSWER_SECONDS
        self._phase = self._cpu_time = self._due = 0.0
        self._asked_at = self._sample_at = monotonic()

    def start(self) -> None:
        # Without the GIL, another thread's frames can't be read safely.
        if self._is_started or not getattr(sys, "_is_gil_enabled", lambda: True)():
            return
        self._is_started = True
        self._is_helper = helpers.is_helper()
        # Most processes that are no workers have ended or run another program by then.
        is_worker = variable("LOCAL_RANK") and not self._is_helper
        self._due = monotonic() + (0 if is_worker else IDLE_SECONDS)
        try:
            self._dump = None if self._is_helper else Dump()
        finally:
            self._start_thread()

    def watch_libraries(self) -> None:
        from .ledger import libraries

        libraries.install()
        asked = [variable(f"TRAINAGENT_{each}") for each in CHECKPOINT_SETTINGS]
        if any(each not in ("", "false") for each in asked):
            from . import trainers

            trainers.install()

    find_spec = staticmethod(imports.find_spec)

    def tell_exception(self) -> None:
        settle()
        if self._lock.acquire(timeout=IDLE_SECONDS):
            try:
                self._tell_exception()
            finally:
                self._lock.release()
        # The agent will ask why the process has not ended.
        if self._has_raised:
            self.start()

    def finish(self) -> None:
        """Stops the thread, which must not be inside PyTorch when the interpreter ends."""
        was_started, self._is_started = self._is_started, False
        self._stop_thread()
        settle()
        if was_started and self._lock.acquire(timeout=IDLE_SECONDS):
            self._tell_exception()
            self._tell_end(None)

    def _tell_exception(self) -> None:
        error = None if self._has_raised else ending.uncaught()
        if error is not None:
            self._has_raised = True
            note_last_step()
            self._tell_end(error)

    def _tell_end(self, error: "BaseException | None") -> None:
        self._sampler.look(monotonic())
        frames = stack.of_traceback(None if error is None else error.__traceback__)
        self._sampler.position = stack.Position(frames)
        end = {
            "identity": self._identity(),
            "report": self._sampler.report(monotonic()),
            "traceback": None if error is None else ending.describe(error),
        }
        with Connection(self._key) as connection:
            connection.tell("worker-end", end)
            if error is not None:
                # The agent must have read the exception before it sees this process end.
                connection.requests(HEARD_SECONDS)

    def _work(self) -> float:
        """One turn of the thread. Gives the time of the next."""
        with self._lock:
            try:
                if self._is_helper and not self._helper_may_connect():
                    self._hang_up()
                    return monotonic() + IDLE_SECONDS
                self._connection = self._connection or Connection(self._key)
                self._serve(self._connection)
            except Exception:
                self._hang_up()
                return monotonic() + RECONNECT_SECONDS
        now = monotonic()
        is_wanted = now < self._asked_at + INTEREST_SECONDS
        return min(self._sample_at, now + (self._answer_seconds if is_wanted else IDLE_SECONDS))

    def _serve(self, connection: Connection) -> None:
        now = monotonic()
        requests = connection.requests(0) if connection.has_unread(now) else []
        if requests:
            self._asked_at = now
        if now >= self._sample_at:
            self._sample(now)
        elif requests:
            self._sampler.look(now)
        else:
            return
        identity = self._identity()
        if identity != self._told:
            self._told, self._asked_at = identity, now
            connection.tell("worker-hello", identity)
        for request in {each["method"]: each for each in requests}.values():
            self._answer(connection, request, now)
        self._tell_exception()

    def _sample(self, now: float) -> None:
        sampler = self._sampler
        sampler.sample(now)
        # Uneven gaps keep the samples from falling in step with the training loop.
        self._phase = (self._phase + GOLDEN_RATIO) % 1
        cost, self._cpu_time = thread_time() - self._cpu_time, thread_time()
        gap = max(SAMPLE_SECONDS, cost / MAX_CPU_SHARE) * (0.5 + self._phase)
        is_wanted = now < self._asked_at + INTEREST_SECONDS
        self._sample_at = now + (min(gap, IDLE_SECONDS) if is_wanted else IDLE_SECONDS)
        may_await_helper = sampler.position.activity in ("loading", "delegating")
        if may_await_helper and sampler.still_for(now) >= INVITE_SECONDS:
            self._invitation = self._invitation or helpers.invite(self._key)
        else:
            self._invitation = None

    def _answer(self, connection: Connection, request: "dict[str, Any]", now: float) -> None:
        if request["method"] == "worker-lingers":
            lingers = self._has_raised and not ending.is_serving(self._main_thread_id)
            return connection.respond(request["id"], lingers)
        if request["method"] != "worker-pause":
            return connection.respond(request["id"], self._sampler.report(now))
        self._answer_seconds = STOP_ANSWER_SECONDS
        pause.allow(request["params"])
        connection.respond(request["id"], pause.passed_step)

    def _helper_may_connect(self) -> bool:
        self._sampler.look(monotonic())
        position = self._sampler.position
        # multiprocessing starts ranks too.
        is_spawned = any("/torch/multiprocessing/spawn" in file for _, file, _ in position.stack)
        is_distributed = position.call or self._sampler.collectives.rank is not None
        if not self._is_fork_of_rank and (is_spawned or is_distributed):
            self._is_helper, self._seat, self._dump = False, None, Dump()
            return True
        host = position.place and helpers.find_host(self._key)
        self._seat = (self._seat or helpers.take_seat(self._key, host)) if host else None
        return self._seat is not None

    def _hang_up(self) -> None:
        """A descriptor closes with its last reference."""
        self._connection = self._told = self._seat = self._invitation = None

    def _identity(self) -> "dict[str, Any]":
        collectives = self._sampler.collectives
        has_group = collectives.rank is not None
        rank = collectives.rank if has_group else _rank_from_environment()
        is_copy = self._is_fork_of_rank or (self._is_helper and not has_group)
        return {
            "pid": posix.getpid(),
            "rank": None if is_copy else rank,
            "localRank": _number("LOCAL_RANK"),
            "worldSize": collectives.world_size if has_group else _number("WORLD_SIZE"),
            "hasGroup": has_group,
            "dump": self._dump and self._thread and self._dump.offer(self._thread.id),
        }

    def _start_thread(self) -> None:
        try:
            if self._is_started and not self._thread:
                self._thread = Thread(self._work, self._due)
        except Exception:
            pass  # The process may have no more threads, or is ending.

    def _stop_thread(self) -> None:
        """It is gone during a fork, so that Python warns of threads only if the script has any."""
        thread, self._thread = self._thread, None
        if thread:
            thread.stop()
            self._due = thread.due

    def _after_fork(self) -> None:
        try:
            collector.holders.clear()
            collector.release()
            for each in (self._connection, self._dump, self._seat, self._invitation):
                if each:
                    each.close()
            self._is_fork_of_rank = has_default_group()
            self._reset(get_ident())
            # Any other fork stays single-threaded, as unshare() and its like require.
            is_helper = sys._getframe(1).f_code.co_filename.endswith(helpers.FORKING)
            if is_helper and any(name in sys.modules for name in FRAMEWORKS):
                self.start()
        except Exception:
            pass


def _number(name: str) -> "int | None":
    value = variable(name)
    return int(value) if value.isdecimal() and len(value) < 10 else None


def _rank_from_environment() -> "int | None":
    rank, local_rank = _number("RANK"), _number("LOCAL_RANK")
    if local_rank is None:
        return None
    if variable("LOCAL_WORLD_SIZE") or variable("LOCAL_SIZE"):
        return rank
    # Lightning sets no RANK, so the one that its workers inherit is the node's.
    per_node = (_number("WORLD_SIZE") or 1) // (_number("NNODES") or 1)
    return (_number("NODE_RANK") or 0) * per_node + local_rank
