import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { SaveAgreement } from "../../agent/stopping/saves/agreement.ts";
import { channelsOf } from "../support/channels.ts";

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

// Each node gives these states in turn, or waits that many seconds, and then leaves.
test.for([
  ["all are paused", ["paused", "paused", "paused"], ["paused", "paused", "paused"]],
  [
    "one saves, and then is done",
    ["paused paused", "writing paused", "paused paused"],
    ["writing paused", "writing paused", "writing paused"],
  ],
  ["a blocked save prevails", ["writing", "blocked", "clear"], ["blocked", "blocked", "blocked"]],
  [
    "node 0 has no worker left",
    ["", "writing paused", "paused paused"],
    ["", "writing paused", "writing paused"],
  ],
  ["a node that is a little late is waited for", ["paused", "2 writing"], ["writing", "writing"]],
  [
    "a node that is too late still finishes its own save",
    ["paused", "9 writing paused"],
    ["paused", "writing paused"],
  ],
  ["so does node 0", ["9 writing paused", "paused"], ["writing paused", "paused"]],
])("%s", async ([, scripts, expected]) => {
  const results = channelsOf(scripts.length).map(async (channel, node) => {
    const agreement = new SaveAgreement(channel);
    const heard = [];
    for (const word of scripts[node].split(" ").filter(Boolean)) {
      if (Number(word)) await new Promise((wake) => setTimeout(wake, 1000 * word));
      else heard.push((await agreement.agree({ state: word, passedStep: 0 })).state);
    }
    agreement.leave();
    return heard.join(" ");
  });
  await vi.runAllTimersAsync();
  expect(await Promise.all(results)).toEqual(expected);
});

test("every node learns the highest step that a rank has passed", async () => {
  const results = channelsOf(3).map((channel, node) =>
    new SaveAgreement(channel).agree({ state: "paused", passedStep: [4, 5, 0][node] }),
  );
  await vi.runAllTimersAsync();
  expect((await Promise.all(results)).map(({ passedStep }) => passedStep)).toEqual([5, 5, 5]);
});
