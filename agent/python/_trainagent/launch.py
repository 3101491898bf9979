"""Asks the agent for the line of a launcher that a script has started, and runs that line."""

from __future__ import annotations

import os
import sys

from .connection import Connection


def ask_for_line(key: str, argv: list[str]) -> None:
    """Returns if the launcher is to run as it was typed."""
    with Connection(key) as connection:
        launch = {"argv": argv, "cwd": os.getcwd(), "env": dict(os.environ)}
        answer = connection.ask("launch", launch)
    if answer["type"] == "not-a-launch":
        return
    # What this launcher starts, such as an inner launcher or a worker's own, stays as typed.
    del os.environ["TRAINAGENT_LAUNCHERS"]
    if answer["type"] == "refused":
        os._exit(answer["exitCode"])
    if answer["type"] == "completed":
        line = answer["argv"]
        program = sys.executable if line[0] == argv[0] else line[0]
        os.execvpe(program, line, {**os.environ, **answer["env"]})
