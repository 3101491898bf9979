from unittest import mock

from _trainagent import sampler, stack
from _trainagent.collectives import Collectives
from tables import BACKWARD, DATA, TRAIN, TableTest, c10d

STACKS = {
    "train": (TRAIN,),
    "data": (DATA, TRAIN),
    "backward": (BACKWARD, TRAIN),
    "all_reduce": (c10d("all_reduce"), TRAIN),
    "send": (c10d("send"), TRAIN),
}


class Rank:
    """A sampler whose stacks, times and recorder are made up."""

    def __init__(self, is_pending=None, is_group_new=False):
        self.sampler = sampler.Sampler(0, reads_collectives=True)
        self.collectives = self.sampler.collectives = Collectives()
        self.collectives.is_pending = mock.Mock(return_value=is_pending)
        self.collectives.oldest_pending = mock.Mock(return_value={"name": "all_reduce"})
        self.collectives.has_new_group = lambda now: is_group_new

    def play(self, story, report_at=None):
        """`data@2` is a sample at second 2, and `enters@2` a collective. Gives the report."""
        now = 0.0
        for event in story.split():
            name, second = event.split("@")
            now = float(second)
            if name == "enters":
                self.collectives.advanced_at = now
            else:
                self.sample(STACKS[name], now)
        return self.sampler.report(report_at or now)

    def sample(self, frames, now):
        with mock.patch.object(stack, "of_thread", return_value=frames):
            self.sampler.sample(now)


class Sampler(TableTest):
    def test_moves(self):
        rows = {
            "one place": ("train@0 train@1 train@9", 0),
            "a polling loop that is caught awake once": ("train@0 data@1 train@2", 0),
            "and again much later": ("train@0 data@1 train@2 data@4", 0),
            "and again soon": ("train@0 data@1 train@2 data@3", 1),
            "a new place, where it then stays": ("train@0 data@1 data@2 data@3 data@4", 1),
            "each move takes two samples": ("train@0 data@1 data@2 train@3", 1),
            "there and back": ("train@0 data@1 data@2 train@3 train@4", 2),
        }
        self.check(lambda story: Rank().play(story)["moves"], rows)

    def test_waiting_samples(self):
        ddp = "train@1 backward@2 enters@3 backward@3 backward@4"
        rows = {
            "in a call, whatever the recorder says": ("all_reduce@1", False, 1),
            "anywhere, while a collective is pending": ("train@1 data@2", True, 2),
            "not while none is": (ddp, False, 0),
            "without a recorder, once backward has entered one": (ddp, None, 2),
            "but not for the last step's": (f"{ddp} train@5 backward@6", None, 2),
            "and not outside backward": ("train@1 enters@2 train@3", None, 0),
        }
        self.check(lambda story, pending: Rank(pending).play(story)["waitingSamples"], rows)

    def test_the_recorder_is_left_alone_while_its_status_may_change(self):
        for rank, story in [(Rank(is_group_new=True), "train@0"), (Rank(), "send@0 train@0.5")]:
            with self.subTest(story):
                rank.play(story)
                rank.collectives.is_pending.assert_not_called()

    def test_no_sample_asks_the_recorder_of_a_device(self):
        rank = Rank(is_pending=True)
        rank.collectives.is_on_device = lambda: True
        self.assertEqual(rank.play("train@0 data@0.1 all_reduce@0.2")["waitingSamples"], 1)
        rank.collectives.is_pending.assert_not_called()

    def test_the_profile_counts_work_since_the_last_report(self):
        rank = Rank()
        report = rank.play("data@1 all_reduce@2 data@3 train@4")
        self.assertEqual((report["samples"], report["profile"]), (4, [(DATA, 2), (TRAIN, 1)]))
        report = rank.play("train@5")
        self.assertEqual((report["waitingSamples"], report["profile"]), (0, [(TRAIN, 1)]))

    def test_a_report_has_a_bounded_size(self):
        rank = Rank()
        frames = tuple(("f", "/work/train.py", line) for line in range(200))
        for start in range(100):
            rank.sample(frames[start:], 0)
        report = rank.play("")
        self.assertEqual(len(report["profile"]), sampler.MAX_PLACES)
        self.assertEqual(report["frames"], frames[99:111] + frames[-12:])

    def test_what_is_pending_is_told_as_a_standstill_grows(self):
        def pending_at(story, now):
            report = Rank(is_pending=True).play(story, now)
            return report["isPending"], report["pending"]

        rows = {
            "too early to ask": ("enters@10", 10.5, (None, None)),
            "a standstill": ("enters@10", 11, (True, None)),
            "a stall": ("enters@10", 18, (True, {"name": "all_reduce"})),
            "no stall, since it moves": ("enters@10 train@11 data@16 data@17", 18, (True, None)),
        }
        self.check(pending_at, rows)

    def test_the_costly_question_is_asked_once_in_a_stall_and_forgotten_after_it(self):
        rank = Rank(is_pending=True)
        rank.play("enters@10", 20)
        self.assertEqual(rank.play("", 21)["pending"], {"name": "all_reduce"})
        self.assertIsNone(rank.play("enters@22", 24)["pending"])
        rank.collectives.oldest_pending.assert_called_once()

    def test_a_fault_in_pytorch_loses_no_sample(self):
        rank = Rank()
        rank.collectives.update = mock.Mock(side_effect=RuntimeError)
        self.assertEqual(rank.play("data@1")["place"], DATA)
