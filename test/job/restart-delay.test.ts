import { expect, test } from "vitest";
import { healthyMs, restartDelayMs } from "../../agent/job/restarts.ts";

test.for([
  ["starts at the second early failure, and doubles", 5000, [0, 0, 5000, 10_000, 20_000, 40_000]],
  ["grows to a minute", 20_000, [0, 0, 20_000, 40_000, 60_000, 60_000]],
  ["is kept if it is set longer than that", 90_000, [0, 0, 90_000, 90_000]],
  ["can be turned off", 0, [0, 0, 0, 0]],
])("the delay %s", ([, baseMs, delays]) => {
  expect(delays.map((_, earlyFailures) => restartDelayMs(baseMs, earlyFailures))).toEqual(delays);
});

test("the delay is still a number after thousands of failures", () => {
  expect([0, 1000].map((baseMs) => restartDelayMs(baseMs, 5000))).toEqual([0, 60_000]);
});

test.for([
  ["all of it, before a failure", 0, { kind: "failed" }, 100_000],
  ["not a stall at its end", 30_000, { kind: "failed" }, 70_000],
  ["not a hang", 0, { kind: "hung", idleMs: 40_000 }, 60_000],
  ["a hang that was also a stall only once", 30_000, { kind: "hung", idleMs: 40_000 }, 60_000],
])("an attempt's healthy time counts %s", ([, stalledMs, cause, expected]) => {
  expect(healthyMs({ lengthMs: 100_000, stalledMs }, cause)).toBe(expected);
});
