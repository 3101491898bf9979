// The verdicts on made-up jobs, whose ranks run a random program of collectives until they block.
import fc from "fast-check";
import { expect, test } from "vitest";
import { range } from "../../agent/base/text.ts";
import { formatScreen } from "../../agent/cli/top.ts";
import { FindingsLog, NO_FINDINGS } from "../../agent/stalls/findings.ts";
import { foldRanks } from "../../agent/stalls/fold.ts";
import { History } from "../../agent/stalls/history.ts";
import { AutoLimit } from "../../agent/stalls/limit.ts";
import { LongWaits } from "../../agent/stalls/long-wait.ts";
import { RANKS } from "../../agent/stalls/queries.ts";
import { findSlowRanks } from "../../agent/stalls/slow.ts";
import { findFailedWait, findStandstill } from "../../agent/stalls/standstill.ts";
import { describeStandstill, MAX_MESSAGE_LENGTH } from "../../agent/stalls/wording.ts";
import { randomFrom } from "../support/random.ts";

const SEEDED = { seed: 11, numRuns: 300 };
const LONG = 60_000;

const sample = (rank, more = {}) => ({
  ...{ rank, nodeRank: rank >> 3, worldSize: null, state: "running", collectives: 1, groups: [] },
  ...{ stillMs: LONG, idleMs: LONG, call: null, isPending: null, pending: null },
  ...{ usesPointToPoint: false, place: `train.py:${rank}`, activity: null, childPlace: null },
  ...{ libraryPlace: null, blockedOn: null, isExiting: false },
  ...{ pace: 1, waitShare: 0, waitQuartiles: null },
  ...more,
});

/** Groups of two or more ranks, a program of collectives on them, and a rank that stops in it. */
const jobs = fc.integer({ min: 2, max: 24 }).chain((size) =>
  fc.record({
    size: fc.constant(size),
    subgroups: fc.array(fc.subarray(range(size), { minLength: 2 }), { maxLength: 5 }),
    steps: fc.array(fc.nat(), { maxLength: 30 }),
    stuck: fc.nat(size - 1),
    stuckAt: fc.nat(),
    /** Whether the stack shows the collective, as it does not in DDP or on a GPU. */
    isVisible: fc.boolean(),
  }),
);

function runUntilBlocked({ size, subgroups, steps, stuck, stuckAt, isVisible }) {
  const groups = [range(size), ...subgroups];
  const program = [...steps.map((step) => step % groups.length), 0];
  const ranks = range(size).map(() => ({ counters: new Map(), isBlocked: false }));
  for (const [step, id] of program.entries()) {
    if (step === stuckAt % program.length) ranks[stuck].isBlocked = true;
    const members = groups[id].map((rank) => ranks[rank]);
    const blocks = members.some(({ isBlocked }) => isBlocked);
    for (const each of members.filter(({ isBlocked }) => !isBlocked)) {
      const entered = (each.counters.get(id) ?? 0) + 1;
      each.counters.delete(id);
      each.counters.set(id, entered);
      each.isBlocked = blocks;
    }
  }
  return ranks.map(({ counters }, rank) => {
    const unused = groups.flatMap((members, id) =>
      members.includes(rank) && !counters.has(id) ? [[id, 0]] : [],
    );
    return sample(rank, {
      worldSize: size,
      groups: [...[...counters].reverse(), ...unused].map(([id, entered]) => [`${id}`, entered]),
      call: isVisible && rank !== stuck ? "all_reduce" : null,
    });
  });
}

const blamed = (samples) => findStandstill(samples).culprits.map(({ rank }) => rank);

test("the stuck rank alone is blamed, in any order of the samples", () => {
  fc.assert(
    fc.property(jobs, (job) => {
      const samples = runUntilBlocked(job);
      expect(blamed(samples)).toEqual([job.stuck]);
      expect(blamed(samples.toReversed())).toEqual([job.stuck]);
    }),
    SEEDED,
  );
});

test("a standstill lasts only as long as the awaited rank shows no sign of life", () => {
  fc.assert(
    fc.property(jobs, fc.nat(LONG), (job, idleMs) => {
      const samples = runUntilBlocked(job);
      samples[job.stuck].idleMs = idleMs;
      expect(findStandstill(samples).idleMs).toBe(idleMs);
    }),
    SEEDED,
  );
});

test("where the stuck rank does not report, no other is blamed with a stack that shows its wait", () => {
  fc.assert(
    fc.property(jobs, (job) => {
      const samples = runUntilBlocked({ ...job, isVisible: true });
      const found = findStandstill(samples.filter(({ rank }) => rank !== job.stuck));
      expect(found).toMatchObject({ kind: "unreported", idleMs: 0, culprits: [] });
    }),
    SEEDED,
  );
});

