import ctypes  # noqa: F401  The hook takes it from the script's modules.
import sys
import threading
import time
import unittest
from unittest import mock

from _trainagent.pulse import Pulse


class Pulses(unittest.TestCase):
    def test_the_main_thread_answers_only_once_its_call_has_returned(self):
        pulse, seen = Pulse(), []
        has_begun, may_return = threading.Lock(), threading.Lock()
        has_begun.acquire(), may_return.acquire()

        def ask():
            has_begun.acquire()
            seen.append(pulse.ask())
            time.sleep(0.01)
            seen.append(pulse.is_unanswered())
            may_return.release()

        thread = threading.Thread(target=ask)
        thread.start()
        # No bytecode runs between the two calls.
        list(map(next, [iter(has_begun.release, 0), iter(may_return.acquire, 0)]))
        thread.join()
        self.assertEqual([*seen, pulse.is_unanswered()], [True, True, False])

    def test_a_script_without_ctypes_is_not_asked(self):
        with mock.patch.dict(sys.modules, ctypes=None):
            self.assertFalse(Pulse().ask())
