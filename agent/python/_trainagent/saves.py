"""Tells the agent whether this worker is in a save, so that a stop does not cut the save short.

Until a stop begins, this only reads the stack and the kernel's counters. From the agent's first
question on, it also sees each file that is opened, and pauses the worker when the agent allows it.
"""

from __future__ import annotations

import _signal
import os
import sys

from . import stack
from .collector import without_gil
from .descriptors import Descriptor
from .native import __builtins__ as __builtins__
from .native import get_ident, import_standard, monotonic, posix

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from .stack import Stack

# The name of a function that saves begins with one of these.
SAVING = (
    "save",
    *(f"{a}_{b}" for a in ("write", "dump", "store", "create") for b in ("checkpoint", "ckpt")),
)
NOT_SAVING = tuple(start + rest for start in SAVING for rest in ("d", "_for_"))
# The functions of PyTorch that show a worker to be training or evaluating, and so not saving.
TRAINING = {
    "_call_impl": "/torch/nn/modules/",
    "backward": "/torch/",
    "__next__": "/torch/utils/data/",
    "wrapper": "/torch/optim/",
}
IDLE_FILES = ("/threading.py", "/queue.py", "/selectors.py", "/connection.py")
# These open their file in C++ or Rust, with no audit event. The number is the path's position.
NATIVE_WRITERS = (
    ("torch.serialization", "_open_zipfile_writer", 0),
    ("safetensors.torch", "serialize_file", 1),
)
FILE_EVENTS = frozenset(("open", "os.mkdir", "os.rename", "os.remove", "shutil.rmtree"))
NUMBERED = r"(?i)(checkpoint|ckpt|step|epoch|iter)[a-z]*[-_=]?(\d+)"
# More than a log gets between two reports.
SAVE_BYTES = 64 * 1024
RECENT_SECONDS = 3
# The agent's leave to pause lapses, so that a worker is never paused once the agent has moved on.
LEAVE_SECONDS = 5
MAX_PATHS = 4096
NEVER = float("-inf")