test("ranks whose collectives advance never stand still, however their counters differ", () => {
  fc.assert(
    fc.property(jobs, fc.nat(1999), (job, stillMs) => {
      const samples = runUntilBlocked(job).map((each) => ({ ...each, stillMs, idleMs: stillMs }));
      expect(findStandstill(samples)?.idleMs ?? 0).toBeLessThan(2000);
    }),
    SEEDED,
  );
});

const waiting = (rank, groups, more) => sample(rank, { call: "all_reduce", groups, ...more });

test.for([
  [
    "a cycle",
    [
      waiting(0, [
        ["a", 2],
        ["b", 1],
      ]),
      waiting(1, [
        ["b", 2],
        ["a", 1],
      ]),
    ],
    "cycle",
    [],
  ],
  [
    "a tie of two collectives",
    [waiting(0, [["a", 2]]), waiting(1, [["a", 2]], { call: "barrier" })],
    "mismatch",
    [],
  ],
  [
    "another size",
    range(3).map((rank) =>
      waiting(rank, [["a", 2]], {
        pending: { name: "all_reduce", sizes: rank ? "[4]" : "[5]", number: 2 },
      }),
    ),
    "mismatch",
    [0],
  ],
  [
    "a pipeline stage whose counter is ahead by its sends",
    [
      waiting(0, [["a", 2]], { call: "recv", usesPointToPoint: true }),
      sample(1, { groups: [["a", 9]], usesPointToPoint: true }),
    ],
    "awaited",
    [1],
  ],
  [
    "a rank that has left",
    [waiting(0, [["a", 2]]), sample(1, { state: "left", groups: [["a", 1]] })],
    "awaited",
    [1],
  ],
  [
    "a rank that was stopped inside the collective",
    [waiting(0, [["a", 2]]), sample(1, { state: "stopped", groups: [["a", 2]] })],
    "awaited",
    [1],
  ],
  ["ranks that are all in their loaders", [sample(0), sample(1)], "idle", []],
])("%s", ([, samples, kind, ranks]) => {
  expect([findStandstill(samples).kind, blamed(samples)]).toEqual([kind, ranks]);
});

const IN_57 = [["0", 57]];
const recorded = (rank, name, sizes, more = {}) =>
  sample(rank, { groups: IN_57, pending: { name, sizes, number: 57, previous: null }, ...more });
const manyGroups = (first) => range(32).map((at) => [`${first + at}`, 2]);
const absent = (more) => [waiting(0, IN_57), sample(1, { groups: [["0", 56]], ...more })];
const BATON = { libraryPlace: "wait at torch/utils/file_baton.py:50", blockedOn: "/cache/lock" };

test.for([
  [
    "all in one collective",
    range(2).map((rank) => recorded(rank, "all_reduce", "[4]")),
    "all have entered it, so the fault is in a device or the network",
  ],
  [
    "the same, without a recorder",
    [waiting(0, IN_57), waiting(1, IN_57)],
    "no flight recorder has told whether their operations and sizes agree",
  ],
  [
    "a barrier beside DDP, without a recorder",
    [waiting(0, IN_57, { call: "barrier" }), sample(1, { groups: IN_57, activity: "backward" })],
    "in the backward pass at train.py:1; they have entered different collectives",
  ],
  [
    "a rank that has entered, and stands elsewhere",
    [recorded(0, "all_reduce", "[4]"), sample(1, { groups: IN_57 })],
    "rank 1 is at train.py:1; no rank is seen to be missing, but they are not proven to be in one collective",
  ],
  [
    "an all-gather of two sizes",
    [recorded(0, "all_gather", "[4]"), recorded(1, "all_gather", "[5]")],
    "of size [5] at train.py:1; they have entered different collectives",
  ],
  [
    "a smaller all-reduce, which one rank has got through",
    [
      recorded(0, "all_reduce", "[3]"),
      sample(1, {
        groups: [["0", 58]],
        pending: {
          name: "barrier",
          sizes: "",
          number: 58,
          previous: { name: "all_reduce", sizes: "[2]" },
        },
      }),
    ],
    "has passed all_reduce #57 of size [2], and waits in barrier #58 at train.py:1; they have entered different collectives",
  ],
  [
    "a barrier, while another thread's collective is pending",
    [recorded(0, "all_gather", "[4]", { call: "barrier" }), recorded(1, "barrier", "")],
    "all_gather #57 of size [4] at train.py:0; rank 1 (node 0) waits in barrier #57 at train.py:1; they have entered different collectives",
  ],
  [
    "one collective, beyond which a device's host has run ahead",
    [recorded(0, "all_reduce", "[4]"), recorded(1, "all_reduce", "[4]", { groups: [["0", 60]] })],
    "all_reduce #57 at train.py:1; all have entered it, so the fault is in a device or the network",
  ],
  [
    "a broadcast, whose source may differ",
    range(2).map((rank) => recorded(rank, "broadcast", "[4]")),
    "but they are not proven to be in one collective",
  ],
  [
    "an all-to-all, whose sizes may differ",
    [recorded(0, "all_to_all", "[4]"), recorded(1, "all_to_all", "[5]")],
    "of size [5] at train.py:1; no rank is seen to be missing, but they are not proven to be in one collective",
  ],
  [
    "more groups than a rank tells of",
    [waiting(0, manyGroups(0)), sample(1, { groups: manyGroups(1) })],
    "rank 1 (node 0) has not entered it, and is at train.py:1",
  ],
  [
    "a rank that has raised in the backward pass",
    [waiting(0, IN_57), sample(1, { groups: IN_57, state: "raised", activity: "backward" })],
    "train.py:0; rank 1 (node 0) has raised an exception at train.py:1",
  ],
  [
    "a build lock",
    absent(BATON),
    "is at train.py:1, inside wait at torch/utils/file_baton.py:50, on the file /cache/lock",
  ],
  [
    "a library's line that is the place already",
    absent({ place: "wait at file_baton.py:50", ...BATON }),
    "is in wait at file_baton.py:50, on the file /cache/lock",
  ],
])("the message for %s", ([, samples, ending]) => {
  expect(describeStandstill(findStandstill(samples)).slice(-ending.length)).toBe(ending);
});

