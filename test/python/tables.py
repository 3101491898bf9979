"""What the hook's unit tests share."""

import unittest
from unittest import mock

SITE = "/env/lib/python3.12/site-packages"

# Frames, as function, file and line.
TRAIN = ("main", "/work/train.py", 7)
DATA = ("read_sample", "/work/data.py", 88)
BACKWARD = ("_engine_run_backward", f"{SITE}/torch/autograd/graph.py", 1)


def c10d(function):
    return (function, f"{SITE}/torch/distributed/distributed_c10d.py", 1)


class TableTest(unittest.TestCase):
    def check(self, function, rows):
        """Each row is the function's arguments, and then its result. The keys are the titles."""
        for title, (*arguments, expected) in rows.items():
            with self.subTest(title):
                self.assertEqual(function(*arguments), expected)

    def replace(self, owner, name, value):
        """Replaces an attribute until the test ends."""
        patch = mock.patch.object(owner, name, value)
        patch.start()
        self.addCleanup(patch.stop)
