import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from _trainagent.trainers import resume
from tables import TableTest

NEW, OLD = "/out/checkpoint-20", "/out/checkpoint-10"


def pytorch_with(answers):
    """This is rank 0. `answers` has what rank 1 gives to each gather, or is None for no group."""

    def all_gather_object(values, own):
        values[:] = [own, answers.pop(0)]

    distributed = SimpleNamespace(
        is_available=lambda: True,
        is_initialized=lambda: answers is not None,
        get_world_size=lambda: 2,
        all_gather_object=all_gather_object,
    )
    return {"torch": SimpleNamespace(distributed=distributed)}


class Choose(TableTest):
    def setUp(self):
        self.warnings = []
        self.replace(resume, "say", lambda text: None)
        self.replace(resume, "warn", lambda problem, fix: self.warnings.append(problem))
        self.replace(resume, "_trained_in", set())

    def choose(self, found, judge=lambda path: None, own=None, rank_1=None, **options):
        with mock.patch.dict(sys.modules, pytorch_with(rank_1)):
            return resume.choose("/out", lambda: found, judge, own, **options)

    def test_one_rank(self):
        def outcome(found, torn, own):
            resume._trained_in.clear()
            self.warnings.clear()
            return self.choose(found, dict.fromkeys(torn, "torn").get, own), *self.warnings

        passed = {path: f"passing over {path}: torn" for path in (NEW, OLD)}
        going_back = f"the script names {OLD}, so --auto-resume does not use {NEW}"
        rows = {
            "a first run": ([], [], None, (None,)),
            "the newest": ([NEW, OLD], [], None, (NEW,)),
            "the newest is torn": ([NEW, OLD], [NEW], None, (OLD, passed[NEW])),
            "all are torn": ([NEW, OLD], [NEW, OLD], None, (None, passed[NEW], passed[OLD])),
            "a first run from another's checkpoint": ([], [], "/base", ("/base",)),
            "a later run of that script": ([NEW], [], "/base", (NEW,)),
            "the script goes back": ([NEW, OLD], [], f"{OLD}/", (OLD, going_back)),
            "it names the newest": ([NEW, OLD], [], NEW, (NEW,)),
            "it names a torn one": ([NEW, OLD], [OLD], OLD, (NEW, passed[OLD])),
            "and there is no other": ([OLD], [OLD], OLD, (None, passed[OLD])),
        }
        self.check(outcome, rows)

    def test_an_error_in_judging_passes_over_that_checkpoint(self):
        self.assertEqual(self.choose([NEW, OLD], lambda path: {OLD: None}[path]), OLD)
        self.assertIn("it can't be read: KeyError", self.warnings[0])

    def test_a_second_stage_does_not_resume_from_the_first(self):
        self.choose([])
        self.assertIsNone(self.choose([NEW]))
        self.assertIn("has already trained in /out", self.warnings[0])

    def test_the_list_of_rank_0_counts_and_every_rank_judges(self):
        rank_1 = [[], "it is cut short", True, None]
        self.assertEqual(self.choose([NEW, OLD], rank_1=rank_1), OLD)
        self.assertEqual(self.warnings, [f"passing over {NEW}: on rank 1, it is cut short"])

    def test_a_good_checkpoint_that_a_rank_does_not_see_fails_the_run(self):
        with self.assertRaisesRegex(FileNotFoundError, f"rank 1 can't read {NEW}"):
            self.choose([NEW], rank_1=[[], "it is missing", False])

    def test_but_not_where_each_node_saves_its_own(self):
        self.assertIsNone(self.choose([NEW], rank_1=[[], "it is missing"], is_shared=False))

    def test_what_shows_that_a_node_shares_the_volume(self):
        def has_content(names, path):
            with tempfile.TemporaryDirectory() as folder:
                for name in names:
                    Path(folder, name).touch()
                return resume._has_content(str(Path(folder, path)))

        rows = {
            "weights": (["rng_state_1.pth", "model.safetensors"], "", True),
            "only its own random state": (["rng_state_1.pth"], "", False),
            "a checkpoint that is one file": (["last.ckpt"], "last.ckpt", True),
            "nothing": ([], "last.ckpt", False),
        }
        self.check(has_content, rows)
