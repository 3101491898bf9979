"""Chooses the checkpoint that all ranks resume from."""

from __future__ import annotations

import os
import re
import sys
import time
from typing import Any

from ..ledger import checks
from . import same_run
from .agent import say, warn
from .ranks import of_all_ranks

# The key under which a checkpoint holds the record of the run that saved it.
RECORD = "trainagent"
UNSEEN = "it is not there"

_trained_in: set[str] = set()


class Checkpoints:
    """What a framework knows of the checkpoints in a run's folder."""

    def __init__(self, folder: str, option: str) -> None:
        self.folder = folder
        # What the script calls that folder.
        self.option = option

    def find(self) -> list[str]:
        """The newest first."""
        raise NotImplementedError

    def why_unusable(self, path: str, is_whole: bool) -> str | None:
        """Each rank is asked. With `is_whole` the ledger has seen this save end."""
        raise NotImplementedError

    def is_unfinished(self, path: str) -> bool:
        """True if it lacks the file that a save writes last."""
        return False

    def is_last(self, path: str) -> bool:
        """True for the path that a script gets by asking for its latest checkpoint."""
        return False

    def record_of(self, path: str) -> dict[str, Any]:
        """What `new_record` gave the run that saved it, or as much of that as is known."""
        return {}


def new_record(named: str | None, settings: dict[str, Any]) -> dict[str, Any]:
    return {"named": named and os.path.realpath(named), "settings": settings}


def choose(checkpoints: Checkpoints, named: str | None) -> tuple[str | None, same_run.Earlier]:
    """Gives the path, and the run to compare this one with. `named` is the script's own choice."""
    folder = checkpoints.folder
    if os.path.realpath(folder) in _trained_in:
        warn(
            f"--auto-resume leaves out this run, since the script has already trained in {folder}",
            "give each stage of the script its own folder",
        )
        return named, same_run.Earlier()
    _trained_in.add(os.path.realpath(folder))

    # Rank 0's view counts, unless it has lost the volume on which another rank sees checkpoints.
    views = of_all_ranks(_View(checkpoints, named))
    view: _View = next((each for each in views if each.found), views[0])

    flaws: dict[str, list[str | None]] = {}
    for path in view.candidates:
        flaws[path] = of_all_ranks(_why_unusable(checkpoints, path, view.states.get(path)))
        if not any(flaws[path]):
            _announce(path, named, view)
            settings = of_all_ranks(_record_of(checkpoints, path).get("settings", {}))[0]
            is_chosen = path == view.named and path != view.found[0]
            return path, same_run.Earlier(path, settings, checkpoints.option, is_chosen)
        warn(
            f"passing over {path}: {_first(flaws[path])}",
            "nothing is needed if a stop or a failure cut that save short",
        )

    if flaws and not of_all_ranks(_is_first_save(checkpoints, view.found))[0]:
        _refuse_to_start_anew(checkpoints, flaws)
    if named and not view.named:
        return named, same_run.Earlier()
    say(f"there is no checkpoint to resume from in {folder}, so training starts at step 0")
    _warn_if_dated(checkpoints)
    return None, same_run.Earlier()


def say_stopped_early() -> None:
    say("early stopping had ended that run, so it trains no further unless its patience is raised")


class _View:
    """The checkpoints as one rank sees them, and the order in which to try them."""

    def __init__(self, checkpoints: Checkpoints, named: str | None) -> None:
        self.found = self.candidates = checkpoints.find()
        real = {os.path.realpath(each): each for each in reversed(self.found)}
        # What the ledger knows of their saves.
        self.states: dict[str, str] = {}
        for each in checks.job_checkpoints() if self.found else []:
            if os.path.realpath(each["path"]) in real:
                self.states[real[os.path.realpath(each["path"])]] = each["state"]
        self.named = real.get(os.path.realpath(named)) if named else None
        if not named or checkpoints.is_last(named):
            self.named = named and (self.named or named)
            return

        # The script may be going back. What lies beyond that point is of the run that it gave up.
        successors = [
            each
            for each in self.found
            if _record_of(checkpoints, each).get("named") == os.path.realpath(named)
        ]
        rest = self.found[self.found.index(self.named) :] if self.named else self.found
        self.candidates = list(dict.fromkeys(successors + rest))


def _record_of(checkpoints: Checkpoints, path: str) -> dict[str, Any]:
    try:
        return checkpoints.record_of(path)
    except Exception:
        return {}


def _why_unusable(checkpoints: Checkpoints, path: str, state: str | None) -> str | None:
    # A single file shows by itself whether it is whole, and may be that of the save before.
    if state == "torn" and os.path.isdir(path):
        return "its save was cut short"
    try:
        return checkpoints.why_unusable(path, state == "whole") if os.path.exists(path) else UNSEEN
    except Exception as error:
        return f"it can't be read: {error!r}"


def _first(flaws: list[str | None]) -> str:
    rank, flaw = next((rank, each) for rank, each in enumerate(flaws) if each)
    return f"on rank {rank}, {flaw}" if rank else flaw


def _announce(path: str, named: str | None, view: _View) -> None:
    if path == view.named and path != view.found[0]:
        warn(
            f"the script names {path}, so --auto-resume does not use {view.found[0]}",
            "to go back on purpose, keep naming it until the job has passed the later checkpoints",
        )
    is_replaced = named and path != view.named
    say(f"resuming from {path}" + (f", and not from {named}" if is_replaced else ""))


def _is_first_save(checkpoints: Checkpoints, found: list[str]) -> bool:
    """A run whose only save never ended has no checkpoint to lose."""
    return len(found) == 1 and os.path.exists(found[0]) and checkpoints.is_unfinished(found[0])


def _refuse_to_start_anew(checkpoints: Checkpoints, flaws: dict[str, list[str | None]]) -> None:
    """A run from step 0 would write over the checkpoints, or delete them as the oldest."""
    partly_seen = [path for path, each in flaws.items() if not each[0] or UNSEEN in each]
    path = (partly_seen or list(flaws))[0]
    checks.refuse(
        "resume",
        f"no checkpoint in {checkpoints.folder} can be used, and a run from step 0 could destroy "
        f"them ({path}: {_first(flaws[path])})",
        f"put {checkpoints.option} on a volume that all nodes share"
        if partly_seen
        else f"put a whole checkpoint there, or start anew with another {checkpoints.option}",
    )


def _warn_if_dated(checkpoints: Checkpoints) -> None:
    """A time of today that the command line does not hold was made up at this start."""
    now = re.search(time.strftime(r"%Y\W?%m\W?%d[\W_T]?\d\d[\W_]?\d\d"), checkpoints.folder)
    if now and now[0] not in " ".join(sys.argv):
        warn(
            f"{checkpoints.folder} is named after the time, so --auto-resume won't find it again",
            "give ms-swift --add_version false"
            if "swift" in sys.modules
            else f"use the same {checkpoints.option} at every start",
        )
