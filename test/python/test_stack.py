import threading

from _trainagent import stack
from tables import BACKWARD, DATA, SITE, TRAIN, TableTest, c10d

TRAINER = ("training_step", f"{SITE}/transformers/trainer.py", 3)
LINEAR = ("forward", f"{SITE}/torch/nn/modules/linear.py", 4)
LOADER = ("_next_data", f"{SITE}/torch/utils/data/dataloader.py", 5)
COMPILER = ("compile_fx", f"{SITE}/torch/_inductor/compile_fx.py", 6)
LOCK = ("wait", f"{stack.STANDARD_LIBRARY}threading.py", 8)
POLL = ("select", f"{stack.STANDARD_LIBRARY}selectors.py", 1)
POOL = ("wait", f"{SITE}/multiprocess/connection.py", 1)
CONSOLE_SCRIPT = ("<module>", "/env/bin/axolotl", 9)


def reader_of(attribute):
    return lambda frames: getattr(stack.Position(tuple(frames)), attribute)


class Position(TableTest):
    def test_place(self):
        debian = ("load", "/usr/lib/python3/dist-packages/yaml/loader.py", 1)
        vision = ("resize", f"{SITE}/torchvision/transforms.py", 1)
        rows = {
            "the innermost of the user's frames": ([DATA, LOADER, TRAIN], DATA),
            "the user's code before any package": ([LINEAR, TRAINER, TRAIN], TRAIN),
            "Debian's packages are packages": ([debian, TRAIN], TRAIN),
            "not the standard library": ([LOCK, TRAIN], TRAIN),
            "not the hook": ([("is_due", f"{stack.HOOK}trainers/stop.py", 1), TRAIN], TRAIN),
            "not frozen code": ([("load", "<frozen importlib._bootstrap>", 1), TRAIN], TRAIN),
            "not compiled code": ([("call", "/tmp/torchinductor_me/a/b.py", 1), TRAIN], TRAIN),
            "the package of a console script": ([LINEAR, TRAINER, CONSOLE_SCRIPT], TRAINER),
            "a script without a suffix": ([LINEAR, CONSOLE_SCRIPT], CONSOLE_SCRIPT),
            "the innermost package but PyTorch": ([LINEAR, vision, TRAINER], vision),
            "only PyTorch": ([LINEAR], None),
            "an idle worker of datasets": ([POLL, POOL], None),
            "no frames": ([], None),
        }
        self.check(reader_of("place"), rows)

    def test_activity(self):
        rows = {
            "a data set": ([DATA, LOADER, TRAIN], "loading"),
            "a wait for the loader's workers": ([LOCK, LOADER, TRAIN], "loading"),
            "the backward pass": ([BACKWARD, TRAIN], "backward"),
            "compiling inside it": ([COMPILER, BACKWARD, TRAIN], "compiling"),
            "importing autograd": ([("<module>", BACKWARD[1], 1), TRAIN], None),
            "the user's own backward": ([("backward", "/work/model.py", 1), TRAIN], None),
            "a wait for another thread": ([LOCK, TRAIN], "delegating"),
            "a wait for a worker of datasets": ([POLL, POOL, TRAIN], "delegating"),
            "a wait for a socket": ([POLL, TRAIN], None),
            "that other thread": ([DATA, LOCK], None),
            "no frames": ([], None),
        }
        self.check(reader_of("activity"), rows)

    def test_call(self):
        nested = [c10d("all_gather"), c10d("all_gather_object"), TRAIN]
        rows = {
            "a collective": ([c10d("all_reduce"), TRAIN], "all_reduce"),
            "the outermost of two": (nested, "all_gather_object"),
            "the rendezvous": ([LOCK, c10d("init_process_group"), TRAIN], "init_process_group"),
            "a function that never waits": ([c10d("get_rank"), TRAIN], None),
            "the user's own barrier": ([("barrier", "/work/train.py", 1)], None),
        }
        self.check(reader_of("call"), rows)

    def test_point_to_point(self):
        schedule = ("step", f"{SITE}/torch/distributed/pipelining/schedules.py", 1)
        rows = {
            "a receive": ([c10d("recv"), TRAIN], True),
            "a list of objects": ([c10d("send_object_list"), TRAIN], True),
            "a pipeline that computes": ([LINEAR, schedule, TRAIN], True),
            "a collective": ([c10d("all_reduce"), TRAIN], False),
        }
        self.check(reader_of("is_point_to_point"), rows)


class Reading(TableTest):
    def test_a_deep_stack_keeps_its_innermost_frames(self):
        def descend(depth):
            return descend(depth - 1) if depth else stack.of_thread(threading.get_ident())

        names = [name for name, _, _ in descend(stack.MAX_DEPTH)]
        self.assertEqual(names, ["of_thread"] + ["descend"] * (stack.MAX_DEPTH - 1))

    def test_a_thread_that_is_gone_has_no_frames(self):
        self.assertEqual(stack.of_thread(0), ())

    def test_a_traceback_has_its_innermost_frame_first(self):
        def fail():
            raise KeyError

        try:
            fail()
        except KeyError as error:
            frames = stack.of_traceback(error.__traceback__)
        self.assertEqual([name for name, _, _ in frames], ["fail", self._testMethodName])
