"""The check `same-run`: has this run the settings of the one whose checkpoint it resumes?"""

from __future__ import annotations

import re
from argparse import Namespace
from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Any

from ..ledger import checks
from .agent import warn
from .ranks import of_all_ranks

# An elastic job changes it by itself, so a difference is only a warning.
WORLD_SIZE = "world_size"
MAX_NAMED, MAX_VALUE_LENGTH, MAX_DEPTH = 8, 60, 8

# A script's own settings that don't decide its result: its length, its name, and its evaluation.
INCIDENTAL_NAMES = re.compile(
    r"(.*\.)?((max|min|num|n|total|train|training)_)*(epochs?|steps|iters?|iterations)"
    r"|(.*\.)?(max_time|t_max|(local|node|global)_rank|world_size)"
    r"|((args|cfg|config|hparams)\.)?(name|id|version|rank|tags?|notes?|comment|description)"
    r"|(.*[._])?(run|exp|experiment|job|project)([._]?(name|id))?"
    r"|(.*[._])?(task_name|(val|eval|test)[._](?!split|size|ratio|frac).*)"
)
# And those with one of these words: where it writes, what it reports, and what it runs on.
INCIDENTAL_WORDS = frozenset(
    "dir dirpath folder root cache tmp save ckpt checkpoint checkpoints checkpointing resume "
    "log logger logging wandb mlflow tensorboard verbose progress profiler "
    "timestamp date workers prefetch pin device devices gpus nodes host hostname addr port".split()
)


class Earlier:
    """The run that saved `path`. With `is_chosen` the script goes back to it on purpose."""

    def __init__(
        self,
        path: str | None = None,
        settings: dict[str, Any] | None = None,
        option: str = "",
        is_chosen: bool = False,
    ) -> None:
        self.path, self.settings = path, settings or {}
        self._option, self._is_chosen = option, is_chosen

    def check(self, current: dict[str, Any]) -> None:
        """Every rank calls this, and rank 0's settings count."""
        if not self.settings:
            return
        changes = of_all_ranks(differences(self.settings, current))[0]
        if list(changes) == [WORLD_SIZE]:
            warn(
                f"{self.path} is of a run with other ranks: {changes[WORLD_SIZE]}",
                "for the same batches as before, use the same number of ranks",
            )
        elif changes:
            self._object(list(changes.values()))

    def _object(self, changes: list[str]) -> None:
        more = [f"{len(changes) - MAX_NAMED} more"] if len(changes) > MAX_NAMED else []
        problem = f"{self.path} is of another run: {'; '.join(changes[:MAX_NAMED] + more)}"
        if self._is_chosen:
            warn(problem, "mind that the optimizer gets its settings from the checkpoint")
            return
        checks.refuse(
            "same-run",
            problem,
            f"give a new run another {self._option}; to go on with the old run, undo the change, "
            "or keep it and add --skip-check same-run",
        )


def differences(saved: dict[str, Any], current: dict[str, Any]) -> dict[str, str]:
    """A setting that only one side knows proves nothing. Texts are compared, for NaN's sake."""
    return {
        name: f"{name} was {_shown(saved[name])} and is now {_shown(value)}"
        for name, value in current.items()
        if name in saved and saved[name] != value and repr(saved[name]) != repr(value)
    }


def flatten(value: Any, name: str = "", depth: int = 0) -> dict[str, Any]:
    """The plain values within `value`, by dotted names. Other objects can't be compared."""
    value = value.value if isinstance(value, Enum) else value
    value = vars(value) if isinstance(value, Namespace) else value
    if _is_plain(value):
        return {name: value}
    if isinstance(value, Sequence) and all(_is_plain(each) for each in value):
        return {name: list(value)}
    found: dict[str, Any] = {}
    if isinstance(value, (Mapping, list, tuple)) and depth < MAX_DEPTH:
        for key in value if isinstance(value, Mapping) else range(len(value)):
            try:
                found.update(flatten(value[key], f"{name}.{key}" if name else str(key), depth + 1))
            except Exception:
                pass  # OmegaConf raises for a value that it can't resolve.
    return found


def decisive(settings: Any) -> dict[str, Any]:
    """Those of a script's own settings that may decide its result. A path may differ by pod."""
    return {
        name: value
        for name, value in flatten(settings).items()
        if not INCIDENTAL_NAMES.fullmatch(name.lower())
        and INCIDENTAL_WORDS.isdisjoint(re.split(r"[\W_]", name.lower()))
        and not str(value).startswith("/")
    }


def _is_plain(value: Any) -> bool:
    """A subclass, such as NumPy's float, would keep PyTorch from loading the checkpoint."""
    return value is None or type(value) in (bool, int, float, str)


def _shown(value: Any) -> str:
    text = repr(value)
    return text if len(text) <= MAX_VALUE_LENGTH else f"{text[:MAX_VALUE_LENGTH]}..."
