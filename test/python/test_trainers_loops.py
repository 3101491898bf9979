import argparse
import gc
import os
import pickle
import tempfile
import weakref
import zipfile
from pathlib import Path

from _trainagent.trainers.loops import arguments
from _trainagent.trainers.loops.checkpoints import LAST_FILE, Checkpoints
from tables import TableTest


def with_attribute(args, listen):
    listen()
    return [step for step in range(1, 9) if step % args.checkpointing_steps == 0]


def with_copy(args, listen):
    checkpointing_steps = args.checkpointing_steps
    if isinstance(checkpointing_steps, str) and checkpointing_steps.isdigit():
        checkpointing_steps = int(checkpointing_steps)
    listen()
    saves = []
    for step in range(1, 9):
        if isinstance(checkpointing_steps, int) and step % checkpointing_steps == 0:
            saves.append(step)
    return saves + ["epoch"] * (checkpointing_steps == args.checkpointing_steps == "epoch")


class Tensor:
    pass


class Interval(TableTest):
    def parsed(self, interval):
        # The property is put on the class, so each test has its own.
        namespace = type("Namespace", (argparse.Namespace,), {})
        args = namespace(checkpointing_steps=interval, checkpoints_total_limit=2)
        return args, arguments.Arguments([args])

    def test_the_script_saves_at_its_own_steps_and_at_the_one_called_for(self):
        def saves(loop, interval):
            args, found = self.parsed(interval)
            return loop(args, lambda: found.listen(lambda step, _: step == 3))

        rows = {
            "as diffusers": (with_attribute, 4, [3, 4, 8]),
            "a copy of a number": (with_copy, 4, [3, 4, 8]),
            "a copy of a text": (with_copy, "4", [3, 4, 8]),
            "no interval": (with_copy, None, [3]),
            "by epoch": (with_copy, "epoch", [3, "epoch"]),
        }
        self.check(saves, rows)

    def test_the_arguments_stay_plain(self):
        args, found = self.parsed(4)
        found.listen(lambda *_: True)
        self.assertIs(type(vars(args)["checkpointing_steps"]), int)
        self.assertIs(type(pickle.loads(pickle.dumps(args.checkpointing_steps))), int)
        self.assertFalse(hasattr(type(args)(), "checkpointing_steps"))

    def test_the_loop_can_still_free_what_it_holds(self):
        args, found = self.parsed(4)
        checkpointing_steps, tensor = args.checkpointing_steps, Tensor()
        held = weakref.ref(tensor)
        found.listen(lambda *_: True)
        del tensor
        self.assertEqual((1 % checkpointing_steps, held()), (0, None))

    def test_only_a_script_with_both_arguments_is_found(self):
        gc.collect()
        args = argparse.Namespace(checkpointing_steps=4)
        self.assertIsNone(arguments.find())
        args.resume_from_checkpoint = "latest"
        self.assertEqual(arguments.find().get("resume_from_checkpoint"), "latest")


class Folder(TableTest):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.out = Path(scratch.name)
        self.checkpoints = Checkpoints(scratch.name, True)

    def save(self, step, whose="script"):
        path = str(self.out / f"checkpoint-{step}")
        is_claimed = whose != "script" and self.checkpoints.claim(path)
        os.makedirs(path, exist_ok=True)
        zipfile.ZipFile(os.path.join(path, LAST_FILE), "w").close()
        if is_claimed and whose == "agent":
            self.checkpoints.keep_as_extra(path)
        return path

    def steps(self):
        return [int(each.rpartition("-")[2]) for each in self.checkpoints.find()]

    def test_an_extra_save_replaces_only_an_extra_save(self):
        for step, whose in [(5, "script"), (7, "agent"), (10, "script"), (12, "agent")]:
            self.save(step, whose)
        self.assertEqual(self.steps(), [12, 10, 5])

    def test_a_checkpoint_of_the_script_never_becomes_an_extra_one(self):
        self.save(5)
        self.save(5, "agent")
        self.assertEqual(self.checkpoints.held(), [])

    def test_after_a_crash_what_was_hidden_is_back_and_what_was_unfinished_is_gone(self):
        self.save(5)
        self.save(7, "agent")
        unfinished = self.save(9, "agent, cut short")
        self.assertEqual(
            self.checkpoints.why_unusable(unfinished, True), "it is marked as unfinished"
        )
        self.checkpoints.hide()
        self.assertEqual(self.steps(), [9, 5])
        self.checkpoints.tidy()
        self.assertEqual(sorted(os.listdir(self.out)), ["checkpoint-5", "checkpoint-7"])

    def test_a_cut_file_makes_it_unusable(self):
        path = self.save(5)
        self.assertIsNone(self.checkpoints.why_unusable(path, False))
        Path(path, LAST_FILE).write_bytes(b"PK")
        self.assertEqual(self.checkpoints.why_unusable(path, False), f"{LAST_FILE} is cut short")
