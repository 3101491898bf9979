// Each program does what the hook once disturbed. As a worker, it must print what it prints alone.
import { expect, test } from "vitest";
import { runAgent, start } from "../support/agent.ts";
import { folder } from "../support/files.ts";
import { needs, pythonOf } from "../support/machine.ts";

/** `turns(n)` waits until the hook's thread, if there is one, has woken n more times. */
const PRELUDE = `import os, sys, time
def switches():
    others = [each for each in os.listdir("/proc/self/task") if each != str(os.getpid())]
    return others and int(open(f"/proc/self/task/{others[0]}/status").read().split()[-3])
def turns(count, meanwhile=lambda: None):
    start = switches()
    while start != [] and switches() < start + count:
        meanwhile()
        time.sleep(0.001)
def child(code):
    import subprocess
    subprocess.run([sys.executable, "-c", code], check=True)
`;

const PROGRAMS = {
  "reuses every descriptor": `turns(3)
os.closerange(3, 1024)
read_end, write_end = os.pipe()
numbers = [os.dup2(write_end, each) for each in range(900, 1010)]
turns(1)
print(sum(os.write(each, b"x") for each in numbers), len(os.read(read_end, 999)))`,

  "numbers its files": `turns(5)
print(os.pipe())`,

  "has finalizers": `import _thread, gc
gc.set_threshold(5)
threads, settings = {_thread.get_ident()}, set()
class Cycle:
    def __init__(self): self.self = [self]
    def __del__(self): threads.add(_thread.get_ident())
def work():
    Cycle()
    settings.add((gc.isenabled(), gc.get_threshold()))
work()
turns(15, work)
print(len(threads), settings)`,

  "counts its garbage": `import ctypes, gc, threading
gc.collect()
gc.disable()
turns(60, lambda: time.sleep(0.05))
print(gc.collect())`,

  "waits in an exit handler": `import atexit, ctypes, threading
atexit.register(turns, 60, lambda: time.sleep(0.05))`,

  "patches builtins and libraries": `import _thread, builtins, json
threads = {_thread.get_ident()}
def patch(module, name):
    original = getattr(module, name)
    def patched(*args, **keywords):
        threads.add(_thread.get_ident())
        return original(*args, **keywords)
    setattr(module, name, patched)
for name in "len", "open", "getattr", "isinstance", "max": patch(builtins, name)
patch(os, "getpid"), patch(time, "monotonic"), patch(json, "dumps")
turns(10)
print(len(threads))`,

  "is profiled": `import cProfile
profile = cProfile.Profile()
profile.runcall(turns, 5)
print([each.code for each in profile.getstats() if "_trainagent" in str(each.code)])`,

  "runs a console": `import code
class Tool(code.InteractiveInterpreter):
    def write(self, text): print("ZeroDivisionError" in text)
Tool().runsource("1 / 0")`,

  forks: `import multiprocessing, warnings
def count(): print(len(os.listdir("/proc/self/task")), len(os.listdir("/proc/self/fd")), flush=True)
filters = list(warnings.filters)
for _ in range(3):
    warnings.warn("once")
    os.wait() if os.fork() else (count(), os._exit(0))
process = multiprocessing.get_context("fork").Process(target=count)
process.start(), process.join()
print(filters == warnings.filters)`,

  "has modules with the standard ones' names": `import json, re
print([each.own for each in (json, re)])`,

  "starts a Python": `child("""import os, sys
print(len(os.listdir("/proc/self/task")), len(os.listdir("/proc/self/fd")))
print([each for each in open("/proc/self/status") if each.startswith("SigCgt")])
print(sorted({*sys.modules} - {"_trainagent", "atexit", "sitecustomize"}))""")`,

  "waits for SIGURG": `import signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGURG])
os.kill(os.getpid(), signal.SIGURG)
turns(2)
print(signal.sigpending())`,
};
const OWN_MODULES = { "json.py": "own = True", "re.py": "own = True" };

async function expectTheSame(python, name) {
  const files = name.includes("modules") ? OWN_MODULES : {};
  const cwd = folder({ ...files, "train.py": PRELUDE + PROGRAMS[name] });
  const options = { cwd, env: { LOCAL_RANK: "0" } };
  const [hooked, plain] = await Promise.all([
    runAgent(["--quiet", "--skip-check=all", python, "train.py"], options),
    start([python, "train.py"], options).done,
  ]);
  expect(plain.code, plain.stderr).toBe(0);
  expect(hooked).toEqual(plain);
}

test.for(Object.keys(PROGRAMS))("a worker that %s", async (name, context) => {
  needs(context, "pythons");
  await Promise.all(["3.8", "3.11", "newest"].map((each) => expectTheSame(pythonOf(each), name)));
});

test("a subinterpreter gets nothing", async (context) => {
  needs(context, "pythons");
  const code = `import _xxsubinterpreters as sub
sub.run_string(sub.create(), "import sys; print(sys.excepthook, flush=True)")`;
  const args = ["--quiet", "--skip-check=all", pythonOf("3.11"), "-c", code];
  const { stdout } = await runAgent(args, { env: { LOCAL_RANK: "0" } });
  expect(stdout).toBe("<built-in function excepthook>\n");
});