test("a rank that a collective has thrown out waits no more, but shows whom it waited for", () => {
  const [first, second] = absent();
  const samples = [{ ...first, state: "raised" }, second];
  expect(findStandstill(samples)).toBeUndefined();
  expect(findFailedWait(samples)).toMatchObject({
    waiters: [{ rank: 0 }],
    culprits: [{ rank: 1 }],
  });
});

test("top shows a rank as waiting where only another node's counter shows it", () => {
  const samples = [sample(0, { groups: IN_57 }), sample(8, { groups: [["0", 56]] })];
  const rows = RANKS.merge(samples.map((each) => [{ sample: each, isOver: false }]));
  expect(rows.map(({ state }) => state)).toEqual(["waiting", "running"]);
});

/** The first message of a job that is surveyed each second, with a limit of 10 s. */
function firstLongWait(samplesAt) {
  const waits = new LongWaits();
  const found = range(100).map((second) => {
    const samples = samplesAt(second);
    return waits.note(samples, findStandstill(samples), 10_000, 1000 * second);
  });
  return found.find(Boolean)?.message;
}

const busyAt = (place, stillMs) => [
  waiting(0, IN_57, { stillMs }),
  sample(1, { groups: [["0", 56]], idleMs: 0, place }),
];

test.for([
  [
    "a rank that retries",
    (second) => busyAt(second % 3 ? "data.py:8" : "data.py:9", 1000 * second),
    "a long wait of 30s: rank 0 waits in all_reduce #57 at train.py:0; rank 1 (node 0) has not entered it, and is at data.py:8",
  ],
  ["shorter waits", (second) => busyAt("data.py:8", 1000 * (second % 30)), undefined],
  [
    "a rank that does not report",
    (second) => [waiting(0, IN_57, { worldSize: 2, stillMs: 1000 * second })],
    "a long wait of 30s: rank 0 waits in all_reduce #57 at train.py:0; they may wait for a rank that does not report",
  ],
  [
    "an exit handler, after a long save",
    (second) => [sample(0, { state: "left", isExiting: second > 50 })],
    "a long wait of 30s: rank 0 (node 0) is exiting and is at train.py:0",
  ],
  [
    "a thread that trains after the script has returned",
    () => [sample(0, { isExiting: true, stillMs: 0 })],
    undefined,
  ],
])("the long wait for %s", ([, samplesAt, expected]) => {
  expect(firstLongWait(samplesAt)).toBe(expected);
});

test("a last rank that uploads alone, and launches that stay on their nodes, are no standstill", () => {
  const left = sample(1, { state: "left", groups: [["0", 99]] });
  expect(findStandstill([sample(0, { groups: [["0", 100]] }), left])).toBeUndefined();
  const local = (nodeRank, entered, idleMs) =>
    sample(0, { nodeRank, idleMs, groups: [["0", entered]] });
  expect(findStandstill([local(0, 5, LONG), local(1, 3, LONG)]).kind).toBe("idle");
});

test("the message for 32,768 ranks at different lines is short", () => {
  const samples = range(32_768).map((rank) =>
    rank % 2 ? waiting(rank, [["0", 2]]) : sample(rank, { groups: [["0", 1]] }),
  );
  const message = describeStandstill(findStandstill(samples));
  expect(message.length).toBeLessThan(MAX_MESSAGE_LENGTH / 2);
  expect(message).toContain("rank 0 (node 0) has not entered it, and is at train.py:0");
});

