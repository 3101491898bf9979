// Who trains on a node, by what its processes tell and by what /proc shows.
import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { nodeWith } from "../support/ranks.ts";

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

const inGroup = (rank, worldSize = 2) => ({ rank, worldSize, hasGroup: true });
const trainersOf = ({ ranks, processes }) =>
  Object.fromEntries(
    ranks.training(processes.read()).map((each) => [each.process.name, each.rank]),
  );

const LAUNCH = `
  launcher: torchrun x.py
    a: LOCAL_RANK=0 RANK=0 python x.py
    b: LOCAL_RANK=1 RANK=1 python x.py`;

test.for([
  ["workers that tell nothing come from /proc", LAUNCH, {}, { a: 0, b: 1 }],
  ["a hello replaces the guess", LAUNCH, { a: inGroup(1), b: inGroup(0) }, { a: 1, b: 0 }],
  [
    "forks that /proc takes for helpers are ranks once they have a group",
    "main: python x.py\n a: fork python x.py\n b: fork python x.py",
    { a: inGroup(0), b: inGroup(1) },
    { a: 0, b: 1 },
  ],
  [
    "a rank's child that inherited its variables is no rank",
    `${LAUNCH}\n      child: python upload.py`,
    { b: { rank: 1 }, child: { rank: 1 } },
    { a: 0, b: 1 },
  ],
  [
    "a worker that is a script stands back for its Python",
    "launcher: torchrun w.sh\n w: LOCAL_RANK=0 RANK=3 sh w.sh\n  a: python x.py",
    { a: { rank: 3 } },
    { a: 3 },
  ],
  [
    "an evaluation with a smaller world of its own is no rank",
    `${LAUNCH}\n      side: python eval.py`,
    { a: inGroup(0), b: inGroup(1), side: inGroup(0, 1) },
    { a: 0, b: 1 },
  ],
])("%s", async ([, outline, hellos, expected]) => {
  const node = nodeWith(outline);
  for (const [name, told] of Object.entries(hellos)) await node.hello(name, told);
  expect(trainersOf(node)).toEqual(expected);
});

test("the exit of a forked rank is noticed, and that of a data loader is not", async () => {
  const node = nodeWith("main: python x.py\n a: fork python x.py\n  loader: fork python x.py");
  const exits = [];
  node.ranks.on("exit", ({ rank, end }) => exits.push([rank, end.status]));
  await node.hello("a", inGroup(1));
  await node.hello("loader", {});
  await node.exit("loader", 0);
  await node.exit("a", -9);
  expect(exits).toEqual([[1, -9]]);
});

test.for([
  ["a script's next launch", "  again: torchrun y.py", true],
  ["a program that is no launcher", "  upload: python upload.py", false],
])("the ends of a launch are forgotten at %s: %s", async ([, next, isForgotten]) => {
  const node = nodeWith(`script: sh run.sh${LAUNCH}`);
  await node.pass(1);
  for (const name of ["a", "b", "launcher"]) await node.exit(name, 1);
  expect(node.ranks.isLaunchOver).toBe(true);
  await node.start(next);
  expect(node.ranks.having("worker")).toHaveLength(isForgotten ? 0 : 2);
});

test("a worker that starts late is no relaunch, but one with a dead worker's rank is", async () => {
  const node = nodeWith("launcher: torchrun x.py\n a: LOCAL_RANK=0 RANK=0 python x.py");
  const ended = () => node.ranks.having("worker").filter(({ end }) => end).length;
  await node.pass(1);
  await node.exit("a", 42);
  await node.start(" b: LOCAL_RANK=1 RANK=1 python x.py");
  expect(ended()).toBe(1);
  await node.start(" again: LOCAL_RANK=0 RANK=0 python x.py");
  expect(ended()).toBe(0);
});

test("a client's worker that was gone before its start was told has ended", () => {
  const node = nodeWith("script: sh run.sh\n client: trainagent x.py");
  node.ranks.noteLaunch(node.named("client").pid, [{ pid: 99, rank: 0 }]);
  expect(node.ranks.get(99).end).toMatchObject({ status: null });
});
