import { expect, test } from "vitest";
import { History } from "../../agent/stalls/history.ts";
import { AutoLimit } from "../../agent/stalls/limit.ts";

const REPORT = { collectives: 1, moves: 0, call: null, groups: [["0@0", 1]], progress: {} };
const SAMPLES = { samples: 10, waitingSamples: 0, profile: [] };

/** A report a second. Each is given by what differs from the usual one. */
function historyOf(reports) {
  const history = new History(0);
  reports.forEach((each, second) =>
    history.note({ ...REPORT, ...SAMPLES, ...each }, 1000 * second),
  );
  return history;
}
const training = (seconds, reportAt = () => ({})) =>
  historyOf(
    Array.from({ length: seconds }, (_, at) => ({ collectives: 2 * at + 1, ...reportAt(at) })),
  );

test.for([
  ["the same again", {}, [0, 0]],
  ["a collective", { collectives: 2 }, [1000, 1000]],
  ["another line", { moves: 1 }, [0, 1000]],
  ["a step without a collective", { progress: { step: 1 } }, [0, 1000]],
  ["entering the rendezvous", { call: "init_process_group", groups: [] }, [1000, 0]],
  ["a call whose counter stands still", { call: "barrier" }, [0, 0]],
])("the last advance and move after %s", ([, report, expected]) => {
  const { advancedAt, movedAt } = historyOf([{}, report, report]);
  expect([advancedAt, movedAt]).toEqual(expected);
});

test("nothing is measured before the first collective", () => {
  const history = historyOf(Array(30).fill({ collectives: 0 }));
  expect(history.measures(30_000)).toEqual({ pace: null, waitShare: null, waitQuartiles: null });
});

test("the pace and the wait share are those of the last seconds", () => {
  const history = training(60, (second) => ({ waitingSamples: second < 45 ? 1 : 8 }));
  expect(history.measures(59_000)).toMatchObject({ pace: 2, waitShare: 0.8 });
});

test.for([
  [20, null],
  [21, [0.3, 0.3, 0.3]],
])("the quartiles after %i reports are %j", ([seconds, expected]) => {
  const history = training(seconds, () => ({ waitingSamples: 3 }));
  expect(history.measures(1000 * seconds).waitQuartiles).toEqual(expected);
});

test("one long pause does not count in the profile", () => {
  const history = training(100, (second) =>
    second > 20 && second < 80
      ? { collectives: 41, profile: [["save.py:1", 10]] }
      : { profile: [["train.py:1", 5]] },
  );
  expect(Object.fromEntries(history.profile())).toEqual({ "train.py:1": 0.5, "save.py:1": 0 });
});

test.for([
  ["no pause", [], "awaited", 10],
  ["no pause, where nobody waits", [], "idle", 30],
  ["pauses of three lengths", [20, 300, 40], "awaited", 120],
  ["very long pauses", [900, 900], "awaited", 600],
])("the automatic limit after %s", ([, pauses, kind, seconds]) => {
  const limit = new AutoLimit();
  for (const idle of pauses.flatMap((pause) => [pause / 2, pause, 0])) limit.note(1000 * idle, 0);
  expect(limit.forKind(kind)).toBe(1000 * seconds);
});
