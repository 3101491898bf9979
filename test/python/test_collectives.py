import os
import pickle
import sys
from types import SimpleNamespace
from unittest import mock

from _trainagent.collectives import MAX_GROUPS, Collectives
from tables import TableTest


class Group:
    def __init__(self, entered):
        self.entered = entered

    def rank(self):
        return 2

    def size(self):
        return 4

    def _get_sequence_number_for_group(self):
        return self.entered


def status(*groups):
    """Each group is the last collective that was entered, and the last that completed."""
    keys = ("last_enqueued_collective", "last_completed_collective")
    return {"pg_status": {str(at): dict(zip(keys, each)) for at, each in enumerate(groups)}}


def entry(number, name, retired=False, state="scheduled"):
    known = {"pg_id": 0, "collective_seq_id": number, "p2p_seq_id": 0, "input_sizes": [[8, 2]]}
    return {**known, "profiling_name": name, "retired": retired, "state": state}


class WithPyTorch(TableTest):
    """Stands in for the few private parts of PyTorch that the hook reads."""

    def setUp(self):
        self.world = SimpleNamespace(default_pg=None, pg_names={}, pg_map={}, pg_group_ranks={})
        self.recorders = SimpleNamespace()
        modules = {
            "torch": SimpleNamespace(_C=SimpleNamespace(_distributed_c10d=self.recorders)),
            "torch.distributed.distributed_c10d": SimpleNamespace(_world=self.world),
        }
        patch = mock.patch.dict(sys.modules, modules)
        patch.start()
        self.addCleanup(patch.stop)
        self.collectives = Collectives()

    def add_group(self, name, entered=0, ranks=(0, 1, 2, 3), backend="gloo"):
        group, world = Group(entered), self.world
        world.default_pg = world.default_pg or group
        world.pg_names[group], world.pg_map[group] = name, (backend, None)
        world.pg_group_ranks[group] = {rank: at for at, rank in enumerate(ranks)}
        return group

    def destroy_groups(self):
        self.world.default_pg = None
        self.world.pg_names.clear()

    def record(self, dump, function="_dump_fr_trace"):
        setattr(self.recorders, function, lambda *flags: pickle.dumps(dump))

    def at(self, now):
        self.collectives.update(now)
        return self.collectives


class Counters(WithPyTorch):
    def test_nothing_is_known_before_the_first_group(self):
        seen = self.at(1)
        self.assertEqual((seen.rank, seen.has_left, seen.counters()), (None, False, []))

    def test_the_default_group_gives_the_rank(self):
        self.add_group("0")
        self.assertEqual((self.at(1).rank, self.at(1).world_size), (2, 4))

    def test_only_a_new_collective_is_an_advance(self):
        group = self.add_group("0", entered=5)
        self.at(1)
        self.assertEqual(self.at(2).advanced_at, 1)
        group.entered += 1
        self.assertEqual(self.at(3).advanced_at, 3)

    def test_the_latest_group_comes_first_and_has_its_first_rank_in_its_id(self):
        self.add_group("0", entered=5)
        self.at(1)
        self.add_group("1", entered=3, ranks=(3, 2))
        self.assertEqual(self.at(2).counters(), [("1@2", 3), ("0@0", 5)])

    def test_the_total_has_the_groups_that_the_list_leaves_out(self):
        for name in range(100):
            self.add_group(str(name), entered=2)
        self.assertEqual((len(self.at(1).counters()), self.at(1).total()), (MAX_GROUPS, 200))

    def test_counters_outlast_their_groups_until_there_is_a_new_world(self):
        self.add_group("0", entered=5)
        self.at(1)
        self.destroy_groups()
        self.assertEqual((self.at(2).has_left, self.at(2).total()), (True, 5))
        self.add_group("new", entered=1)
        self.assertEqual((self.at(3).has_left, self.at(3).total()), (False, 1))

    def test_a_new_world_at_the_address_of_the_old_one_gives_its_own_rank(self):
        for rank in range(20):
            self.add_group("0").rank = lambda rank=rank: rank
            self.assertEqual(self.at(rank).rank, rank)
            self.destroy_groups()
            self.world.pg_map.clear(), self.world.pg_group_ranks.clear()

    def test_torch_npu_for_pytorch_2_0_has_its_groups_in_globals(self):
        group = self.add_group("0", entered=5, backend="hccl")
        tables = {f"_{name}": table for name, table in vars(self.world).items()}
        module = SimpleNamespace(GroupMember=SimpleNamespace(WORLD=group), **tables)
        sys.modules["torch.distributed.distributed_c10d"] = module
        self.assertEqual((self.at(1).rank, self.at(1).total()), (2, 5))

    def test_a_group_that_refuses_is_read_through_its_backend(self):
        group = self.add_group("0")
        group._get_sequence_number_for_group = mock.Mock(side_effect=RuntimeError)
        self.assertEqual(self.at(1).total(), 0)
        group._device_types, group._get_backend = ["npu"], {"npu": Group(9)}.get
        self.assertEqual(self.at(2).total(), 9)

    def test_a_group_is_new_during_its_first_collective(self):
        group = self.add_group("0")

        def is_new(entered, now):
            group.entered = entered
            return self.at(10).has_new_group(now)

        rows = {
            "unused": (0, 11, False),
            "in its first": (1, 11, True),
            "a minute later": (1, 70, False),
            "in its second": (2, 11, False),
        }
        self.check(is_new, rows)


