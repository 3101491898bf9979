import fcntl
import os
import tempfile
import threading
import time

from _trainagent import blocked, stack
from tables import TableTest


def found_during(block, release):
    """What another thread finds while the main thread is in `block`."""
    main, found = threading.get_ident(), []

    def look():
        limit = time.monotonic() + 20
        while not any(found) and time.monotonic() < limit:
            found.append(blocked.find_file(main, stack.of_thread(main)))
            time.sleep(0.01)
        release()

    looker = threading.Thread(target=look)
    looker.start()
    block()
    looker.join()
    return found[-1]


class Blocked(TableTest):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.path = os.path.realpath(f"{folder.name}/file")

    def test_a_lock_that_another_holds(self):
        with open(self.path, "w") as held, open(self.path) as wanted:
            fcntl.flock(held, fcntl.LOCK_EX)
            found = found_during(lambda: fcntl.flock(wanted, fcntl.LOCK_EX), held.close)
        self.assertEqual(found, self.path)

    def test_a_file_that_does_not_open(self):
        os.mkfifo(self.path)
        found = found_during(
            lambda: os.close(os.open(self.path, os.O_RDONLY)),
            lambda: os.close(os.open(self.path, os.O_WRONLY)),
        )
        self.assertEqual(found, self.path)

    def test_a_lock_that_polls(self):
        tries, library = [], {"time": time}
        source = "def acquire(lock_filename, tries):\n    while not tries: time.sleep(0.01)"
        exec(compile(source, "/site-packages/filelock/_api.py", "exec"), library)
        found = found_during(lambda: library["acquire"](self.path, tries), lambda: tries.append(1))
        self.assertEqual(found, self.path)

    def test_its_own_look_is_no_file(self):
        main = threading.get_ident()
        self.assertIsNone(blocked.find_file(main, stack.of_thread(main)))
