import os
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from _trainagent.trainers import resume, transformers_resume
from tables import TableTest

GOOD, CUT, UNFINISHED = None, "it is cut short", "it is unfinished"


class Refused(Exception):
    pass


def refuse(check, problem, fix):
    raise Refused(f"{check}: {fix}")


class Folder(resume.Checkpoints):
    """`flaws` has each checkpoint, the newest first. `origins` has what their runs had named."""

    def __init__(self, flaws, origins=None, folder="out"):
        super().__init__(folder, "output_dir")
        self.flaws, self.origins = flaws, origins or {}
        for name in flaws:
            os.makedirs(name, exist_ok=True)

    def find(self):
        return list(self.flaws)

    def why_unusable(self, path, is_whole):
        return None if is_whole else self.flaws[path]

    def is_unfinished(self, path):
        return self.flaws[path] == UNFINISHED

    def is_last(self, path):
        return path == "last"

    def record_of(self, path):
        return resume.new_record(self.origins[path], {})


class InFolder(TableTest):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(folder.name)


class Choose(InFolder):
    def setUp(self):
        super().setUp()
        self.warnings, self.ledger = [], []
        self.replace(resume, "say", lambda text: None)
        self.replace(resume, "warn", lambda problem, fix: self.warnings.append(problem))
        self.replace(resume, "of_all_ranks", lambda value: [value])
        self.replace(resume, "_trained_in", set())
        self.replace(resume.checks, "refuse", refuse)
        self.replace(resume.checks, "job_checkpoints", lambda: self.ledger)

    def choose(self, checkpoints, named=None):
        resume._trained_in.clear()
        try:
            return resume.choose(checkpoints, named)[0]
        except Refused as refusal:
            return str(refusal)

    def test_the_newest_that_can_be_used(self):
        refused = "resume: put a whole checkpoint there, or start anew with another output_dir"

        def outcome(flaws, states):
            self.ledger = [{"path": name, "state": state} for name, state in states.items()]
            return self.choose(Folder(flaws))

        rows = {
            "a first run": ({}, {}, None),
            "the newest": ({"2": GOOD, "1": GOOD}, {}, "2"),
            "the newest is damaged": ({"2": CUT, "1": GOOD}, {}, "1"),
            "all are": ({"2": CUT, "1": CUT}, {}, refused),
            "the only one is": ({"1": CUT}, {}, refused),
            "the first save never ended": ({"1": UNFINISHED}, {}, None),
            "two can't both be the first": ({"2": UNFINISHED, "1": UNFINISHED}, {}, refused),
            "the ledger knows it is torn": ({"2": GOOD, "1": GOOD}, {"2": "torn"}, "1"),
            "or whole": ({"2": UNFINISHED, "1": GOOD}, {"2": "whole"}, "2"),
            "or nothing": ({"2": UNFINISHED, "1": GOOD}, {"2": "open"}, "1"),
        }
        self.check(outcome, rows)

    def test_what_the_script_names(self):
        three = {"3": GOOD, "2": GOOD, "1": GOOD}
        rows = {
            "a first run from another's checkpoint": ({}, {}, "/base", "/base"),
            "whose first save never ended": ({"1": UNFINISHED}, {}, "/base", "/base"),
            "a later run of that script": (three, {}, "/base", "3"),
            "the script goes back": (three, {}, "1/", "1"),
            "and has saved since": (three, {"2": "1"}, "1", "2"),
            "but not to the end": ({**three, "2": CUT}, {"2": "1"}, "1", "1"),
            "what it named has been deleted since": (three, {"2": "0"}, "0", "2"),
            "it goes back further": (three, {"3": "2"}, "1", "1"),
            "it names a damaged one": ({**three, "2": CUT}, {}, "2", "1"),
            "it asks for its latest": ({"2": GOOD, "last": GOOD}, {}, "last", "2"),
        }
        self.check(lambda flaws, origins, named: self.choose(Folder(flaws, origins), named), rows)

    def test_an_error_in_judging_passes_over_that_checkpoint(self):
        folder = Folder({"2": GOOD, "1": GOOD})
        folder.why_unusable = lambda path, _: {"1": None}[path]
        self.assertEqual(self.choose(folder), "1")
        self.assertEqual(self.warnings, ["passing over 2: it can't be read: KeyError('2')"])

    def test_a_second_stage_does_not_resume_from_the_first(self):
        self.choose(Folder({}))
        self.assertIsNone(resume.choose(Folder({"1": GOOD}), None)[0])
        self.assertIn("has already trained in out", self.warnings[0])

    def test_ranks_that_see_different_things(self):
        def outcome(flaws, of_rank_1):
            view = resume._View(Folder(of_rank_1), None)
            for name in of_rank_1.keys() - flaws.keys():
                os.rmdir(name)
            answers = [view, *of_rank_1.values()]
            self.replace(resume, "of_all_ranks", lambda own: [own, answers and answers.pop(0)])
            return self.choose(Folder(flaws))

        refused = "resume: put output_dir on a volume that all nodes share"
        rows = {
            "each one judges": ({"2": GOOD, "1": GOOD}, {"2": CUT, "1": GOOD}, "1"),
            "rank 1 has only its own shard": ({"1": GOOD}, {"1": UNFINISHED}, refused),
            "rank 0 has lost its disk": ({}, {"1": UNFINISHED}, refused),
        }
        self.check(outcome, rows)

    def test_a_folder_that_is_named_after_this_start(self):
        def is_warned_of(pattern, is_typed):
            folder, self.warnings = time.strftime(pattern), []
            with mock.patch.object(sys, "argv", ["train.py", folder * is_typed]):
                self.choose(Folder({}, folder=folder))
            return self.warnings != []

        rows = {
            "ms-swift's": ("out/v0-%Y%m%d-%H%M%S", False, True),
            "Hydra's": ("outputs/%Y-%m-%d/%H-%M-%S", False, True),
            "one that the user has typed": ("out/%Y%m%d-%H%M%S", True, False),
            "an old one": ("out/v0-20240101-120000", False, False),
        }
        self.check(is_warned_of, rows)


