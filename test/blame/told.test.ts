// The first cause of a job whose workers told the agent how they stood and how they ended.
import { beforeEach, expect, test } from "vitest";
import { exitCodes, runAgent } from "../support/agent.ts";
import { folder } from "../support/files.ts";
import { needs } from "../support/machine.ts";
import { hookedJob, lineOf, TRAIN } from "../support/progress.ts";

beforeEach((context) => needs(context, "pytorch", "python"));

const env = { COLLECTIVE_TIMEOUT: "6" };

test("when a collective times out, the awaited rank is the first cause, with its stack", async () => {
  const job = await hookedJob([TRAIN, "loader"], { env });
  expect(await exitCodes(job.nodes)).toEqual([1, 202]);
  expect(await job.logged("first cause")).toMatch(
    /node 1 \(box-1\): rank 1 made a collective fail: rank 0 waits in all_reduce #1 /,
  );
  for (const node of [0, 1]) {
    const { firstCause } = job.report(node);
    expect(firstCause).toMatchObject({ rank: 1, nodeRank: 1, signature: "collective-timeout" });
    expect(firstCause.lines[0]).toContain(lineOf("stuck"));
  }
});

test("control: without the hook, the rank that timed out is all that is known", async () => {
  const job = await hookedJob(["--no-worker-hook", TRAIN, "loader"], { env });
  expect(await job.logged("first cause")).toContain("rank 0 exited with code 1");
});

test("a rank that left early is the first cause, although it exited with 0", async () => {
  const job = await hookedJob([TRAIN, "leave"]);
  expect(await job.logged("first cause")).toMatch(
    /: rank 1 made a collective fail: .*has left early$/,
  );
});

test("a worker that lingers after an exception has failed", async () => {
  const job = await hookedJob([TRAIN, "linger"]);
  expect(await exitCodes(job.nodes)).toEqual([202, 1]);
  expect(await job.logged("first cause")).toMatch(/node 1 \(box-1\): rank 1 raised an exception$/);
  expect(job.report(0).firstCause.lines.at(-1)).toBe("ValueError: bad sample");
});

const LINGERS = "import atexit, time\natexit.register(time.sleep, 1000)\nraise OSError('no data')";

test.for([
  ["as the command", ["python3", "train.py"]],
  ["under a script", ["sh", "-c", "python3 train.py; exit $?"]],
  ["under direct", ["--launcher", "direct", "train.py"]],
])("a Python without PyTorch that lingers %s has failed", async ([, args]) => {
  const { code, stderr } = await runAgent(args, { cwd: folder({ "train.py": LINGERS }) });
  expect(code).toBe(1);
  expect(stderr).toMatch(/first cause: .* raised an exception\n[^]*\| OSError: no data/);
});

test("a save in atexit is not cut short", async () => {
  const script = `import atexit, time
def save():
    with open("checkpoint", "wb", buffering=0) as file:
        for _ in range(32):
            file.write(bytes(65536))
            time.sleep(0.25)
    print("saved")
atexit.register(save)
raise OSError("no data")`;
  const { code, stdout } = await runAgent(["python3", "-c", script]);
  expect([code, stdout]).toEqual([1, "saved\n"]);
});

test("what a worker tells replaces the guess from its output", async () => {
  const script = `import os, sys, traceback
try:
    raise KeyError("caught and logged")
except KeyError:
    traceback.print_exc()
os.dup2(os.open("train.log", os.O_WRONLY | os.O_CREAT), 2)
raise OSError("the real one")`;
  const cwd = folder({ "train.py": script });
  const { stderr } = await runAgent(["--launcher", "direct", "train.py"], { cwd });
  expect(stderr.split("first cause")[1]).toMatch(/\| OSError: the real one\n$/);
});
