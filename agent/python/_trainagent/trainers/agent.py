"""What the agent has asked for, and the way to its log."""

from __future__ import annotations

import os

from .. import KEY
from ..connection import Connection

SAVES_ON_STOP = os.environ.get("TRAINAGENT_SAVE_ON_STOP") == "true"
RESUMES = os.environ.get("TRAINAGENT_AUTO_RESUME") == "true"
SETTINGS = " and ".join(["--save-on-stop"] * SAVES_ON_STOP + ["--auto-resume"] * RESUMES)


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
