// What a job lost, from made-up reports. All times are seconds from the start of the job.
import { expect, test } from "vitest";
import { tellStory } from "../../../agent/job/reports/story.ts";
import { describeStory } from "../../../agent/job/reports/wording.ts";

const CRASH = { kind: "failed", message: "rank 1 was killed", lines: [], idleSeconds: 0 };
const RESTARTS = { firstCause: CRASH, restart: true };

/** An attempt from `start` to `end`, which makes one step a second from `firstAt` on. */
function report([start, end], [firstAt, firstStep, lastStep] = [], more = {}) {
  return {
    ...{ jobId: null, nodeRank: 0, nodeCount: 1, attempt: 0, isDraft: false },
    ...{ startedAt: 1000 * start, endedAt: 1000 * end, restart: false, firstCause: null },
    ...{ firstStep: firstStep ?? null, lastStep: lastStep ?? null },
    firstStepAt: firstStep ? 1000 * firstAt : null,
    lastStepAt: firstStep ? 1000 * (firstAt + lastStep - firstStep) : null,
    ...{ checkpoints: null, resumeFrom: null, stop: null, failedOnUnfinishedWrites: [] },
    ...{ stall: null, stallCount: 0, stalledSeconds: 0, stalls: [], slowRanks: [] },
    ...more,
  };
}
const save = (step, at, isWhole = true) => ({
  ...{ path: `/out/checkpoint-${step}`, step, isWhole },
  beganAt: 1000 * at,
});
const stall = (at, seconds) => ({
  stalledSeconds: seconds,
  stalls: [{ beganAt: 1000 * at, seconds }],
});
const story = (...reports) => tellStory({ reports, lastErrors: [] });

const CRASHED = report([0, 30], [5, 1, 24], {
  ...RESTARTS,
  checkpoints: [save(10, 14), save(20, 24, false)],
  resumeFrom: { path: "/out/checkpoint-10", step: 10 },
});
const RESUMED = report([32, 72], [36, 11, 42], {
  attempt: 1,
  lastStepAt: 72_000,
  checkpoints: [save(30, 55)],
  ...stall(60, 5),
});

test("every second of a job is either lost or goodput, and is drawn", () => {
  expect(story(CRASHED, RESUMED)).toMatchObject({
    repeatedSteps: 14,
    lostSeconds: { starting: 9, repeated: 13, stalled: 5, ending: 2, betweenAttempts: 2 },
    goodput: expect.closeTo(41 / 72),
    timeline: ".....========|=========!====XX__....~~~~~~~~~~~~~=====|=====#####=======",
    attempts: [
      { startingSeconds: 5, repeatedSteps: 0 },
      { startingSeconds: 4, repeatedSteps: 14 },
    ],
  });
});

test("the text names the loss, and the checkpoint to go on from", () => {
  expect(describeStory(story({ ...CRASHED, restart: false }))).toMatch(
    /\nGoodput: 76\.6%\.\nGo on from \/out\/checkpoint-10, which holds step 10\. That repeats 14 steps\.\n[^]*checkpoint-20 \(step 20\) was not seen to finish/,
  );
  const text = describeStory(story(CRASHED, RESUMED));
  expect(text).toMatch(/\nTime lost: 31s\n.*\n +13s {2}for 14 repeated steps\n/);
  expect(text).toContain("after 4s it made steps 11 to 42, and repeated 14 of them");
  expect(text).not.toContain("Go on from");
});

test.for([
  ["a restart from scratch", ["1-50", "1-60"], 50],
  ["a save at the stop", ["1-50", "51-60"], 0],
  ["a second crash among the repeated steps", ["1-50", "21-30", "21-60"], 40],
  ["a crash before the first step in between", ["1-50", "", "41-60"], 10],
  ["a single step", ["1-50", "1-1"], 1],
])("repeated steps: %s", ([, attempts, repeatedSteps]) => {
  const reports = attempts.map((steps, attempt) => {
    const made = steps ? [100 * attempt + 1, ...steps.split("-").map(Number)] : [];
    return report([100 * attempt, 100 * attempt + 90], made, { ...RESTARTS, attempt });
  });
  const told = story(...reports);
  expect(told.repeatedSteps).toBe(repeatedSteps);
  const lost = Object.values(told.lostSeconds).reduce((a, b) => a + b);
  expect(told.goodput).toBeCloseTo(1 - lost / told.seconds);
});

