"""What is checked at the first step, and the way to fail the job for it."""

from __future__ import annotations

import os
import signal
import sys

from ..native import posix, sleep, variable
from . import loads, progress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

EXIT_CODE = 65
# The agent's stop ends the process well before this.
STOP_SECONDS = 5
# With one of these, processes can train together without a process group of PyTorch.
OTHER_BACKENDS = ("horovod", "mpi4py", "torch_xla", "byteps", "bagua", "hivemind", "flwr", "ray")
# Unless the script sets one, PyTorch draws a seed that is far larger.
MAX_CHOSEN_SEED = 2**32
MAX_SOURCE_BYTES = 2**20
# A loop may warm up for this many steps before it loads its checkpoint.
MAX_WARM_UP_STEPS = 20
# It ends the line of a checkpoint whose command has trained more than once. See own-page.ts.
STAGED = "+"
# How the pickle begins, near the start of the file, if torch.save was given nothing but a tensor.
BARE_TENSOR = b"\x80\x02ctorch._utils\n_rebuild_tensor"


def torch() -> Any:
    return sys.modules["torch"]


def job_checkpoints() -> list[dict[str, Any]]:
    """Those that the job has saved in any attempt, oldest first."""
    answer = progress.ask("job-checkpoints", None)
    return list(answer["checkpoints"]) if answer else []


def refuse(check: str, problem: str, fix: str) -> None:
    """Fails the job, and returns only if --skip-check names the check."""
    if progress.ask("check-failed", {"check": check, "problem": problem, "fix": fix}) is False:
        return
    # No handler of the script may run from here on, since it might save.
    try:
        for each in (signal.SIGTERM, signal.SIGINT):
            signal.signal(each, signal.SIG_DFL)
        sys.stdout.flush()
    except Exception:
        pass
    sleep(STOP_SECONDS)
    posix._exit(EXIT_CODE)


class Start:
    """How this process stands at its first step."""

    def __init__(self, optimizer: Any, is_empty: bool, framework: str | None) -> None:
        self._is_empty = is_empty
        self._framework = framework
        words = [each for each in sys.argv if not each.startswith(("--local_rank", "--local-rank"))]
        self._line = _digest([os.getcwd(), *words, _learning_rate(optimizer)])
        answer = progress.ask("job-checkpoints", None) or {"checkpoints": [], "since": None}
        self._known, self._since = answer["checkpoints"], answer["since"]
        self.loaded = loads.loaded_among(self._known)
        self._recipe = _recipe(optimizer)
        self._steps_to_check = 0
        self._is_staged = False

    def tell(self, is_step_known: bool) -> None:
        rank, world_size = _place()
        seed = torch().initial_seed()
        is_alone = rank == 0 and not any(name in sys.modules for name in OTHER_BACKENDS)
        world = {
            "run": _digest([self._line, self._recipe, seed if seed < MAX_CHOSEN_SEED else None]),
            "size": world_size,
            "isLightning": self._framework == "lightning",
        }
        start = {
            "pid": posix.getpid(),
            "line": self._line,
            "resumedFrom": self.loaded and self.loaded["path"],
            "isCountedAnew": not is_step_known and not self._is_from_scratch(),
            "world": world if is_alone else None,
            "progress": progress.read(),
        }
        progress.ask("first-step", start)
        own = [each["step"] for each in self._known if each["line"] == self._line]
        if self._is_empty and self.loaded is None and self._known:
            self._steps_to_check = 1 if self._framework else warm_up_steps(own)
        self.note_step()

    def find_late_load(self) -> dict[str, Any] | None:
        """The checkpoint that was loaded after a warm-up. It is given once."""
        if not self._steps_to_check:
            return None
        self.loaded = loads.loaded_among(self._known)
        if self.loaded:
            self._steps_to_check = 0
        return self.loaded

    def note_step(self) -> None:
        if self._steps_to_check:
            self._steps_to_check -= 1
            # Some scripts load on rank 0 alone, and send the state to the others.
            if not self._steps_to_check and _place()[0] == 0:
                self._check_resume()
        loads.is_noting = self._steps_to_check > 0

    def note_next_stage(self) -> None:
        if not self._is_staged:
            self._is_staged = True
            progress.ask("next-stage", self._line)

    def _is_from_scratch(self) -> bool:
        return self._is_empty and not loads.may_have_resumed(self._since)

    def _check_resume(self) -> None:
        known = job_checkpoints()
        earlier = [
            each
            for each in known
            if each["isEarlier"] and each["state"] == "whole" and _may_hold_state(each["path"])
        ]
        if not earlier or loads.may_have_resumed(self._since):
            return
        own = [each for each in earlier if each["line"] == self._line]
        newest = (own or earlier)[-1]
        problem = (
            f"the script has started from scratch, although {newest['path']} "
            f"holds step {newest['step']} of this job"
        )
        fix = resume_fix(newest["path"], self._framework, _main_source(), sys.argv)
        if own and not any(each["line"] == self._line + STAGED for each in known):
            refuse("resume", problem, f"{fix}; to start anew on purpose, add --skip-check resume")
        else:
            # This may be another stage or fold of the job, so there is no proof.
            note = {
                "text": f"{problem}, perhaps of another stage",
                "fix": f"if it is the same run, {fix}",
            }
            progress.ask("checkpoint-note", note)


