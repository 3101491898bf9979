"""When the next extra save is due. It reads no clock of its own."""

from __future__ import annotations

SHARE_OF_TIME = 0.02
SHORTEST_SECONDS = 5
# Until a save has been measured, its time is guessed from its size.
GUESSED_BYTES_PER_SECOND = 1e9
LONGEST_GUESS_SECONDS = 600


class Pace:
    """`interval` is None for `auto`."""

    def __init__(self, interval: float | None, size: int, now: float) -> None:
        self._is_auto = interval is None
        guess = min(_affordable(size / GUESSED_BYTES_PER_SECOND), LONGEST_GUESS_SECONDS)
        self._interval = guess if interval is None else interval
        self._began_at = self._saved_at = self._met_at = now
        self._steps = 0

    def note_save(self, now: float, seconds: float | None = None) -> None:
        """A save that was left out, or that failed, has no time worth going by."""
        self._saved_at = now
        if self._is_auto and seconds is not None:
            self._interval = _affordable(seconds)

    def steps_to_wait(self, now: float, steps: int) -> int:
        """`steps` were made since the last call. Gives 0 if the save is due.

        Steps vary, so the wait covers half of the time that is left, and at most doubles the run.
        """
        self._steps += steps
        per_step = max((now - self._began_at) / self._steps, (now - self._met_at) / steps, 1e-6)
        self._met_at = now
        left = self._saved_at + self._interval - now
        return 0 if left <= 0 else max(1, int(min(left / per_step / 2, self._steps)))


def _affordable(save_seconds: float) -> float:
    return max(SHORTEST_SECONDS, save_seconds / SHARE_OF_TIME)
