// What a node makes of its own processes' ends and their output.
import { afterEach, beforeEach, describe, expect, test, vi } from "vitest";
import { Inquest } from "../../agent/blame/inquest.ts";
import { nodeWith, tracebackOf } from "../support/ranks.ts";

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

const WORKERS = "   a: LOCAL_RANK=0 RANK=0 python x.py\n   b: LOCAL_RANK=1 RANK=1 python x.py";
const MISSING = "ModuleNotFoundError: No module named 'peft'";
const ofRank = (rank, error) => tracebackOf(error).replace(/^/gm, `[rank${rank}]: `);

async function run(outline, hellos = {}) {
  const node = nodeWith(outline);
  const inquest = new Inquest(node.ranks, node.streams, {});
  await node.pass(1);
  for (const [name, rank] of Object.entries(hellos)) await node.hello(name, { rank });
  return {
    ...node,
    verdict: () => inquest.verdict(),
    async stop() {
      inquest.close();
      await node.pass(0.01);
    },
    finish(status) {
      inquest.close({ pid: node.processes.all[0].pid, status });
      return inquest.verdict();
    },
  };
}
const launch = (hellos?) => run(`launcher: torchrun x.py\n${WORKERS}`, hellos);

describe("for a rank with the hook", () => {
  test("what it tells decides, whatever it has printed", async () => {
    const node = await launch({ a: 0 });
    node.print(ofRank(0, "KeyError: 'caught'"));
    await node.tellEnd("a", MISSING);
    await node.exit("a", 1);
    const { failure } = node.verdict();
    expect([failure.lines.at(-1), failure.isGuess]).toEqual([MISSING, undefined]);
  });

  test.for([
    [{ a: 0 }, true],
    [{}, undefined],
  ])("text only advises: with the hellos %j, isGuess is %s", async ([hellos, isGuess]) => {
    const node = await launch(hellos);
    node.print(ofRank(0, MISSING));
    await node.exit("a", 1);
    const { failure } = node.verdict();
    expect([failure.lines.at(-1), failure.isGuess]).toEqual([MISSING, isGuess]);
  });
});

test.for([-11, 1])(
  "what was printed before a worker began is not why it ended with %i",
  async (status) => {
    const node = await run("script: sh run.sh\n launcher: torchrun x.py");
    node.print(ofRank(0, MISSING));
    await node.pass(1);
    await node.start(WORKERS);
    await node.exit("a", status);
    expect(node.finish(1).failure).toMatchObject({ rank: 0, status, lines: [] });
  },
);

test.for([
  ["explains the script's end", "", MISSING],
  ["does not, once another Python has that rank", "  next: python x.py", undefined],
])("in a worker that is a script, its Python's exception %s", async ([, next, line]) => {
  const outline = "launcher: torchrun w.sh\n w: LOCAL_RANK=0 RANK=0 sh w.sh\n  first: python x.py";
  const node = await run(outline, { first: 0 });
  await node.tellEnd("first", MISSING);
  await node.exit("first", 1);
  if (next) {
    await node.start(next);
    await node.hello("next", { rank: 0 });
    await node.exit("next", 1);
  }
  await node.exit("w", 1);
  expect(node.verdict().failure.lines.at(-1)).toBe(line);
});

test("an evaluation that a rank starts is never blamed", async () => {
  const node = await run(`launcher: torchrun x.py\n${WORKERS}\n    side: python eval.py`, {
    a: 0,
    b: 1,
  });
  await node.hello("side", { rank: 0, worldSize: 1, hasGroup: true });
  await node.tellEnd("side", MISSING);
  await node.exit("side", 1);
  expect(node.verdict()).toEqual({});
  await node.exit("a", 1);
  expect(node.verdict().failure).toMatchObject({ rank: 0, lines: [] });
});

test.for([
  ["an echo, and then a crash", "Connection closed by peer", 42, 1],
  ["an error, and then a crash", "bad batch", 42, 0],
  ["an echo, and then the launcher's SIGTERM", "Connection closed by peer", -15, 0],
])("of %s, the right rank is blamed", async ([, error, status, rank]) => {
  const node = await launch({ a: 0, b: 1 });
  await node.tellEnd("a", `RuntimeError: ${error}`);
  await node.exit("a", 1);
  await node.exit("b", status);
  expect(node.verdict().failure.rank).toBe(rank);
});

describe("once a stop has begun", () => {
  test("a worker's end is no cause, but an earlier exception is", async () => {
    const node = await launch({ a: 0, b: 1 });
    await node.tellEnd("b", MISSING);
    await node.stop();
    await node.exit("a", 42);
    await node.exit("b", 1);
    expect(node.verdict().failure).toMatchObject({ rank: 1, status: null });
  });

  test.for([
    ["a worker that was never seen", "failed (exitcode: 42) local_rank: 0 (pid: 99)", 42],
    ["a worker that the agent stopped", "failed (exitcode: 42) local_rank: 1 (pid: 4)", undefined],
    ["a worker that was collected first", "failed (exitcode: 7) local_rank: 0 (pid: 3)", 7],
    ["one without a pid", "['python'] exits with return code = 7 ", 7],
  ])("the launcher's log on %s counts only if it failed first", async ([, log, status]) => {
    const node = await launch();
    await node.exit("a", null);
    await node.stop();
    node.print(log);
    expect(node.verdict().failure?.status).toBe(status);
  });

  test("a launch that the script has outlived is no cause, but may explain one", async () => {
    const node = await run(`script: sh run.sh\n launcher: torchrun x.py\n${WORKERS}`);
    await node.exit("a", 42);
    await node.exit("launcher", 1);
    await node.stop();
    expect(node.verdict()).toMatchObject({ failure: undefined, survived: { status: 42 } });
  });
});

test.for([
  [-9, { rank: 1, status: -9 }],
  [1, { rank: null, lines: expect.arrayContaining(["ProcessRaisedException: bad batch"]) }],
])("a forked rank that ends with %i is blamed as %j", async ([status, expected]) => {
  const node = await run("main: python x.py\n a: fork python x.py");
  await node.hello("a", { rank: 1, hasGroup: true });
  await node.exit("a", status);
  await node.tellEnd("main", "ProcessRaisedException: bad batch");
  expect(node.finish(1).failure).toMatchObject(expected);
});

test("a rank that logs an exception and ends with 0 may explain another's failure", async () => {
  const node = await launch({ a: 0, b: 1 });
  node.print(tracebackOf("KeyError: 'labels'"));
  await node.tellEnd("b");
  await node.exit("b", 0);
  node.print("step\n".repeat(50));
  expect(node.verdict()).toMatchObject({ failure: undefined, survived: { rank: 1, status: 0 } });
});

test.for([
  ["KeyError: 'x'", 2],
  ["ValueError: other", undefined],
])("beside a KeyError, %s is common to %s workers", async ([second, workers]) => {
  const node = await launch({ a: 0, b: 1 });
  await node.tellEnd("a", "KeyError: 'x'");
  await node.exit("a", 1);
  await node.stop();
  await node.tellEnd("b", second);
  expect(node.verdict().commonError?.workers).toBe(workers);
});
