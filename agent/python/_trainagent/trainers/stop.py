"""Brings all ranks to the same save point when the job is stopped.

A save point is a place in the training at which a checkpoint is valid. After a stop has begun, a
rank waits at each one, unless another rank is already further on. The agent asks all ranks for
their position until they all wait at one point. A thread answers it, since the main thread may be
inside a collective that waits for a rank that waits here.
"""

from __future__ import annotations

import os
import signal
import threading
from contextlib import contextmanager
from types import FrameType
from typing import Any, Iterator, NoReturn

from .. import KEY
from ..connection import Connection
from ..ledger.saves import in_progress
from ..native import sleep, start_new_thread
from .agent import SAVES_ON_STOP, say, tell

SIGNALS = (signal.SIGTERM, signal.SIGINT)
POLL_SECONDS = 0.01
IDLE_SECONDS = 1
# A step's save points in their order. Those within an evaluation count up from 1.
POINTS_PER_STEP = 2**20
END_OF_EVALUATION, END_OF_STEP, END_OF_EPOCH = range(POINTS_PER_STEP - 3, POINTS_PER_STEP)


class Stop:
    """One run of a Trainer or of a loop."""

    def __init__(self) -> None:
        self._previous: dict[int, Any] = {}
        # Twice the number of the latest save point, and one more once the rank has gone on.
        self._position = 1
        self._furthest = 0
        self._signal: int | None = None
        self._is_stopping = self._is_agreed = False
        # While this is true, signals do what they would do without the hook.
        self._is_released = True

    @contextmanager
    def watching(self, world_size: int, previous: dict[int, Any] | None = None) -> Iterator[None]:
        """Takes over the stop signals. `previous` has the script's handlers, if they are hidden."""
        is_main_thread = threading.current_thread() is threading.main_thread()
        connection = _join(world_size) if SAVES_ON_STOP and is_main_thread else None
        if not connection:
            yield
            return
        replaced: dict[int, Any] = {each: signal.getsignal(each) for each in SIGNALS}
        self._previous = {**replaced, **(previous or {})}
        self._is_released = False
        for each in SIGNALS:
            signal.signal(each, self._on_signal)
        os.register_at_fork(after_in_child=lambda: self._after_fork(connection))
        start_new_thread(self._serve, (connection,))
        try:
            yield
        finally:
            self._is_released = True
            self._put_back(replaced)
        # The training has ended before another save point.
        self._pass_signal_on()

    def is_due(self, step: int, point: int | None = None) -> bool:
        """Marks a save point, by default the step's next one. True if all ranks stop here."""
        first = step * POINTS_PER_STEP
        number = max(self._position // 2, first) + 1 if point is None else first + point
        if self._is_agreed or 2 * number < self._position:
            return False
        if self._is_stopping:
            self._position = 2 * number
            while self._furthest <= self._position and not (self._is_agreed or self._is_released):
                sleep(POLL_SECONDS)
        self._position = 2 * number + 1
        return self._is_agreed

    def leave(self, step: int, checkpoint: str | None) -> NoReturn:
        saved = f"the checkpoint is {checkpoint}" if checkpoint else "there is nothing to save yet"
        say(f"all ranks stopped at step {step}; {saved}")
        tell("stop-saved", None)
        self.exit()

    def exit(self) -> NoReturn:
        """Ends the script, so that the lines that follow its training don't run."""
        handler = self._previous[signal.SIGTERM]
        if callable(handler):
            handler(signal.SIGTERM, None)
        raise SystemExit(128 + (self._signal or signal.SIGTERM))

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        self._signal = number
        if self._is_agreed:
            return
        if not self._is_released and tell("rank-signalled", {"pid": os.getpid()}):
            self._is_stopping = True
        else:
            self._pass_signal_on(frame)

    def _pass_signal_on(self, frame: FrameType | None = None) -> None:
        number, self._signal = self._signal, None
        if number is None:
            return
        handler = self._previous[number]
        if callable(handler):
            handler(number, frame)
        elif handler != signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
            os.kill(os.getpid(), number)

    def _put_back(self, handlers: dict[int, Any]) -> None:
        for each in SIGNALS:
            if signal.getsignal(each) == self._on_signal:
                signal.signal(each, handlers[each] or signal.SIG_DFL)

    def _after_fork(self, connection: Connection) -> None:
        """A child, such as a pool's worker, must still end on SIGTERM, and is not the rank."""
        connection.close()
        self._is_released = True
        self._put_back(self._previous)

    def _serve(self, connection: Connection) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
        try:
            while not (self._is_released or self._is_agreed):
                for request in connection.requests(IDLE_SECONDS):
                    self._answer(connection, request["id"], request["params"])
        except Exception:
            if not (self._is_released or self._is_agreed):
                self._release()
        finally:
            connection.close()

    def _answer(self, connection: Connection, request_id: int, order: dict[str, Any]) -> None:
        if self._is_released or self._is_agreed:
            return connection.respond(request_id, None)
        if order["type"] == "advance":
            self._is_stopping = True
            self._furthest = order["furthest"]
        elif order["type"] == "save":
            self._is_agreed = True
        else:
            self._release(is_overdue=order["type"] == "give-up")
        connection.respond(request_id, self._position)

    def _release(self, is_overdue: bool = False) -> None:
        """There will be no save. With `is_overdue` Python may not have seen a signal yet."""
        has_no_handler = self._previous[signal.SIGTERM] == signal.SIG_DFL
        while in_progress() and (is_overdue or self._signal):
            sleep(POLL_SECONDS)
        if has_no_handler:
            # Python runs a handler only once its main thread is out of a collective, which may be
            # never. It does not let this thread remove the handler, but the C library does.
            import ctypes

            ctypes.CDLL(None).signal(signal.SIGTERM.value, None)
        self._is_released = True
        number = self._signal or (signal.SIGTERM if is_overdue and has_no_handler else None)
        if number:
            os.kill(os.getpid(), number)


def _join(world_size: int) -> Connection | None:
    try:
        connection = Connection(KEY)
        connection.tell("rank-can-save", {"pid": os.getpid(), "worldSize": world_size})
    except OSError:
        return None
    return connection
