"""One run of a script's own loop.

Every rank passes through `Accelerator.backward`, even where only rank 0 saves. So that is where
the ranks agree on a save, and where they learn, one step later, what has come of it. By then the
script has also written whatever it adds to accelerate's files.
"""

from __future__ import annotations

import atexit
import os
import sys
from contextlib import ExitStack
from typing import Any, Callable, NamedTuple

from ...ledger.saves import discard
from ...native import monotonic
from ..agent import OWN_LOOP_FIX, RESUMES, SAVE_EVERY, SETTINGS, announce, tell, warn
from ..extra.schedule import Schedule
from ..meeting import Ranks
from ..stop import END_OF_STEP, Stop
from . import resuming
from .arguments import INTERVAL, Arguments
from .checkpoints import Checkpoints

# A step may have several backward passes, as a GAN's does.
MAX_PASSES_PER_STEP = 8


class Outcome(NamedTuple):
    """What one rank has seen of a call."""

    step: int | None = None
    path: str | None = None
    error: str | None = None


class Call:
    """A wait for the script's next question. The `trial` only shows that it asks at all."""

    def __init__(self, purpose: str) -> None:
        self.purpose = purpose
        self.passes = 0
        self.outcome = Outcome()
        self.began_at = self.ended_at = 0.0
        # The script would not have saved at this step, and rank 0 has marked the save's folder.
        self.is_forced = self.is_claimed = False

    def is_extra(self) -> bool:
        """The save of a stop is left to the script, as if it were its own."""
        return self.is_claimed and self.purpose == "extra"