class Recorder(WithPyTorch):
    def test_is_pending(self):
        self.add_group("0", entered=5)

        def is_pending(dump):
            self.record(dump)
            return self.at(1).is_pending()

        rows = {
            "all have completed": (status((5, 5)), False),
            "one group is behind": (status((5, 5), (3, 2)), True),
            "a send after many collectives": (status((1, 57)), True),
            "numbers that come as text": (status(("10", "9")), True),
            "a recorder that is off": (status(), None),
            "one without a status": ({}, None),
        }
        self.check(is_pending, rows)

    def test_each_backend_in_use_must_tell(self):
        self.add_group("0", entered=5)
        self.record(status((5, 5)))
        device = self.add_group("1", backend="cuda:nccl")
        self.assertIs(self.at(1).is_pending(), False)
        device.entered = 1
        self.assertIsNone(self.at(2).is_pending())
        self.record(status((1, 0)), "_dump_nccl_trace")
        self.assertIs(self.at(3).is_pending(), True)

    def test_the_backend_that_pytorch_chose_is_asked(self):
        group = self.add_group("0", entered=5, backend="undefined")
        self.world.pg_backend_config = {group: "cpu:gloo,cuda:nccl"}
        self.record(status((5, 4)), "_dump_nccl_trace")
        self.assertEqual((self.at(1).is_on_device(), self.at(1).is_pending()), (True, True))

    def test_a_recorder_without_a_watchdog_tells_nothing(self):
        self.add_group("0", entered=5, backend="nccl")
        self.record(status((-1, -1)), "_dump_nccl_trace")

        def is_pending(name, value):
            with mock.patch.dict(os.environ, {name: value}):
                return self.at(1).is_pending()

        rows = {
            "a blocking wait": ("TORCH_NCCL_BLOCKING_WAIT", "1", None),
            "by its old name": ("NCCL_BLOCKING_WAIT", "True", None),
            "one that is off": ("TORCH_NCCL_BLOCKING_WAIT", "0", False),
        }
        self.check(is_pending, rows)

    def test_a_rank_that_has_left_is_not_asked(self):
        self.add_group("0", entered=5)
        self.record(status((5, 4)))
        self.at(1)
        self.destroy_groups()
        self.assertIsNone(self.at(2).is_pending())

    def test_oldest_pending(self):
        self.add_group("0", entered=5)

        def oldest(entries):
            self.record({"entries": entries})
            return self.at(1).oldest_pending()

        done = [entry(1, "gloo:barrier", retired=True), entry(2, "nccl:gather", state="completed")]
        part = entry(3, "nccl:all_gather")
        third = {"sizes": "[8, 2]", "number": 3}
        rows = {
            "none": (done, None),
            "the first of two": (
                [*done, entry(3, "nccl:all_reduce"), entry(4, "nccl:broadcast")],
                {"name": "all_reduce", **third, "previous": {"name": "gather", "sizes": "[8, 2]"}},
            ),
            "no part of a finished batch": ([part, entry(3, "nccl:coalesced", True)], None),
            "the first part of an open one": (
                [part, entry(3, "nccl:coalesced")],
                {"name": "all_gather", **third, "previous": None},
            ),
        }
        self.check(oldest, rows)
