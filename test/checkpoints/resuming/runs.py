"""Runs a real Trainer many times in one process, with the hook's wrappers and no agent."""

import os
import tempfile
import unittest
from contextlib import ExitStack
from unittest import mock

os.environ["TRAINAGENT_AUTO_RESUME"] = "true"

from _trainagent.ledger import checks  # noqa: E402
from _trainagent.trainers import agent, resume  # noqa: E402
from _trainagent.trainers.stop import Stop  # noqa: E402


class Crash(Exception):
    pass


class Refused(Exception):
    """Its text has the check, the problem and the fix."""


def refuse(*words):
    raise Refused(" | ".join(words))


class Runs(unittest.TestCase):
    def setUp(self):
        self.notes = []
        self.stack = ExitStack()
        self.addCleanup(self.stack.close)
        self.stack.enter_context(mock.patch.object(agent, "tell", self.note))
        self.stack.enter_context(mock.patch.object(checks, "refuse", refuse))
        self.enter_new_folder()

    def note(self, method, params):
        if method == "checkpoint-note":
            self.notes.append(f"{params['text']} | {params['fix']}")

    def enter_new_folder(self):
        folder = self.stack.enter_context(tempfile.TemporaryDirectory())
        self.stack.callback(os.chdir, os.getcwd())
        os.chdir(folder)

    def train(self, **options):
        """One start of the script."""
        resume._trained_in.clear()
        self.notes.clear()
        return self.script(**options)

    def crash(self, step, **options):
        with self.assertRaises(Crash):
            self.train(crash_at=step, **options)

    def stop(self, count, **options):
        """Stops the script at its save point of that number."""
        answers = [False] * (count - 1) + [True]
        with mock.patch.object(Stop, "is_due", lambda *_: bool(answers and answers.pop(0))):
            with mock.patch.object(Stop, "leave", side_effect=SystemExit):
                with self.assertRaises(SystemExit):
                    self.train(**options)

    def undisturbed(self, **options):
        """Leaves a new, empty folder behind."""
        self.enter_new_folder()
        result = self.train(**options)
        self.enter_new_folder()
        return result

    def assert_noted(self, pattern):
        self.assertRegex("\n".join(self.notes), pattern)