class Loop:
    def __init__(self, accelerator: Any, arguments: Arguments) -> None:
        self.accelerator, self._arguments = accelerator, arguments
        self._ranks = Ranks(
            accelerator.num_processes,
            accelerator.is_main_process,
            accelerator.is_local_main_process,
        )
        folder = str(arguments.get("output_dir") or ".")
        self._checkpoints = Checkpoints(folder, self._ranks.is_first_of_node)
        # The checkpoint that --auto-resume has chosen, until the script loads a state.
        self.unloaded: str | None = None
        self._record: dict[str, Any] = {}
        self._stop = Stop()
        self._signals = ExitStack()
        self._schedule: Schedule | None = None
        self._call: Call | None = None
        self._passes = 0
        self._is_active = True
        self._is_hiding = self._has_stopped = False
        self._pid = os.getpid()

    def resume(self) -> None:
        if not self._ranks.can_meet():
            return self._give_up("its ranks have no process group")
        if self.accelerator.project_configuration.automatic_checkpoint_naming:
            return self._give_up(
                "its checkpoints are numbered by accelerate, and not by their step"
            )
        self._ranks.ask_first(self._checkpoints.tidy)
        self.unloaded, self._record = resuming.begin(
            self._checkpoints, self._arguments, self.accelerator
        )
        atexit.register(self._at_exit)

    def before_backward(self) -> None:
        if not self._is_active:
            return
        self._reveal()
        is_step = self.accelerator.sync_gradients
        if self._call:
            self._call.passes += is_step
            self._settle(self._call)
        if not is_step or self._call or not self._is_active:
            return
        self._passes += 1
        if self._passes == 1:
            resuming.warn_if_unloaded(self.unloaded)
            self._call = Call("trial")
            self._arguments.listen(self._on_question)
        elif self._stop.is_due(self._passes, END_OF_STEP):
            self._call = Call("stop")
        elif self._schedule and self._schedule.is_due():
            self._call = Call("extra")

    def save(self, path: str, write: Callable[[], Any]) -> Any:
        """Stands around `Accelerator.save_state`."""
        self._arguments.restore_limits()
        call = self._call if self._call and self._call.outcome.step is not None else None
        is_forced = call is not None and call.is_forced
        began_at = monotonic()
        if call:
            call.outcome = call.outcome._replace(path=path)
            call.is_claimed = is_forced and self._ranks.is_first and self._checkpoints.claim(path)
        try:
            result = write()
        except Exception as error:
            if not (call and is_forced and call.purpose == "extra"):
                raise
            call.outcome = call.outcome._replace(error=repr(error))
            discard(path)
            return path
        if call:
            call.ended_at = monotonic()
        if self._ranks.is_first and self._record:
            self._after_save(path, began_at, call is not None and call.is_extra())
        return result

    def finish(self) -> None:
        """The loop has ended. No save point follows, so a stop must not wait for one."""
        for each in self._checkpoints.held() if self._ranks.is_first else []:
            tell("extra-saves-spent", {"path": os.path.abspath(each)})
        self._signals.close()

    def _after_save(self, path: str, began_at: float, is_extra: bool) -> None:
        self._checkpoints.write_record(path, self._record)
        if RESUMES and not self._checkpoints.would_find(path):
            warn(
                "--auto-resume won't find a checkpoint that the script has saved in "
                f"{os.path.dirname(path) or '.'}",
                f"have it save to checkpoint-STEP in {self._checkpoints.folder}",
            )
        if not is_extra:
            self._checkpoints.leave_to_script(path)
            if self._schedule:
                self._schedule.note_own(path, began_at)

    def _on_question(self, step: int, is_due: bool) -> bool:
        """The script asks whether to save at this step."""
        is_last = step == self._arguments.get("max_train_steps")
        call = self._call
        if is_last and not (call and call.purpose == "stop"):
            self.finish()
        if is_due and self._ranks.is_first and not self._is_hiding:
            self._is_hiding = True
            self._checkpoints.hide()
        if not call or call.outcome.step not in (None, step):
            return False
        if call.outcome.step is None:
            call.outcome, call.began_at = Outcome(step), monotonic()
            is_wanted = call.purpose == "stop" or (call.purpose == "extra" and not is_last)
            call.is_forced = is_wanted and not is_due
            if call.is_forced:
                self._arguments.lift_limits()
        return call.is_forced

    def _settle(self, call: Call) -> None:
        outcomes = self._ranks.gather(call.outcome)
        first = outcomes[0]
        if first.step is None and call.passes < MAX_PASSES_PER_STEP:
            return
        self._call = None
        self._arguments.restore_limits()
        if call.purpose == "trial":
            self._begin(is_asked=first.step is not None)
        elif call.purpose == "stop":
            self._leave(first)
        else:
            self._keep(call, first, next((each.error for each in outcomes if each.error), None))

    def _begin(self, is_asked: bool) -> None:
        if not is_asked:
            return self._give_up(f"it does not take `step % {INTERVAL}` after each step")
        announce("accelerate")
        self._signals.enter_context(self._stop.watching(self._ranks.size))
        if SAVE_EVERY:
            parameters = [
                parameter for model in self.accelerator._models for parameter in model.parameters()
            ]
            self._schedule = Schedule(self._ranks, self._checkpoints, parameters)

    def _leave(self, outcome: Outcome) -> None:
        self._has_stopped = True
        if outcome.step is not None and outcome.path:
            self._stop.leave(outcome.step, outcome.path)
        warn("no save came on the stop: the script did not call save_state", OWN_LOOP_FIX)
        self._stop.exit()

    def _keep(self, call: Call, outcome: Outcome, error: str | None) -> None:
        """All ranks have left the script's save behind."""
        schedule, path = self._schedule, outcome.path
        if not schedule:
            return
        if not path or not self._checkpoints.would_find(path):
            self._schedule = None
            warn(
                "--save-every ends here: the script did not call save_state for a checkpoint-STEP "
                f"in {self._checkpoints.folder}",
                f"lower --{INTERVAL} instead",
            )
        elif call.is_claimed:
            try:
                if not error:
                    self._checkpoints.keep_as_extra(path)
                    return schedule.note_extra(path, call.ended_at - call.began_at)
            except OSError as failure:
                error = repr(failure)
            self._checkpoints.remove(path)
            schedule.note_failure(str(error))

    def _give_up(self, reason: str) -> None:
        self._is_active = False
        warn(f"{SETTINGS} can't make this loop save, since {reason}", OWN_LOOP_FIX)

    def _reveal(self) -> None:
        if self._is_hiding:
            self._is_hiding = False
            self._checkpoints.reveal()

    def _at_exit(self) -> None:
        if os.getpid() != self._pid:
            return
        self._reveal()
        if self._has_stopped or hasattr(sys, "last_value"):
            return
        # No step has followed this save.
        if self._call and self._call.is_extra() and self._call.outcome.path:
            self._checkpoints.remove(self._call.outcome.path)
        self.finish()
