"""Samples the main thread, and sums the samples up for the agent's next request."""

from __future__ import annotations

from . import blocked, stack
from .collectives import Collectives
from .collector import without_gil
from .ledger import progress
from .lines import Lines
from .native import __builtins__ as __builtins__
from .native import sleep
from .pulse import Pulse

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .stack import Frame, Stack

# A thread has moved once two samples within this time differ from where it stood. A single one may
# have caught a polling loop awake.
MOVE_SECONDS = 3
# Once the collectives stand still for this long, the recorder is asked whether one is pending.
STANDSTILL_SECONDS = 1
# After this long, it is asked which. The earliest warning comes a second later.
STALL_SECONDS = 4
# To enqueue work on a device takes far less, so a call that lasts this long is a wait.
LONG_CALL_SECONDS = 0.002
MAX_POSITIONS = 64
MAX_PLACES = 32
# A longer stack keeps this many frames at each end.
FRAMES_AT_EACH_END = 12


class Sampler:
    def __init__(self, thread_id: int, reads_collectives: bool) -> None:
        self._reads_collectives = reads_collectives
        self.collectives = Collectives()
        self.position = stack.Position(())
        self._thread_id = thread_id
        self._positions: dict[Stack, stack.Position] = {}
        self._lines = Lines(thread_id)
        self._loop_pulse, self._call_pulse = Pulse(), Pulse()
        self._may_loop_at: Stack | None = None
        self._stood_at: Stack | None = None
        self._strayed_at = -float(MOVE_SECONDS)
        self._moves = 0
        self._moved_at = 0.0
        self._uses_point_to_point = False
        self._outside_backward_at = 0.0
        self._samples = self._waiting = 0
        self._profile: dict[Frame, int] = {}
        self._pending: tuple[float, dict[str, Any] | None] = (-1, None)

    def look(self, now: float) -> None:
        """Reads the stack and the counters."""
        frames = stack.of_thread(self._thread_id)
        if frames not in self._positions:
            if len(self._positions) >= MAX_POSITIONS:
                self._positions.clear()
            self._positions[frames] = stack.Position(frames)
        self.position = self._positions[frames]
        self._uses_point_to_point |= self.position.is_point_to_point
        progress.has_run_backward |= self.position.activity == "backward"
        self._note_move(frames, now)
        try:
            if self._reads_collectives:
                self.collectives.update(now)
        except Exception:
            pass  # PyTorch is of an unknown version, or a group is being made or destroyed.

    def still_for(self, now: float) -> float:
        return now - self._moved_at

    def sample(self, now: float) -> None:
        """Counts one sample, as waiting or for its place. Samples must come at random times."""
        self.look(now)
        self._samples += 1
        place = self.position.place
        if self._is_waiting(now):
            self._waiting += 1
        elif place and (place in self._profile or len(self._profile) < MAX_PLACES):
            self._profile[place] = self._profile.get(place, 0) + 1

    def report(self, now: float) -> dict[str, Any]:
        collectives, position = self.collectives, self.position
        frames, end = position.stack, FRAMES_AT_EACH_END
        still_for = now - collectives.advanced_at
        is_pending = collectives.is_pending() if still_for >= STANDSTILL_SECONDS else None
        is_stalled = min(still_for, self.still_for(now)) >= STALL_SECONDS
        if is_pending and is_stalled and self._pending[0] != collectives.advanced_at:
            self._pending = (collectives.advanced_at, collectives.oldest_pending())
        is_current = is_pending and self._pending[0] == collectives.advanced_at
        is_blocked = not position.call and min(still_for, self.still_for(now)) >= STANDSTILL_SECONDS
        report = {
            "collectives": collectives.total(),
            "groups": collectives.counters(),
            "hasLeft": collectives.has_left,
            "isPending": is_pending,
            "pending": self._pending[1] if is_current else None,
            "usesPointToPoint": self._uses_point_to_point,
            "progress": progress.read(),
            "frames": frames if len(frames) <= 2 * end else frames[:end] + frames[-end:],
            "place": position.place,
            "call": position.call,
            "activity": position.activity,
            "blockedOn": blocked.find_file(self._thread_id, frames) if is_blocked else None,
            "isExiting": stack.is_exiting(),
            "moves": self._moves,
            "loop": self._loop(now),
            "samples": self._samples,
            "waitingSamples": self._waiting,
            "profile": list(self._profile.items()),
        }
        self._samples, self._waiting, self._profile = 0, 0, {}
        return report

    def _note_move(self, frames: Stack, now: float) -> None:
        if self._stood_at is None:
            self._stood_at = frames
        if frames == self._stood_at:
            return
        if now - self._strayed_at < MOVE_SECONDS:
            self._moves += 1
            self._stood_at, self._moved_at = frames, now
            self._strayed_at = -float(MOVE_SECONDS)
        else:
            self._strayed_at = now

    def _loop(self, now: float) -> str | None:
        """Whether the line at which the thread stands has been run again since the last report."""
        frames, pulse = self.position.stack, self._loop_pulse
        has_looped = frames == self._may_loop_at and not pulse.is_unanswered()
        stands = self._reads_collectives and self.still_for(now) >= STANDSTILL_SECONDS
        self._may_loop_at = frames if stands and pulse.ask() else None
        line = self._lines.innermost(frames) if has_looped else None
        if not line or line.only_polls:
            return None
        return "device" if self.collectives.is_on_device() and not line.stays_on_host else "host"

    def _is_waiting(self, now: float) -> bool:
        collectives, position = self.collectives, self.position
        is_backward = position.activity == "backward"
        if not is_backward:
            self._outside_backward_at = now
        if position.call:
            return True
        # A device's recorder learns of a completion only from the watchdog, up to a second later.
        if collectives.is_on_device():
            return self._waits_for_device()
        # A group's first send changes the recorder's status too, and no counter announces it.
        if not self._uses_point_to_point and not collectives.has_new_group(now):
            is_pending = collectives.is_pending()
            if is_pending is not None:
                return is_pending
        # DDP computes and waits in the same frame. It waits once it has entered its all-reduce.
        return is_backward and collectives.advanced_at > self._outside_backward_at

    def _waits_for_device(self) -> bool:
        """The host runs ahead, and waits in whichever call next needs a result or a free queue."""
        pulse = self._call_pulse
        is_in_same_call = pulse.is_unanswered()
        if self.position.activity not in (None, "backward") or not pulse.ask():
            return False
        if not is_in_same_call:
            without_gil(sleep, LONG_CALL_SECONDS)
        line = self._lines.innermost(self.position.stack) if pulse.is_unanswered() else None
        return line is not None and not line.stays_on_host
