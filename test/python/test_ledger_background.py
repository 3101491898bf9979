from concurrent.futures import Future, ThreadPoolExecutor
from types import SimpleNamespace

from _trainagent import pause
from _trainagent.ledger import background, progress, saves
from tables import TableTest


class Background(TableTest):
    def setUp(self):
        self.told, self.pauses = {}, []
        self.replace(progress, "tell", self.hear)
        self.replace(pause, "now", lambda: self.pauses.append(progress.latest[0]))
        for forget in (progress.forget, saves.forget, background.forget):
            self.addCleanup(forget)

    def hear(self):
        self.told.update({each["path"]: each["state"] for each in progress.read()["saves"]})

    def async_save(self, path, step=1):
        progress.latest, future = (step, 0), Future()
        mark = background.dcp_save({}, checkpoint_id=path)
        with mark:
            mark.note_result(future)
        return future

    def test_a_save_ends_as_its_future_does(self):
        good, bad = self.async_save("/good"), self.async_save("/bad")
        self.assertEqual(self.told, {"/good": "open", "/bad": "open"})
        good.set_result(None)
        bad.set_exception(OSError())
        self.assertEqual(self.told, {"/good": "whole", "/bad": "torn"})

    def test_another_threads_file_is_part_of_it(self):
        def write():
            with saves.saving("/c/shard", is_part=True):
                pass

        self.async_save("/c")
        with ThreadPoolExecutor() as pool:
            pool.submit(write).result()
        self.assertEqual(self.told, {"/c": "open"})

    def test_a_stop_pauses_only_between_two_saves(self):
        pause.allow(True)
        first = self.async_save("/1", step=1)
        saves.note_step()
        first.set_result(None)
        self.async_save("/2", step=2)
        self.assertEqual(self.pauses, [2])

    def test_many_saves_at_once_all_tell_their_end(self):
        for each in [self.async_save(f"/{number}") for number in range(9)]:
            each.set_result(None)
        self.assertEqual(list(self.told.values()), ["whole"] * 9)

    def test_an_exception_tears_a_save_that_needs_a_step_unless_it_is_still_finalized(self):
        request = SimpleNamespace(finalize_fns=[])
        with saves.saving("/c"):
            background.megatron_schedules(request)
        background.note_last_step()
        self.assertEqual((self.told, saves.in_progress()), ({"/c": "torn"}, []))
        request.finalize_fns[0]()
        self.assertEqual(self.told, {"/c": "whole"})