class Saves:
    def __init__(self, thread_id: int) -> None:
        self._thread_id = thread_id
        self._stack: Stack = ()
        self._phase: str | None = None
        self._trained_at = self._wrote_at = self._stored_at = self._background_at = NEVER
        self._io: Descriptor | None = None
        self._counters = (0, 0)
        self._counted_at = NEVER
        self._rules: dict[str, str] = {}
        self._re: Any = None
        self._may_pause_until = NEVER
        self._answered_at = (NEVER, NEVER)
        self._other_stacks: list[Stack] = []
        self._path: str | None = None
        self._paths: set[str] = set()
        self._numbers: dict[str, str] = {}
        self._has_left_save = False

    def note_stack(self, frames: Stack, now: float) -> None:
        if frames != self._stack:
            self._stack, self._phase = frames, phase_of(frames)
        if self._phase == "training":
            self._trained_at = now
        if self._phase == "saving":
            self._wrote_at = now
        else:
            self._has_left_save = True

    def count_bytes(self, now: float) -> None:
        """Finds a save that no sample has seen. Only files dirty pages, but tmpfs counts none."""
        try:
            if not (self._io and self._io.is_own()):
                self._io = Descriptor(posix.open(f"/proc/self/task/{posix.getpid()}/io", 0))
            words = without_gil(posix.pread, self._io.number, 4096, 0).split()
            written, stored = (int(words[words.index(n) + 1]) for n in (b"wchar:", b"write_bytes:"))
        except (OSError, ValueError):
            return
        if self._counted_at != NEVER and written - self._counters[0] >= SAVE_BYTES:
            self._wrote_at = now
        if stored > self._counters[1]:
            self._stored_at = now
        self._counters, self._counted_at = (written, stored), now

    def answer(self, question: dict[str, Any]) -> dict[str, Any]:
        now = monotonic()
        if not self._rules:
            self._rules = question["rules"]
            self.count_bytes(now)
            self._watch(question["mayPause"])
        self._may_pause_until = now + LEAVE_SECONDS if question["mayPause"] else NEVER
        self._answered_at = (self._answered_at[1], now)
        self._look_at_other_threads(now)
        self.note_stack(stack.of_thread(self._thread_id), now)

        def age(moment: float) -> int | None:
            return None if moment == NEVER else max(0, round((now - moment) * 1000))

        return {
            "phase": self._phase,
            "trainedMs": age(self._trained_at),
            "wroteMs": age(self._wrote_at) if self._is_in_save() else None,
            "backgroundMs": age(self._background_at),
            "hasJustStored": now - self._stored_at < RECENT_SECONDS,
            "path": self._path,
        }

    def pause_unless_written(self) -> None:
        """The order rests on the answer before last. The GIL is held from the look to the pause."""
        self.note_stack(stack.of_thread(self._thread_id), monotonic())
        if max(self._wrote_at, self._background_at) < self._answered_at[0]:
            self._pause()

    def last_write(self) -> str | None:
        """The last file that it opened to write during the stop, unless it has trained since."""
        return self._path if self._is_in_save() else None

    def _is_in_save(self) -> bool:
        return self._wrote_at > self._trained_at

    def _pause(self) -> None:
        if monotonic() < self._may_pause_until:
            self._may_pause_until = NEVER
            _signal.pthread_kill(get_ident(), _signal.SIGSTOP)

    def _look_at_other_threads(self, now: float) -> None:
        """A thread that stands still in a function of the script may only be waiting."""
        threads = list(getattr(sys.modules.get("threading"), "_active", ()))
        stacks = [stack.of_thread(each) for each in threads if each != self._thread_id]
        saving = [each for each in stacks if phase_of(each) == "saving"]
        in_pytorch = any("/torch/distributed/" in file for each in saving for _, file, _ in each)
        working = [each for each in saving if not each[0][1].endswith(IDLE_FILES)]
        if in_pytorch or any(each not in self._other_stacks for each in working):
            self._background_at = now
        self._other_stacks = working

    def _watch(self, may_pause: bool) -> None:
        pid = posix.getpid()

        def harmless(note: Callable[..., None], *args: Any) -> None:
            try:
                if posix.getpid() == pid:
                    note(*args)
            except Exception:
                pass

        def audit(event: str, args: tuple[Any, ...]) -> None:
            if event in FILE_EVENTS:
                harmless(self._note_event, event, args)

        def precede(module: str, name: str, note: Callable[[tuple[Any, ...]], None]) -> None:
            original = getattr(sys.modules[module], name)

            def noted(*args: Any, **keywords: Any) -> Any:
                harmless(note, args)
                return original(*args, **keywords)

            setattr(sys.modules[module], name, noted)

        sys.addaudithook(audit)
        for module, name, at in NATIVE_WRITERS:
            harmless(precede, module, name, lambda args, at=at: self._note_write("open", args[at]))
        if may_pause:
            harmless(precede, "torch.autograd", "backward", lambda _: self._note_backward())

    def _note_backward(self) -> None:
        was_in_save = self._is_in_save()
        self._trained_at = monotonic()
        if was_in_save:
            self._pause()

    def _note_event(self, event: str, args: tuple[Any, ...]) -> None:
        if event != "open" or (args[2] & (os.O_WRONLY | os.O_RDWR) and not args[2] & os.O_APPEND):
            self._note_write(event, args[1 if event == "os.rename" else 0])

    def _note_write(self, event: str, name: Any) -> None:
        re = self._re = self._re or import_standard("re")
        path = os.path.abspath(os.fsdecode(name))
        if re.search(self._rules["ignored"], path, re.I):
            return
        is_opened = event == "open"
        is_repeat = is_opened and path in self._paths
        if get_ident() == self._thread_id:
            if is_opened or event == "os.mkdir":
                self._pause_before_next_save(path, is_repeat)
            self._wrote_at = monotonic()
        elif re.search(self._rules["checkpoint"], path, re.I) and not is_repeat:
            self._background_at = monotonic()
        else:
            return
        if is_opened or event == "os.rename":
            self._path = path
        if is_opened and len(self._paths) < MAX_PATHS:
            self._paths.add(path)

    def _pause_before_next_save(self, path: str, is_repeat: bool) -> None:
        """Where training can't be seen, a save is over when its file or its number comes anew."""
        numbers = dict(reversed(self._re.findall(NUMBERED, path)))
        is_renumbered = any(self._numbers.get(word, n) != n for word, n in numbers.items())
        is_outside = self._has_left_save or phase_of(stack.of_thread(self._thread_id)) != "saving"
        if (is_repeat or is_renumbered) and is_outside and self._trained_at == NEVER:
            self._pause()
            self._paths.clear()
        self._numbers.update(numbers)
        self._has_left_save = False


def phase_of(frames: Stack) -> str | None:
    """The outermost frame decides: an export runs the model, and a forward pass saves tensors."""
    for name, file, _ in reversed(frames):
        if name in TRAINING and TRAINING[name] in file:
            return "training"
        if _is_saving(name.lstrip("_")):
            return "saving"
    return None


def _is_saving(name: str) -> bool:
    return (
        name in ("async_save", "state_dict")
        or (name.startswith("get_") and name.endswith("state_dict"))
        or (name.startswith(SAVING) and not name.startswith(NOT_SAVING))
    )
