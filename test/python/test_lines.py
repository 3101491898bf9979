import opcode  # noqa: F401  The hook takes it from the script's modules.

from _trainagent.lines import Line
from tables import TableTest

MANY_NAMES = "".join(f"a.name{each}\n" for each in range(300))


def marked_line(source, file="/work/train.py"):
    number = source[: source.index("#")].count("\n") + 1
    return Line(compile(source, file, "exec"), number)


class Lines(TableTest):
    def test_stays_on_host(self):
        rows = {
            "a result": ("time.sleep(1)\nloss.item() #\ntime.sleep(1)", False),
            "a test of a tensor": ("if loss > 9: #\n  time.sleep(1)", False),
            "a method": ("loss.item()\ntime.sleep(1) #", True),
            "a result that is written": ("log.write(str(loss.item())) #", False),
            "a function": ("sleep( #\n  1,\n)", True),
            "late in a long file": (f"{MANY_NAMES}file.read() #", True),
            "the standard library": ("waiter.lock() #", opcode.__file__, True),
        }
        self.check(lambda *source: marked_line(*source).stays_on_host, rows)

    def test_only_polls(self):
        rows = {
            "a loop that does nothing": ("x = f()\nwhile True: pass #", True),
            "one that reads a flag": ("x = f()\nwhile not self.is_ready: #\n  pass\nf()", True),
            "one inside a loop that works": ("for x in y:\n  f()\n  while flag: pass #", True),
            "one that asks for a collective": ("while not work.is_completed(): pass #", True),
            "a loop that calls": ("while True: f() #", False),
            "one that adds": ("for x in y: total += x #", False),
            "the head of one that counts": ("while x < y: #\n  x += 1", False),
            "a line after an empty loop": ("while flag: pass\nf() #", False),
        }
        self.check(lambda source: marked_line(source).only_polls, rows)