def warm_up_steps(saved_steps: list[int]) -> int:
    """The check comes a step before the script can be expected to save or delete."""
    steps = sorted({0, *saved_steps})
    interval = min((later - step for step, later in zip(steps, steps[1:])), default=0)
    return max(1, min(interval - 1, MAX_WARM_UP_STEPS))


def _may_hold_state(path: str) -> bool:
    """A single tensor is a dump, such as of predictions."""
    try:
        with open(path, "rb") as file:
            return BARE_TENSOR not in file.read(512)
    except OSError:
        return os.path.exists(path)


def resume_fix(path: str, framework: str | None, source: str, argv: list[str]) -> str:
    option = "--resume_from_checkpoint"
    is_asked = variable("TRAINAGENT_AUTO_RESUME") == "true"
    is_trainer = framework in ("transformers", "lightning")
    if is_trainer and not is_asked:
        return "add --auto-resume"
    if is_trainer or any(each.startswith(option) for each in argv):
        return f"have the script use the folder {os.path.dirname(path)} at every start"
    if option in source:
        knows_latest = '"latest"' in source or "'latest'" in source
        return f"give the script {option} {'latest' if knows_latest else path}"
    return "have the script load its newest checkpoint at the start"


def _place() -> tuple[int, int | None]:
    """The rank and the size of its process group. A process without one is its own rank 0."""
    distributed = torch().distributed
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return 0, None


def _learning_rate(optimizer: Any) -> float | None:
    rate = getattr(optimizer, "defaults", {}).get("lr")
    return rate if isinstance(rate, float) else None


def _recipe(optimizer: Any) -> list[object]:
    """The optimizer, its numbers and the model's size, in any of which a sweep may differ."""
    settings = getattr(optimizer, "defaults", {}).values()
    numbers = [each for each in settings if isinstance(each, (int, float, tuple))]
    size = sum(each.numel() for group in optimizer.param_groups for each in group["params"])
    return [type(optimizer).__name__, numbers, size]


def _digest(parts: list[object]) -> str:
    """A command line can hold secrets. PyTorch has already imported hashlib."""
    from hashlib import sha256

    return sha256(ascii(parts).encode()).hexdigest()[:16]


def _main_source() -> str:
    try:
        with open(sys.argv[0], encoding="utf-8", errors="replace") as file:
            return file.read(MAX_SOURCE_BYTES)
    except (OSError, IndexError):
        return ""