class OfTransformers(InFolder):
    def test_what_can_be_used(self):
        def why_unusable(names, is_sharded=False, is_whole=False):
            path = tempfile.mkdtemp(prefix="at", suffix="-1", dir=".")
            for name in names.split():
                Path(path, name).parent.mkdir(exist_ok=True)
                Path(path, name).write_text("{}")
            args = SimpleNamespace(output_dir=".", process_index=0, local_process_index=0)
            trainer = SimpleNamespace(
                args=args, is_deepspeed_enabled=is_sharded, is_fsdp_enabled=False
            )
            return transformers_resume.Checkpoints(trainer).why_unusable(path, is_whole)

        state, rest = "trainer_state.json", "trainer_state.json optimizer.pt scheduler.pt"
        no_shards = "save_only_model has left out what DeepSpeed and FSDP resume from"
        rows = {
            "a named adapter": (f"{rest} mine/adapter_model.bin", None),
            "unknown weights": (f"{rest} tuner.dat", "the model is missing"),
            "whose save the ledger has seen": (f"{rest} tuner.dat", False, True, None),
            "only the model": (f"{state} pytorch_model.bin", None),
            "but under DeepSpeed": (f"{state} pytorch_model.bin", True, no_shards),
            "DeepSpeed's own": (f"{state} latest global_step1/rank_0.pt", True, None),
            "a shard alone": ("global_step1/rank_1.pt", True, True, f"{state} is missing"),
            "a lost part": (f"{state} model.bin scheduler.pt", "the optimizer is missing"),
        }
        self.check(why_unusable, rows)

    def test_an_extra_save_comes_before_a_later_one_of_only_the_model(self):
        files = ["_trainagent-saves/checkpoint-8/optimizer.pt", "checkpoint-10/model.bin"]
        paths = [Path("out", each) for each in files]
        for each in paths:
            each.parent.mkdir(parents=True)
            each.touch()
        args = SimpleNamespace(output_dir="out")
        trainer = SimpleNamespace(args=args, is_deepspeed_enabled=False, is_fsdp_enabled=False)
        found = transformers_resume.Checkpoints(trainer).find()
        self.assertEqual(found, [str(each.parent) for each in paths])

    def test_which_versions_go_together(self):
        plain, strict = "torch.load(file)", "torch.load(file, weights_only=True)"
        rows = {
            "both old": (plain, False, (2, 1), True),
            "an old transformers": (plain, False, (2, 6), False),
            "an old PyTorch": (f"with safe_globals(): {strict}", False, (2, 5), False),
            "which is refused outright": (f"with safe_globals(): {plain}", True, (2, 5), False),
            "both new": (f"with safe_globals(): {strict}", True, (2, 10), True),
        }
        self.check(transformers_resume.can_load, rows)
