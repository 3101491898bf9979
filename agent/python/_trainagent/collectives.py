"""Reads PyTorch's process groups, if the script has imported it. This module never imports it."""

from __future__ import annotations

import sys

from .collector import without_gil
from .native import __builtins__ as __builtins__

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Each backend has a flight recorder of its own. Its function takes three flags: whether to give
# the entries, their stacks, and only the active ones. RCCL on AMD and Hygon goes by the name nccl.
RECORDERS = {
    "gloo": ("torch._C._distributed_c10d", "_dump_fr_trace"),
    "nccl": ("torch._C._distributed_c10d", "_dump_nccl_trace"),
    "hccl": ("torch_npu._C._distributed_c10d", "_dump_hccl_trace"),
}
# A group's first collective may take this long to set up its communicator.
FIRST_COLLECTIVE_SECONDS = 60
MAX_GROUPS = 32


class Group:
    def __init__(self, world: Any, group: Any, name: str) -> None:
        ranks = world.pg_group_ranks[group]
        # Disjoint groups can share a name, so the id has the first rank too.
        self.id = f"{name[:16]}@{min(ranks)}"
        self.backends = [each for each in RECORDERS if each in str(world.pg_map[group][0])]
        self.entered = 0
        self.entered_at = 0.0


class Collectives:
    """The counters outlast their groups, so that a rank that has left can still be compared."""

    def __init__(self) -> None:
        self.rank: int | None = None
        self.world_size: int | None = None
        self.has_left = False
        self.advanced_at = 0.0
        self._groups: dict[str, Group] = {}
        self._default_id: int | None = None

    def update(self, now: float) -> None:
        world = _world()
        default = world and world.default_pg
        self.has_left = default is None and self.rank is not None
        if default is None:
            self._default_id = None
            return
        if id(default) != self._default_id:
            self.rank, self.world_size = default.rank(), default.size()
            self._default_id, self._groups = id(default), {}
        for group, name in list(world.pg_names.items()):
            known = self._groups.get(name)
            if known is None:
                known = self._groups[name] = Group(world, group, name)
            entered = _counter(group)
            if entered != known.entered:
                known.entered = entered
                known.entered_at = self.advanced_at = now

    def counters(self) -> list[tuple[str, int]]:
        """Each group's id and counter. The group that was used last comes first."""
        groups = sorted(self._groups.values(), key=lambda each: -each.entered_at)
        return [(each.id, each.entered) for each in groups[:MAX_GROUPS]]

    def total(self) -> int:
        return sum(each.entered for each in self._groups.values())

    def has_new_group(self, now: float) -> bool:
        """A group's first collective adds it to the recorder's status, which has no lock."""
        return any(
            each.entered == 1 and now < each.entered_at + FIRST_COLLECTIVE_SECONDS
            for each in self._groups.values()
        )

    def is_pending(self) -> bool | None:
        """Whether a collective was entered and has not completed. None if no recorder tells."""
        dumps = self._dump(with_entries=False)
        statuses = [each.get("pg_status", {}) for each in dumps]
        if any(
            int(group["last_enqueued_collective"]) > int(group["last_completed_collective"])
            for status in statuses
            for group in status.values()
        ):
            return True
        return False if statuses and all(statuses) else None

    def oldest_pending(self) -> dict[str, str] | None:
        """This takes tens of milliseconds and queries the device, so it is only for a stall."""
        for dump in self._dump(with_entries=True):
            for entry in dump.get("entries", []):
                # gloo's `state` is always "scheduled", so only `retired` tells.
                if not entry["retired"] and entry["state"] != "completed":
                    name = entry["profiling_name"].split(":", 1)[-1]
                    return {"name": name[:60], "sizes": str(entry["input_sizes"])[1:-1][:60]}
        return None

    def _dump(self, with_entries: bool) -> list[dict[str, Any]]:
        used = {name for each in self._groups.values() if each.entered for name in each.backends}
        return [] if self.has_left else [_dump(name, with_entries) for name in used]


def has_default_group() -> bool:
    return getattr(_world(), "default_pg", None) is not None


def _world() -> Any:
    return getattr(sys.modules.get("torch.distributed.distributed_c10d"), "_world", None)


def _counter(group: Any) -> int:
    try:
        return int(without_gil(group._get_sequence_number_for_group))
    except Exception:
        # The group refuses for a backend that PyTorch doesn't know, but the backend has the method.
        try:
            return int(group._get_backend(group._device_types[0])._get_sequence_number_for_group())
        except Exception:
            return 0


def _dump(backend: str, with_entries: bool) -> dict[str, Any]:
    """Empty where the backend has no recorder, or an old one that takes no flags."""
    module, function = RECORDERS[backend]
    package, *attributes = module.split(".")
    try:
        found: Any = sys.modules[package]
        for name in (*attributes, function):
            found = getattr(found, name)
        return dict(sys.modules["_pickle"].loads(without_gil(found, with_entries, False, False)))
    except Exception:
        return {}
