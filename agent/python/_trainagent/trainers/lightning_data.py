"""Brings a Lightning run back to its place in the data, and to its random numbers.

Lightning restores the number of the batch, but starts the loader anew. So the random state with
which each epoch's loader began is kept, and a resumed run starts the loader with it once more.
"""

from __future__ import annotations

import base64
import json
import sys
import zlib
from typing import Any

from . import random_state
from .agent import say, warn


class Place:
    """One rank's place during one `fit`."""

    def __init__(self) -> None:
        # The random state at each of the moments `iter`, `first batch`, `validation` and `save`.
        self._states: dict[str, Any] = {}
        self._datamodule_began = ""
        # What the checkpoint held, until the run is back at that place.
        self._saved: dict[str, Any] | None = None

    def note(self, trainer: Any, moment: str) -> None:
        self._states[moment] = _read(trainer)

    def dump(self, trainer: Any, repeats_validation: bool = False) -> str:
        """A text, which any strategy can save, and which PyTorch loads without asking."""
        place = {
            "iter": self._states.get("iter"),
            "first batch": self._states.get("first batch"),
            "save": self._states["validation"] if repeats_validation else _read(trainer),
            "datamoduleMoves": _state_of_datamodule(trainer) != self._datamodule_began,
        }
        text = json.dumps(place, default=lambda array: array.tolist())
        return base64.b64encode(zlib.compress(text.encode())).decode()

    def load(self, dumped: str | None) -> None:
        """Without the states, a sampler that goes by the epoch's number still finds its place."""
        self._saved = json.loads(zlib.decompress(base64.b64decode(dumped))) if dumped else {}

    def before_epoch(self, trainer: Any) -> None:
        """Comes before the hooks that start an epoch, which may draw random numbers."""
        if self._saved:
            _restore(trainer, self._saved["save"])

    def before_batches(self, trainer: Any, has_new_iterator: bool) -> None:
        saved, self._saved = self._saved, None
        if saved is None or not self._go_on(trainer, saved, has_new_iterator):
            self.note(trainer, "first batch")
        is_moving = saved and saved["datamoduleMoves"]
        self._datamodule_began = "" if is_moving else _state_of_datamodule(trainer)

    def _go_on(self, trainer: Any, saved: dict[str, Any], has_new_iterator: bool) -> bool:
        """True if it has started the epoch's loader again, and skipped what had been trained on."""
        loop, fetcher = trainer.fit_loop.epoch_loop, trainer.fit_loop._data_fetcher
        done = loop.batch_progress.current.ready
        if done:
            # Before 2.5, Lightning has called the hooks that start the epoch a second time.
            _restore(trainer, saved.get("save"))
        if done and loop._num_ready_batches_reached():
            # Left to itself, Lightning adds a batch to the epoch that has ended.
            fetcher.done, fetcher.batches = True, []
            return False
        if any(_is_stateful(each) for each in loaders_of(trainer)) or _is_fetched_by_step(fetcher):
            return False
        if done == 0:
            # Lightning made its iterator before the sampler knew the epoch.
            if not has_new_iterator:
                iter(fetcher)
            return False
        if saved.get("datamoduleMoves"):
            say("the data module has a state that moves, so the place in the data is left to it")
            return False

        say(f"skipping the {done} batches of epoch {trainer.current_epoch} that were trained on")
        now = _read(trainer)
        # Persistent workers draw their seed in the first epoch alone.
        if trainer.current_epoch == 0:
            trainer.fit_loop._combined_loader.reset()
        _restore(trainer, saved.get("iter"))
        iter(fetcher)
        _restore(trainer, saved.get("first batch"))
        self.note(trainer, "first batch")
        _skip(fetcher, iterator_of(trainer), done)
        _restore(trainer, now)
        return True


def loaders_of(trainer: Any) -> list[Any]:
    combined = trainer.fit_loop._combined_loader
    return [] if combined is None else list(combined.flattened)


def iterator_of(trainer: Any) -> Any:
    return trainer.fit_loop._combined_loader._iterator


def warn_if_place_is_lost(trainer: Any) -> None:
    problem = "a run that resumes within an epoch will repeat some of its data, since"
    if _is_fetched_by_step(trainer.fit_loop._data_fetcher):
        if not all(_is_stateful(each) for each in loaders_of(trainer)):
            warn(f"{problem} training_step fetches its own batches", "give the loader a state_dict")
    elif len({_is_stateful(each) for each in loaders_of(trainer)}) > 1:
        warn(
            f"{problem} only some loaders have a state_dict", "give one to all of them, or to none"
        )


def _skip(fetcher: Any, mode: Any, count: int) -> None:
    if not all(_has_indices(each) and count < len(each) for each in mode.iterators):
        for _ in range(count):
            next(fetcher, None)
        return
    for iterator in mode.iterators:
        # Only the batches that workers have already been asked for are loaded.
        asked_for = min(count, getattr(iterator, "_send_idx", 0))
        for _ in range(count - asked_for):
            iterator._next_index()
        for _ in range(asked_for):
            next(iterator)
    fetcher.fetched = mode._idx = count


def _has_indices(iterator: Any) -> bool:
    loading = sys.modules["torch"].utils.data.dataloader
    return (
        isinstance(iterator, loading._BaseDataLoaderIter)
        and iterator._dataset_kind == loading._DatasetKind.Map
        and hasattr(iterator._index_sampler, "__len__")
    )


def _is_stateful(loader: Any) -> bool:
    """Lightning restores the state of a loader, and the script that of a sampler."""
    return any(hasattr(each, "load_state_dict") for each in _with_samplers(loader))


def _is_fetched_by_step(fetcher: Any) -> bool:
    return type(fetcher).__name__ == "_DataLoaderIterDataFetcher"


def _state_of_datamodule(trainer: Any) -> str:
    return "" if trainer.datamodule is None else repr(trainer.datamodule.state_dict())


def _with_samplers(loader: Any) -> list[Any]:
    batches = getattr(loader, "batch_sampler", None)
    return [loader, batches, getattr(loader if batches is None else batches, "sampler", None)]


def _generators(trainer: Any) -> list[Any]:
    owners = [owner for each in loaders_of(trainer) for owner in _with_samplers(each)]
    found = [getattr(each, "generator", None) for each in owners]
    return [each for each in found if isinstance(each, sys.modules["torch"].Generator)]


def _read(trainer: Any) -> dict[str, Any]:
    return random_state.read(trainer.strategy.root_device, _generators(trainer))


def _restore(trainer: Any, state: dict[str, Any] | None) -> None:
    if state:
        random_state.restore(state, trainer.strategy.root_device, _generators(trainer))