test("a run that follows a success repeats nothing, and the wait for it is no loss", () => {
  const runs = [report([0, 10], [1, 1, 10]), report([5000, 5010], [5001, 1, 10])];
  expect(story(...runs)).toMatchObject({
    repeatedSteps: 0,
    goodput: expect.closeTo(0.9),
    lostSeconds: { betweenAttempts: 0 },
  });
});

test("a stall before the first step, and a hang after the last, count once", () => {
  const hung = { firstCause: { ...CRASH, kind: "hung", idleSeconds: 20 } };
  expect(story(report([0, 30], [20, 1, 11], stall(5, 10))).lostSeconds).toMatchObject({
    starting: 10,
    stalled: 10,
  });
  expect(story(report([0, 33], [1, 1, 10], hung)).lostSeconds).toMatchObject({
    stalled: 20,
    ending: 3,
  });
});

test("without steps nothing is claimed of them", () => {
  const told = story(report([0, 36], [], RESTARTS), report([36, 72], [], { attempt: 1 }));
  expect(told).toMatchObject({
    ...{ repeatedSteps: null, goodput: null, resumeFrom: null },
    lostSeconds: { starting: null, repeated: null, ending: null },
    timeline: `${"-".repeat(35)}X${"-".repeat(36)}`,
  });
});

test("an attempt of an earlier release is not taken for a long start", () => {
  const old = report([0, 1000], [], { firstCause: CRASH, firstStep: undefined });
  expect(story(old, report([1000, 1010], [1001, 501, 510]))).toMatchObject({
    lostSeconds: { starting: 1 },
    goodput: expect.closeTo(0.9),
  });
});

test("a short fault shows in a long job, and frequent saves don't hide its training", () => {
  const checkpoints = Array.from({ length: 700 }, (_, index) => save(100 * index, 100 * index));
  const first = report([0, 36_000], [1, 1, 36_000], { ...RESTARTS, ...stall(9500, 10) });
  const second = report([36_000, 72_000], [36_001, 36_001, 72_000], { attempt: 1, checkpoints });
  expect(story(first, { ...second, checkpoints: checkpoints.slice(361) }).timeline).toMatch(
    /^={9}#={25}X={36}$/,
  );
});

test("a draft stands in for a report, and gives way to one", () => {
  const draft = { ...CRASHED, isDraft: true, firstCause: null, restart: false };
  expect(story(draft).outcome).toBe("unfinished");
  expect(describeStory(story(draft, RESUMED))).toMatch(/at least 14 repeated[^]*last seen running/);
  expect(story(draft, CRASHED, RESUMED)).toEqual(story(CRASHED, RESUMED));
});

test("reports are matched to their own run when a pod has left none", () => {
  const of = (nodeRank, each) => ({ ...each, nodeRank, nodeCount: 2 });
  const told = story(
    of(0, report([0, 30], [5, 1, 24], { firstCause: CRASH })),
    of(1, report([39.9, 60], [41, 21, 40])),
    of(0, report([40, 60], [41, 21, 39])),
  );
  expect(told.attempts).toMatchObject([
    { nodesWithoutReport: [1], lastStep: 24 },
    { nodesWithoutReport: [], lastStep: 40, repeatedSteps: 4 },
  ]);
});

test.for([
  ["made no step", [], 10],
  ["went on from it", [41, 11, 15], 10],
  ["began anew", [41, 1, 5], undefined],
])("the checkpoint to go on from, after a job with a new id that %s", ([, steps, step]) => {
  const again = report([40, 50], steps, { jobId: "again", firstCause: CRASH });
  expect(story(CRASHED, again).resumeFrom?.step).toBe(step);
});
