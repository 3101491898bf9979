"""Reads PyTorch's process groups, if the script has imported it. This module never imports it."""

from __future__ import annotations

import sys
from _weakref import ref

from .collector import without_gil
from .native import __builtins__ as __builtins__
from .native import variable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

# Each backend has a flight recorder of its own. Its function takes three flags: whether to give
# the entries, their stacks, and only the active ones. RCCL on AMD and Hygon goes by the name nccl.
RECORDERS = {
    "gloo": ("torch._C._distributed_c10d", "_dump_fr_trace"),
    "nccl": ("torch._C._distributed_c10d", "_dump_nccl_trace"),
    "hccl": ("torch_npu._C._distributed_c10d", "_dump_hccl_trace"),
}
# These only enqueue a collective, and a watchdog thread later records that it has completed.
ON_DEVICE = {"nccl", "hccl"}
# A group's first collective may take this long to set up its communicator.
FIRST_COLLECTIVE_SECONDS = 60
MAX_GROUPS = 32


class Group:
    def __init__(self, world: Any, group: Any, name: str) -> None:
        ranks = world.pg_group_ranks[group]
        # Disjoint groups can share a name, so the id has the first rank too.
        self.id = f"{name[:16]}@{min(ranks)}"
        self.backends = _backends(world, group)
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
        # A new group often gets the address of the one that was destroyed, so id() would not do.
        self._default: Callable[[], Any] = lambda: None

    def update(self, now: float) -> None:
        world = _world()
        default = world and world.default_pg
        self.has_left = default is None and self.rank is not None
        if default is None:
            return
        if default is not self._default():
            self.rank, self.world_size = default.rank(), default.size()
            self._default, self._groups = ref(default), {}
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

    def is_on_device(self) -> bool:
        return not ON_DEVICE.isdisjoint(self._used_backends())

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
        # NCCL numbers sends apart from collectives, so a pending one may have the lower number.
        if any(
            int(group["last_enqueued_collective"]) != int(group["last_completed_collective"])
            for status in statuses
            for group in status.values()
        ):
            return True
        return False if statuses and all(statuses) else None

    def oldest_pending(self) -> dict[str, Any] | None:
        """This takes tens of milliseconds and queries the device, so it is only for a stall."""
        for dump in self._dump(with_entries=True):
            entries = dump.get("entries", [])
            # The parts of a coalesced batch are never retired. The entry that ends the batch is.
            last_of = {_batch(entry): entry for entry in entries}
            for entry in entries:
                if _is_open(entry) and _is_open(last_of[_batch(entry)]):
                    return _describe_pending(entry, entries)
        return None

    def _dump(self, with_entries: bool) -> list[dict[str, Any]]:
        return (
            [] if self.has_left else [_dump(name, with_entries) for name in self._used_backends()]
        )

    def _used_backends(self) -> set[str]:
        return {name for each in self._groups.values() if each.entered for name in each.backends}


class _OldWorld:
    """torch_npu for PyTorch 2.0 brings a module of its own, which has the same in its globals."""

    def __init__(self, module: Any) -> None:
        self.default_pg = module.GroupMember.WORLD
        self.pg_names, self.pg_map = module._pg_names, module._pg_map
        self.pg_group_ranks = module._pg_group_ranks


def has_default_group() -> bool:
    return getattr(_world(), "default_pg", None) is not None


def _world() -> Any:
    module: Any = sys.modules.get("torch.distributed.distributed_c10d")
    try:
        return getattr(module, "_world", None) or _OldWorld(module)
    except AttributeError:
        return None


def _backends(world: Any, group: Any) -> list[str]:
    """Where the script names no backend, only the configuration has those that PyTorch chose."""
    told = str(world.pg_map[group][0])
    if told == "undefined":
        told = world.pg_backend_config[group]
    return [each for each in RECORDERS if each in told]


def _describe_pending(entry: dict[str, Any], entries: list[dict[str, Any]]) -> dict[str, Any]:
    """Where sizes differ, one rank may get through. So the collective before counts too."""
    group, number = entry.get("pg_id"), int(entry.get("collective_seq_id", 0))
    previous = next((each for each in entries if _batch(each)[:2] == (group, number - 1)), None)
    return {**_describe(entry), "number": number, "previous": previous and _describe(previous)}


def _describe(entry: dict[str, Any]) -> dict[str, str]:
    name = entry["profiling_name"].split(":", 1)[-1]
    return {"name": name[:60], "sizes": str(entry["input_sizes"])[1:-1][:60]}


def _batch(entry: dict[str, Any]) -> tuple[object, ...]:
    return tuple(map(entry.get, ("pg_id", "collective_seq_id", "p2p_seq_id")))


def _is_open(entry: dict[str, Any]) -> bool:
    """gloo's `state` is always "scheduled", so there only `retired` tells."""
    return not entry["retired"] and entry["state"] != "completed"


def _has_watchdog(backend: str) -> bool:
    """With a blocking wait there is none, and the recorder never learns of a completion."""
    name = f"{backend.upper()}_BLOCKING_WAIT"
    value = variable(f"TORCH_{name}") or variable(name)
    return value.lower() not in ("1", "y", "yes", "t", "true")


def _counter(group: Any) -> int:
    try:
        return int(without_gil(group._get_sequence_number_for_group))
    except Exception:
        # The group refuses for a backend that PyTorch doesn't know, but the backend has the method.
        try:
            backends = map(group._get_backend, group._device_types)
            return max(int(each._get_sequence_number_for_group()) for each in backends)
        except Exception:
            return 0


def _dump(backend: str, with_entries: bool) -> dict[str, Any]:
    """Empty where the backend has no recorder, an old one that takes no flags, or a stale one."""
    if not _has_watchdog(backend):
        return {}
    module, function = RECORDERS[backend]
    package, *attributes = module.split(".")
    try:
        found: Any = sys.modules[package]
        for name in (*attributes, function):
            found = getattr(found, name)
        return dict(sys.modules["_pickle"].loads(without_gil(found, with_entries, False, False)))
    except Exception:
        return {}
