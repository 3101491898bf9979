// Node 0's survey, with made-up answers and a fake clock.
import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { REAL_CLOCK } from "../../agent/base/ticker.ts";
import { timeoutCause } from "../../agent/blame/awaited.ts";
import { headline } from "../../agent/blame/wording.ts";
import { FindingsLog, NO_FINDINGS } from "../../agent/stalls/findings.ts";
import { Survey, SURVEY } from "../../agent/stalls/survey.ts";
import { ProgressWatch } from "../../agent/stalls/watch.ts";

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

const NOTHING = { ranks: [], stacks: [] };

/** Each node is a function from the second to the last one in which it printed, or to `silent`. */
async function secondOfHang(nodes, endsAt = {}, clock = REAL_CLOCK) {
  const startedAt = performance.now();
  const second = () => (performance.now() - startedAt) / 1000;
  let found;
  const gather = async () => {
    const last = nodes.map((node, rank) => [rank, node(second())]);
    const answerOf = (printedAt) => ({ ...NOTHING, quietMs: 1000 * (second() - printedAt) });
    return {
      answers: new Map(
        last.flatMap(([rank, at]) => (at === "silent" ? [] : [[rank, answerOf(at)]])),
      ),
      silentNodes: last.flatMap(([rank, at]) => (at === "silent" ? rank : [])),
    };
  };
  const survey = new Survey({
    ...{ channel: { gather }, clock, ownSamples: () => NOTHING },
    ...{ warningMs: "auto", stallTimeoutMs: Infinity, hangTimeoutMs: 20_000 },
    endedNodes: () => new Set([0, 1].filter((node) => second() >= endsAt[node])),
    onTimeout: () => (found ??= second()),
  });
  await vi.advanceTimersByTimeAsync(200_000);
  survey.stop();
  return found;
}

const printsUntil = (last) => (second) => Math.min(second, last);
const silentBetween = (from, to, node) => (second) =>
  second > from && second < to ? "silent" : node(second);

test.for([
  ["nobody ever prints", [printsUntil(0), printsUntil(0)], {}, 20],
  ["one node prints to the end", [printsUntil(0), printsUntil(999)], {}, undefined],
  ["the last node stops printing", [printsUntil(10), printsUntil(40)], {}, 60],
  [
    "the node that prints is not heard",
    [printsUntil(0), silentBetween(5, 90, printsUntil(999))],
    {},
    undefined,
  ],
  [
    "a quiet node is not heard for a while",
    [printsUntil(0), silentBetween(5, 99, printsUntil(0))],
    {},
    100,
  ],
  [
    "a node ends, and goes away",
    [printsUntil(0), silentBetween(12, 999, printsUntil(0))],
    { 1: 12 },
    32,
  ],
  ["a node ends, and stays", [printsUntil(0), printsUntil(999)], { 1: 12 }, 32],
])("%s", async ([, nodes, endsAt, expected]) => {
  expect(await secondOfHang(nodes, endsAt)).toBe(expected);
});

test("time in which node 0 did not run is not counted", async () => {
  let calls = 0;
  const after = (ms, call) => REAL_CLOCK.after(calls++ === 2 ? 100_000 : ms, call);
  expect(await secondOfHang([printsUntil(0)], {}, { ...REAL_CLOCK, after })).toBeGreaterThan(115);
});

test("a stall is over only once its ranks have entered another collective", async () => {
  const startedAt = performance.now();
  const second = () => Math.round((performance.now() - startedAt) / 1000);
  // Rank 1 stands for 20 s, is busy for 30 s, and then comes.
  const ranks = () =>
    [0, 1].map((rank) => {
      const collectives = second() < 50 ? 57 - rank : 10 + second();
      const stillMs = second() < 50 ? 1000 * second() : 0;
      return {
        ...{ rank, nodeRank: 0, state: "running", collectives, groups: [["0", collectives]] },
        ...{ stillMs, idleMs: rank === 1 && second() >= 20 ? 0 : stillMs },
        ...{ call: rank === 0 ? "barrier" : null, pending: null, waitQuartiles: null },
      };
    });
  const [log, told] = [new FindingsLog(), []];
  const gather = async (_, { findings, isHeldUp }) => {
    for (const { text } of log.update(findings, isHeldUp, 0))
      told.push(`${second()}: ${text.split(":")[0]}`);
    return { answers: new Map([[0, { ranks: ranks(), quietMs: 0 }]]), silentNodes: [] };
  };
  const survey = new Survey({
    ...{ channel: { gather }, clock: REAL_CLOCK, ownSamples: () => ({ ranks: ranks() }) },
    ...{ warningMs: "auto", stallTimeoutMs: Infinity, hangTimeoutMs: Infinity },
    endedNodes: () => new Set(),
  });
  await vi.advanceTimersByTimeAsync(70_000);
  survey.stop();
  expect(told).toEqual([
    "10: stalled for 10s",
    "30: a long wait of 30s",
    "50: the stall is over, after 19s",
  ]);
});

test("a hang names the ranks that differ from the rest first", () => {
  const stackIn = (name, file) => [`${name} (${file}:5)`, "<module> (/w/train.py:9)"];
  const ranks = [...Array(16).keys()];
  const node = {
    ranks: ranks.map((rank) => ({ rank, nodeRank: 0, state: "running" })),
    stacks: [
      {
        ranks: ranks.slice(0, -1),
        frames: stackIn("all_reduce", "torch/distributed/distributed_c10d.py"),
      },
      { ranks: [15], frames: stackIn("__next__", "torch/utils/data/dataloader.py") },
    ],
  };
  expect(headline(timeoutCause({ clock: "output", idleMs: 600_000, nodes: [node] }, ["a"]))).toBe(
    "the job hung, with no progress for 10m: rank 15 is in the data loader; ranks 0-14 wait in all_reduce",
  );
});

test.for([
  [Infinity, ["10", "20", "40"]],
  [7_200_000, []],
])(
  "with a hang time-out of %d ms, a long silence warns after %j minutes",
  async ([hangTimeoutMs, minutes]) => {
    const [warnings, handlers] = [[], new Map()];
    const channel = { on: (method, handler) => handlers.set(method, handler) && channel };
    new ProgressWatch({
      ...{ channel, hangTimeoutMs, settings: {}, log: { warning: (text) => warnings.push(text) } },
      streams: { caughtUp() {} },
      sampler: { samples: () => NOTHING },
    });
    for (let quietMs = 0; quietMs < 3_600_000; quietMs += 4000)
      await handlers.get(SURVEY)({ findings: NO_FINDINGS, quietMs });
    expect(warnings.map((text) => /for (\d+)m/.exec(text)[1])).toEqual(minutes);
  },
);