/** A minute of reports, with 20 samples a second that wait with the given chance. */
function measured(rank, random, waitShareAt, seconds = 60) {
  const history = new History(0);
  for (const second of range(seconds)) {
    const waitingSamples = range(20).filter(() => random(1000) < 1000 * waitShareAt(second)).length;
    const counts = { collectives: 1 + second, moves: second, samples: 20, waitingSamples };
    history.note({ ...counts, call: null, groups: [], profile: [] }, 1000 * second);
  }
  return sample(rank, history.measures(1000 * seconds));
}

test.for([
  ["20% slower", (rank) => () => (rank === 3 ? 0.05 : 0.21), [3]],
  ["as fast as the others", () => () => 0.12, []],
  [
    "saving for a fifth of the time",
    (rank) => (second) => (second < 12 ? Number(rank !== 3) : 0.1),
    [],
  ],
])("a rank that is %s", ([, waitShareOf, expected]) => {
  for (const seed of range(50)) {
    const random = randomFrom(seed + 1);
    const samples = range(8).map((rank) => measured(rank, random, waitShareOf(rank)));
    expect(findSlowRanks(samples, new Set()).map(({ slow }) => slow.rank)).toEqual(expected);
  }
});

test("among thousands of equal ranks, none is slow by chance", () => {
  const random = randomFrom(1);
  const samples = range(2000).map((rank) => measured(rank, random, () => 0.5, 22));
  expect(findSlowRanks(samples, new Set())).toEqual([]);
});

test("the automatic limit follows pauses that recur, and not a single stall", () => {
  const limit = new AutoLimit();
  const pauseFor = (lengthMs, now) => [lengthMs, 0].forEach((idleMs) => limit.note(idleMs, now));
  pauseFor(900_000, 0);
  expect(limit.forKind("awaited")).toBe(10_000);
  pauseFor(20_000, 1);
  expect(limit.forKind("awaited")).toBe(60_000);
  limit.note(0, 4_000_000);
  expect(limit.forKind("awaited")).toBe(10_000);
});

test("a stall is logged when it starts, when its culprit changes, now and then, and at its end", () => {
  const log = new FindingsLog();
  const tell = (seconds, rank) =>
    log.update(
      { ...NO_FINDINGS, stall: { seconds, awaitedRanks: [rank], message: `${seconds}` } },
      true,
      5000 + 1000 * seconds,
    );
  const notes = [
    tell(10, 1),
    tell(16, 1),
    tell(17, 2),
    tell(101, 2),
    tell(102, 2),
    log.update(NO_FINDINGS, false, 108_000),
  ];
  expect(notes.flat().map(({ text }) => text)).toEqual([
    "10",
    "17",
    "102",
    "the stall is over, after 1m42s",
  ]);
  expect(log.summary.stalls).toEqual([{ beganAt: 5000, seconds: 102 }]);
});

test("folding keeps every rank once", () => {
  const row = fc.record({
    place: fc.constantFrom("a", "b", null),
    waitShare: fc.double({ min: 0, max: 1 }),
  });
  fc.assert(
    fc.property(fc.array(row, { maxLength: 200, size: "max" }), (rows) => {
      const ranked = rows.map((each, rank) => ({ ...each, rank, state: "running" }));
      const folded = foldRanks(ranked, new Set([1]), 10);
      expect(folded.length).toBeLessThanOrEqual(10);
      expect(
        folded
          .flat()
          .map(({ rank }) => rank)
          .sort((a, b) => a - b),
      ).toEqual(range(rows.length));
    }),
    SEEDED,
  );
});

test("a thousand ranks fit on a screen, the slow one first", () => {
  const result = range(1024).map((rank) => ({
    ...sample(rank, { place: `train.py:${rank % 50}`, waitShare: 0.2 + (rank % 5) / 100 }),
    deviceUse: null,
    deviceMemory: null,
  }));
  const status = {
    phase: "training",
    attempt: 0,
    nodeCount: 128,
    ...{ step: 1200, totalSteps: 5000, secondsPerStep: 0.4213, secondsLeft: 1601 },
    checkpoint: { path: "/out/checkpoint-1000", step: 1000, ageSeconds: 84 },
    stall: null,
    slowRanks: [{ rank: 700, message: "slow" }],
  };
  expect(formatScreen(status, { result, silentNodes: [] }, 80, 24)).toEqual([
    "training, attempt 0, 1024 ranks on 128 nodes",
    "step 1200 of 5000, 0.42s a step, about 26m41s left",
    "checkpoint of step 1000, 1m24s ago, in /out/checkpoint-1000",
    "slow",
    "",
    "RANK            NODE   STATE    PACE   WAIT    PLACE",
    "700             87     slow     1.0/s  20%     train.py:0",
    "0-699,701-1023  0-127  running  1.0/s  20-24%  train.py:1 and 49 more",
  ]);
});
