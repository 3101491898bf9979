import os
import tempfile
from pathlib import Path
from types import SimpleNamespace

from _trainagent.trainers.extra import folder, schedule
from _trainagent.trainers.extra.pace import Pace
from tables import TableTest

ALONE = SimpleNamespace(
    is_first=True, is_first_of_node=True, gather=lambda value: [value], ask_first=lambda ask: ask()
)


def simulate(interval, save_seconds, step_seconds, total=100_000):
    """Gives the times at which saves begin, and the number of meetings."""
    pace, now, wait, saves, meetings = Pace(interval, 0, 0.0), 0.0, 1, [], 0
    while now < total:
        for _ in range(wait):
            now += step_seconds(now)
        meetings += 1
        wait = pace.steps_to_wait(now, wait)
        if wait == 0:
            saves.append(now)
            now, wait = now + save_seconds, 1
            pace.note_save(now, save_seconds)
    return saves, meetings


class Paces(TableTest):
    def test_the_time_between_saves(self):
        def gap(*arguments):
            saves, _ = simulate(*arguments)
            return round(saves[-1] - saves[-2])

        rows = {
            "auto spends 2%": (None, 20, lambda _: 1, 1020),
            "auto has a floor": (None, 0.001, lambda _: 0.1, 5),
            "a fixed interval": (600, 20, lambda _: 1, 620),
            "steps that have become slow": (600, 0, lambda now: 0.25 if now < 900 else 5, 600),
            "a step that outlasts the interval": (2, 0, lambda _: 30, 30),
        }
        self.check(gap, rows)

    def test_the_ranks_meet_seldom(self):
        saves, meetings = simulate(600, 1, lambda _: 0.1)
        self.assertLess(meetings / len(saves), 20)

    def test_a_large_model_waits_longer_for_its_first_save(self):
        def is_due(size, now):
            return Pace(None, size, 0.0).steps_to_wait(now, 1) == 0

        self.check(
            is_due, {"small": (0, 5, True), "2 GB": (2e9, 99, False), "1 TB": (1e12, 600, True)}
        )


class Folder(TableTest):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.out, self.now, self.free, self.warnings = Path(scratch.name), 0, 10_000, []
        self.replace(schedule, "SAVE_EVERY", "10")
        self.replace(schedule, "warn", lambda problem, _: self.warnings.append(problem))
        for module in (schedule, folder):
            self.replace(module, "monotonic", lambda: self.now)
        disk_usage = lambda _: SimpleNamespace(total=10**6, free=self.free)  # noqa: E731
        self.replace(schedule.shutil, "disk_usage", disk_usage)
        own = SimpleNamespace(
            folder=scratch.name,
            find=lambda: list(self.out.glob("checkpoint-*")),
            why_unusable=lambda path, _: None if os.listdir(path) else "it is empty",
        )
        weights = SimpleNamespace(numel=lambda: 100, requires_grad=True)
        self.extras = folder.ExtraSaves(own, ALONE, [weights])

    def train(self, steps, write=None):
        """A step takes a second."""
        for _ in range(steps):
            self.now += 1
            if self.extras.schedule.is_due():
                self.extras.save(f"checkpoint-{self.now}", write or self.write)
        return [os.path.basename(each) for each in self.extras.held()]

    def write(self, place, size=1000):
        Path(place, f"checkpoint-{self.now}").mkdir()
        Path(place, f"checkpoint-{self.now}/weights").write_bytes(bytes(size))

    def test_the_older_goes_only_once_the_newer_is_whole(self):
        seen = []

        def write(place):
            self.write(place)
            seen.extend(map(os.path.basename, self.extras.held()))

        self.assertEqual(self.train(35, write), ["checkpoint-30"])
        self.assertEqual(seen, ["checkpoint-10", "checkpoint-20"])

    def test_a_failed_save_leaves_the_one_before_and_nothing_of_its_own(self):
        def fail(place):
            self.write(place)
            raise OSError("full")

        self.train(10)
        self.assertEqual(self.train(25, fail), ["checkpoint-10"])
        self.assertEqual(len(list(self.out.rglob("weights"))), 1)
        self.assertEqual(len(self.warnings), 1)
        self.assertEqual(self.train(5), ["checkpoint-40"])

    def test_a_save_leaves_room_for_the_next_of_the_script(self):
        self.free = 2399
        self.assertEqual(self.train(35), [])
        self.assertEqual(len(self.warnings), 1)
        self.free = 2400
        self.assertEqual(self.train(5), ["checkpoint-40"])
        self.free = 1000
        self.assertEqual(self.train(10), ["checkpoint-50"])

    def test_a_save_of_the_script_counts_and_replaces_the_extra_one(self):
        self.train(12)
        self.write(self.out)
        self.extras.schedule.note_own(f"{self.out}/checkpoint-12", self.now)
        self.assertEqual(self.train(9), [])
        self.assertEqual(self.train(1), ["checkpoint-22"])
        self.assertTrue((self.out / "checkpoint-12/weights").exists())

    def test_one_that_no_run_could_resume_from_does_not(self):
        self.train(12)
        (self.out / "checkpoint-12").mkdir()
        self.extras.schedule.note_own(f"{self.out}/checkpoint-12", self.now)
        self.assertEqual(self.train(7), ["checkpoint-10"])
        self.assertEqual(self.train(1), ["checkpoint-20"])
