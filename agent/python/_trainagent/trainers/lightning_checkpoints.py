"""Where a Lightning run's checkpoints are, and what can be known of them without loading them."""

from __future__ import annotations

import glob
import os
import re
from typing import Any

from . import files, resume, same_run
from .peek import peek

# The file that DeepSpeed and FSDP each write last into a checkpoint that is a folder.
LAST_FILES = ("latest", "meta.pt")


def folders_of(trainer: Any) -> list[str]:
    """Where the script's own checkpoints go. The first also gets those of a stop."""
    own = [getattr(each, "dirpath", None) for each in trainer.checkpoint_callbacks]
    default = os.path.join(trainer.default_root_dir, "checkpoints")
    return [str(each) for each in own if each] or [default]


def hyperparameters(of_model: Any, of_datamodule: Any) -> dict[str, Any]:
    return {**same_run.decisive({"datamodule": of_datamodule}), **same_run.decisive(of_model)}


class Checkpoints(resume.Checkpoints):
    def __init__(self, trainer: Any) -> None:
        self._folders = folders_of(trainer)
        super().__init__(self._folders[0], _option_of(trainer, self._folders[0]))
        self._is_first_on_node = trainer.local_rank == 0
        self.version = getattr(trainer.logger, "version", None) if trainer.is_global_zero else None

    def find(self) -> list[str]:
        found = [path for each in self._folders for path in _checkpoints_in(glob.escape(each))]
        # Each run of a logger gets a new folder, so the earlier runs' are looked at too.
        if not found and self.folder.endswith(f"/version_{self.version}/checkpoints"):
            runs = os.path.dirname(os.path.dirname(self.folder))
            found = _checkpoints_in(os.path.join(glob.escape(runs), "version_*", "checkpoints"))
        return sorted(set(found), key=lambda each: (os.path.getmtime(each), each), reverse=True)

    def why_unusable(self, path: str, is_whole: bool) -> str | None:
        if not self._is_first_on_node:
            return None
        if self.is_unfinished(path) and not is_whole:
            return "it is unfinished"
        torn = files.why_torn(path)
        if torn or os.path.isdir(path):
            return torn
        return None if "optimizer_states" in peek(path) else "it has only the weights"

    def is_unfinished(self, path: str) -> bool:
        return os.path.isdir(path) and not any(name in LAST_FILES for name in os.listdir(path))

    def is_last(self, path: str) -> bool:
        """Lightning has already turned `last` into a path, which may be older than a stop's."""
        folder, name = os.path.split(path)
        is_own = os.path.realpath(folder) in map(os.path.realpath, self._folders)
        return is_own and re.fullmatch(r"last(-v\d+)?\.ckpt", name) is not None

    def record_of(self, path: str) -> dict[str, Any]:
        # FSDP and DeepSpeed keep all that is no tensor in one file of their folder.
        inner = [f"{glob.escape(path)}/{each}" for each in ("meta.pt", "*/*model_states.pt")]
        saved = peek(next((file for each in inner for file in glob.glob(each)), path))
        own = (saved.get(each, {}) for each in ("hyper_parameters", "datamodule_hyper_parameters"))
        return dict(saved.get(resume.RECORD) or {"settings": hyperparameters(*own)})


def _checkpoints_in(pattern: str) -> list[str]:
    """The agent puts `torn-` before the name of a checkpoint in which a rank has died."""
    found = glob.glob(os.path.join(pattern, "**", "*.ckpt"), recursive=True)
    return [
        each
        for each in found
        if os.path.exists(each) and not os.path.basename(each).startswith("torn-")
    ]


def _option_of(trainer: Any, folder: str) -> str:
    """The setting from which Lightning has derived the folder."""
    root, logger = trainer.default_root_dir, trainer.logger
    base = getattr(logger, "save_dir", None) or root
    runs = os.path.join(base, str(logger.name)) if logger else base
    derived = re.escape(os.path.realpath(runs)) + ("/[^/]+" if logger else "") + "/checkpoints"
    if not re.fullmatch(derived, os.path.realpath(folder)):
        return "dirpath of ModelCheckpoint"
    is_root = os.path.realpath(base) == os.path.realpath(root)
    return "default_root_dir" if is_root else "save_dir of the logger"
