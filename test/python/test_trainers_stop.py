import signal
from types import SimpleNamespace
from unittest import mock

from _trainagent.trainers import stop
from _trainagent.trainers.stop import END_OF_EPOCH, END_OF_EVALUATION, END_OF_STEP
from tables import TableTest

SAVE = {"type": "save"}
GIVE_UP = {"type": "give-up"}


def waiting_at(step, point=END_OF_STEP):
    return 2 * (step * stop.POINTS_PER_STEP + point)


def advance(furthest=0):
    return {"type": "advance", "furthest": furthest}


class Rank:
    """A rank in training. The agent's orders come each time it sleeps, so no thread is needed."""

    def __init__(self):
        self.stop = stop.Stop()
        self.stop._is_released = False
        self.stop._previous = dict.fromkeys(stop.SIGNALS, signal.SIG_IGN)
        self.answers = []

    def hear(self, order):
        agent = SimpleNamespace(respond=lambda _, position: self.answers.append(position))
        self.stop._answer(agent, 1, order)
        return self.answers[-1]

    def reach(self, step, point=END_OF_STEP, orders=()):
        """Whether it stops there. It must wait for exactly these orders."""
        unheard = list(orders)

        def sleep(_):
            assert unheard, "it waits on"
            self.hear(unheard.pop(0))

        with mock.patch.object(stop, "sleep", sleep):
            is_due = self.stop.is_due(step, point)
        assert not unheard, "it went on too early"
        return is_due


class SavePoints(TableTest):
    def test_without_a_stop_it_never_waits(self):
        rank = Rank()
        self.assertEqual([rank.reach(step) for step in (1, 2, 3)], [False] * 3)

    def test_in_a_stop(self):
        def is_due(orders):
            rank = Rank()
            rank.hear(advance())
            return rank.reach(5, orders=orders)

        here = waiting_at(5)
        rows = {
            "all wait here": ([advance(here), SAVE], True),
            "the others are yet to come": ([advance(waiting_at(4)), advance(here), SAVE], True),
            "another has just gone on from here": ([advance(here + 1)], False),
            "another waits further on": ([advance(waiting_at(6))], False),
            "the agent gives up": ([GIVE_UP], False),
        }
        self.check(is_due, rows)

    def test_a_rank_that_is_behind_catches_up_without_waiting(self):
        rank = Rank()
        rank.reach(3)
        self.assertEqual(rank.hear(advance(waiting_at(5))), waiting_at(3) + 1)
        self.assertFalse(rank.reach(4))
        self.assertTrue(rank.reach(5, orders=[SAVE]))
        self.assertEqual(rank.answers[-1], waiting_at(5))

    def test_positions_grow_through_evaluations_steps_and_epochs(self):
        rank = Rank()
        points = [None, None, END_OF_EVALUATION, END_OF_STEP, END_OF_EPOCH]
        rank.hear(advance(waiting_at(9)))
        for step in (1, 2):
            for point in points:
                rank.reach(step, point)
                rank.hear(advance(waiting_at(9)))
        self.assertEqual(rank.answers, sorted(set(rank.answers)))
        self.assertEqual(rank.answers[6:8], [waiting_at(2, 1) + 1, waiting_at(2, 2) + 1])

    def test_a_point_that_it_has_passed_is_no_save_point(self):
        rank = Rank()
        rank.reach(5)
        rank.hear(advance())
        self.assertEqual([rank.reach(5), rank.reach(5, END_OF_EVALUATION)], [False, False])
        self.assertEqual(rank.hear(advance()), waiting_at(5) + 1)

    def test_it_saves_once_and_takes_no_order_after_that(self):
        rank = Rank()
        rank.hear(advance())
        self.assertTrue(rank.reach(5, orders=[SAVE]))
        self.assertFalse(rank.reach(5, END_OF_EPOCH))
        self.assertIsNone(rank.hear(GIVE_UP))
