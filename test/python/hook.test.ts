// The hook is on by default, so it must be harmless.
import { once } from "node:events";
import net from "node:net";
import { randomUUID } from "node:crypto";
import { beforeEach, expect, onTestFinished, test } from "vitest";
import { HOOK_FILES } from "../../agent/python/files.ts";
import { runAgent, start, startAgent } from "../support/agent.ts";
import { folder } from "../support/files.ts";
import { AGENT, fixture, needs, pythonOf, SYSTEM_PATH } from "../support/machine.ts";
import { nvidiaSmi } from "../support/tools.ts";

beforeEach((context) => needs(context, "python"));

const WORKER = { LOCAL_RANK: "0" };
const python = (code, options) =>
  runAgent(["--quiet", "--skip-check=all", "python3", "-c", code], options);

test.for(["3.8", "3.11", "newest"])(
  "a busy, forking worker on Python %s survives 200,000 samples",
  { timeout: 600_000 },
  async (version, context) => {
    needs(context, "pythons");
    const argv = [pythonOf(version), fixture("progress/busy.py"), "200000"];
    const { code, stdout, stderr } = await runAgent(["--quiet", "--skip-check=all", ...argv], {
      env: WORKER,
    });
    expect({ code, stdout, stderr }).toEqual({
      code: 0,
      stdout: "sampled, with forks\n",
      stderr: "",
    });
  },
);

test("a worker sees its own path, threads and sitecustomize, and no PyTorch", async () => {
  const PYTHONPATH = folder({ "sitecustomize.py": "own = True", "torch.py": "" });
  const code = `import sitecustomize, sys, threading
print(sitecustomize.own, "torch" in sys.modules, threading.active_count(), sys.path)`;
  const env = { ...WORKER, PYTHONPATH };
  const [hooked, plain] = await Promise.all([
    python(code, { env }),
    start(["python3", "-c", code], { env }).done,
  ]);
  expect(hooked.stdout).toMatch(/^True False 1 /);
  expect([hooked.stdout, hooked.stderr]).toEqual([plain.stdout, ""]);
});

test("a script that appends to an empty PYTHONPATH still gets the current folder", async () => {
  const cwd = folder({ "helper.py": "print('found')", "tools/train.py": "import helper" });
  const { stdout } = await runAgent(
    ["sh", "-c", "PYTHONPATH=$PYTHONPATH:/x python3 tools/train.py"],
    { cwd },
  );
  expect(stdout).toBe("found\n");
  expect((await runAgent(["python3", "tools/train.py"], { cwd })).code).toBe(1);
});

test("a library that replaces threads before PyTorch is imported does not reach the hook", async () => {
  const cwd = folder({ "torch/__init__.py": "", "torch/distributed.py": "" });
  const code = `import _thread, os
_thread.start_new_thread = lambda *_: print("replaced")
import torch.distributed
print(len(os.listdir("/proc/self/task")))`;
  expect((await python(code, { cwd })).stdout).toBe("2\n");
});

test("a Python that is no worker gets no thread, and a worker's fork gets no warning", async (context) => {
  needs(context, "pythons");
  const threads = "import os; print(len(os.listdir('/proc/self/task')))";
  expect((await python(threads)).stdout).toBe("1\n");
  const argv = [
    "--quiet",
    "--skip-check=all",
    pythonOf("newest"),
    "-c",
    `${threads}; os.fork() and os.wait()`,
  ];
  expect(await runAgent(argv, { env: WORKER })).toMatchObject({ stdout: "2\n", stderr: "" });
});

test("a PyTorch that the hook does not know is no error", async () => {
  const cwd = folder({
    "torch/__init__.py": "",
    "torch/distributed/__init__.py": "",
    "torch/distributed/distributed_c10d.py": "class _world: default_pg = 7",
    "train.py": "import torch.distributed.distributed_c10d\nprint('ready')\ninput()",
  });
  const job = startAgent(["--quiet", "--skip-check=all", "--launcher", "direct", "train.py"], {
    cwd,
  });
  await job.printed("ready");
  await untilItShows(job, "stacks", /train\.py:3/);
  job.child.stdin.end("\n");
  expect(await job.done).toMatchObject({ code: 0, stderr: "" });
});

