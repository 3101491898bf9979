"""What the agent has asked for, and the way to its log."""

from __future__ import annotations

import os

from .. import KEY
from ..connection import Connection

SAVES_ON_STOP = os.environ.get("TRAINAGENT_SAVE_ON_STOP") == "true"
RESUMES = os.environ.get("TRAINAGENT_AUTO_RESUME") == "true"
# "auto", a number of seconds, or empty.
SAVE_EVERY = os.environ.get("TRAINAGENT_SAVE_EVERY", "").replace("false", "")
_ASKED = {"--save-on-stop": SAVES_ON_STOP, "--save-every": SAVE_EVERY, "--auto-resume": RESUMES}
SETTINGS = (
    "the saving and resuming of --fault-tolerant"
    if os.environ.get("TRAINAGENT_FAULT_TOLERANT") == "true"
    else " and ".join(name for name, is_asked in _ASKED.items() if is_asked)
)
OWN_LOOP_FIX = "save and resume in the loop itself; docs/reference/checkpoints.md has the lines"
# The agent deletes only a folder that holds this file.
EXTRA_MARKER = ".trainagent-extra"


def tell(method: str, params: object) -> bool:
    try:
        with Connection(KEY) as connection:
            connection.tell(method, params)
    except OSError:
        return False
    return True


def say(text: str) -> None:
    """Every rank may say the same, and the agent logs it once."""
    tell("checkpoint-note", {"text": text, "fix": None})


def warn(problem: str, fix: str) -> None:
    tell("checkpoint-note", {"text": problem, "fix": fix})


def announce(framework: str) -> None:
    """A training begins that can be saved and resumed."""
    tell("trainer-started", framework)
