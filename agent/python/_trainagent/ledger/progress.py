"""What this process has to tell the ledger.

Each message is the whole of it, so one that is lost or overtaken does no harm. It is sent at each
change of a save, and is part of every report.
"""

from __future__ import annotations

from .. import KEY
from ..connection import Connection
from ..native import __builtins__ as __builtins__
from ..native import posix, time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .saves import Save

MAX_OPEN_SAVES = MAX_ENDED_SAVES = 4
ANSWER_SECONDS = 2

# False where a step would go unseen: without PyTorch, and once an optimizer has been compiled.
counts_steps = False
watches_optimizers = has_run_backward = False
# The latest step and its time. They are one value, since the hook's thread reads them together.
latest: tuple[int, float] | None = None
total_steps: int | None = None
saves: list[Save] = []


def read() -> dict[str, Any]:
    step, at = latest if latest and counts_steps else (None, 0.0)
    return {
        "countsSteps": counts_steps,
        "missesSteps": watches_optimizers
        and (not counts_steps or (has_run_backward and not latest)),
        "step": step,
        "steppedAt": round(1000 * at),
        "totalSteps": total_steps,
        "saves": [dict(vars(each)) for each in saves],
    }


def add(save: Save) -> None:
    global saves
    still_open = [each for each in saves if each.state == "open"][-MAX_OPEN_SAVES:]
    ended = [each for each in saves if each.state != "open"][-MAX_ENDED_SAVES:]
    saves = [*ended, *still_open, save]


def tell() -> None:
    try:
        with Connection(KEY) as connection:
            connection.tell("worker-progress", {"pid": posix.getpid(), "progress": read()})
    except Exception:
        pass  # The next report says the same.


def ask(method: str, params: object) -> Any:
    """None if the agent does not answer in time. Training never waits long for it."""
    try:
        with Connection(KEY) as connection:
            return connection.ask(method, params, ANSWER_SECONDS)
    except Exception:
        return None


def now_ms() -> int:
    return round(1000 * time.time())


def forget() -> None:
    """For a fork, which has neither made its parent's steps nor begun its saves."""
    global latest, saves
    latest, saves = None, []