test.for(["fork", "spawn"])(
  "a loader's workers that %s starts connect only while their rank waits, and only a few",
  async (method) => {
    const cwd = folder({
      "torch/__init__.py": "",
      "torch/distributed.py": "",
      "torch/utils/data/__init__.py": "def fetch(): input()",
      "train.py": `import multiprocessing, os, signal, time, torch.distributed
from torch.utils.data import fetch
def decode(started):
    started.release()
    signal.pause()
def connections():
    name = "trainagent-job-" + os.environ["TRAINAGENT_SOCKET_KEY"].split(".")[0] + "."
    return sum(name in line for line in open("/proc/net/unix")) - 1
if __name__ == "__main__":
    context = multiprocessing.get_context("${method}")
    started = context.Semaphore(0)
    for _ in range(12):
        context.Process(target=decode, args=(started,), daemon=True).start()
        started.acquire()
    print("before", connections(), flush=True)
    fetch()
    print("while", connections(), flush=True)
    while connections() > 1: time.sleep(0.1)`,
    });
    const job = startAgent(["--skip-check=all", "--launcher", "direct", "train.py"], { cwd });
    expect((await job.printed("before (\\d+)"))[1]).toBe("1");
    await untilItShows(job, "stacks", /decode \(.*train\.py:5/);
    job.child.stdin.end("\n");
    expect(Number((await job.printed("while (\\d+)"))[1])).toBeLessThanOrEqual(9);
    expect((await job.done).code).toBe(0);
  },
);

test("the stack of a worker that holds the GIL is read without the script's SIGURG handler", async () => {
  const cwd = folder({
    "train.py": `import ctypes, signal, sys
signal.signal(signal.SIGURG, lambda *_: print("signalled"))
input()
ctypes.PyDLL(None).getchar()`,
  });
  const job = startAgent(["--quiet", "--skip-check=all", "--launcher", "direct", "train.py"], {
    cwd,
  });
  await untilItShows(job, "stacks", /train\.py:3/);
  job.child.stdin.write("\n");
  await untilItShows(job, "stacks", /train\.py:4/);
  job.child.stdin.end("\n");
  expect(await job.done).toMatchObject({ code: 0, stdout: "" });
});

const REQUEST = `${JSON.stringify({ type: "request", id: 1, method: "worker-report", params: null })}\n`;

test.for([
  ["closed", (socket) => socket.destroy()],
  ["garbled", (socket) => socket.resume().write(Buffer.from('\xff{"type":\n[]\n', "latin1"))],
  ["endless", (socket) => socket.resume().write("x".repeat(2_000_000))],
  [
    "full",
    (socket) => {
      const asking = setInterval(() => socket.write(REQUEST), 1);
      socket.on("close", () => clearInterval(asking));
    },
  ],
])("a socket that is %s costs a worker nothing", async ([, misbehave]) => {
  const key = randomUUID();
  const server = net
    .createServer({ pauseOnConnect: true })
    .listen(`\0${`trainagent-job-${key}`.padEnd(107, ".")}`);
  onTestFinished(() => server.close());
  const code =
    "import signal; signal.signal(signal.SIGPIPE, signal.SIG_DFL); input(); raise SystemExit(7)";
  const env = { ...WORKER, PYTHONPATH: folder(HOOK_FILES), TRAINAGENT_SOCKET_KEY: key };
  const worker = start(["python3", "-c", code], { env });
  const [socket] = await once(server, "connection");
  const closed = new Promise((resolve) => socket.on("error", () => {}).on("close", resolve));
  misbehave(socket);
  await closed;
  worker.child.stdin.end("\n");
  expect(await worker.done).toMatchObject({ code: 7, stdout: "", stderr: "" });
});

test("top shows the devices' use and memory, and redraws itself on a terminal", async (context) => {
  needs(context, "terminal");
  const cwd = folder({
    ...nvidiaSmi(2, { rows: { 1: "41, 97, [N/A], 0, No" }, usage: "Default, 20480, 81920, 535.1" }),
    "train.py": "import time\ntime.sleep(1000)",
  });
  const env = { PATH: `${cwd}/bin:${SYSTEM_PATH}`, TRAINAGENT_ACCELERATOR: "nvidia" };
  const job = startAgent(["--skip-check=all", "--launcher", "direct", "train.py"], { cwd, env });
  await untilItShows(job, "top", /DEVICE +MEMORY +PLACE\n0 .* 0% +25% +train.py:2\n1 .* 97% +25% /);
  const live = start(["script", "-qec", `exec ${AGENT} top`, "/dev/null"], {
    env: job.env,
  });
  await live.printed("\\x1b\\[Htraining", 2);
  live.child.stdin.write("\x03");
  expect((await live.done).code).toBe(0);
});

async function untilItShows(job, command, pattern) {
  const ask = async () => (await runAgent([command], { env: job.env })).stdout;
  await expect.poll(ask, { timeout: 120_000 }).toMatch(pattern);
}
