import os
from unittest import mock

from _trainagent import reporter
from tables import TableTest


def rank_of(variables):
    with mock.patch.dict(os.environ, [each.split("=") for each in variables.split()], clear=True):
        return reporter._rank_from_environment()


class RankFromEnvironment(TableTest):
    def test_launchers(self):
        rows = {
            "torchrun": ("RANK=5 LOCAL_RANK=1 LOCAL_WORLD_SIZE=4", 5),
            "DeepSpeed": ("RANK=5 LOCAL_RANK=1 LOCAL_SIZE=4", 5),
            "rank 0": ("RANK=0 LOCAL_RANK=0 LOCAL_WORLD_SIZE=4", 0),
            "Lightning": ("RANK=1 NODE_RANK=1 NNODES=2 WORLD_SIZE=8 LOCAL_RANK=2", 6),
            "Lightning on one node": ("WORLD_SIZE=4 LOCAL_RANK=3", 3),
            "a helper, which has the node's variables": ("RANK=1 WORLD_SIZE=2", None),
        }
        self.check(rank_of, rows)

    def test_bad_values(self):
        rows = {
            "the -1 of a script that is not distributed": ("RANK=0 LOCAL_RANK=-1", None),
            "an empty value": ("RANK=0 LOCAL_RANK=", None),
            "a word": ("RANK=first LOCAL_RANK=0 LOCAL_SIZE=1", None),
            "a huge number": ("RANK=12345678901 LOCAL_RANK=0 LOCAL_SIZE=1", None),
            "no nodes": ("NNODES=0 WORLD_SIZE=2 LOCAL_RANK=1", 1),
        }
        self.check(rank_of, rows)
