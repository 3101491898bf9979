import { expect, test } from "vitest";
import { Writes } from "../../agent/stopping/saves/writes.ts";

const START = 1e6;
const at = (seconds) => START + 1000 * seconds;
const told = (path, endedAt, more = {}) => ({
  path,
  state: endedAt === null ? "open" : "whole",
  beganAt: at(-20),
  endedAt: endedAt === null ? null : at(endedAt),
  isPart: path.endsWith(".pt"),
  isSettled: false,
  ...more,
});
const file = (path, changedAt) => ({ path, isOpen: true, changedAt: at(changedAt) });
const SETTLED = { isSettled: true };

/** Each key is a second of the stop, with what has changed by then. The rank trains. */
function follow(looks) {
  const [rank, child] = [{ pid: 1, step: 5 }, { pid: 2 }];
  const now = { files: [], hasChild: true, ...looks[0] };
  rank.saves = now.own;
  const writes = new Writes(rank, { get: () => child }, START, { look: () => now.files });
  const states = Object.entries(looks).map(([second, news]) => {
    Object.assign(now, news);
    [rank.saves, child.saves] = [now.own, now.child];
    writes.look({ pid: 1, isAlive: () => true }, now.hasChild ? [child] : [], at(second));
    return writes.isOpen(at(second)) ? "open" : writes.isInGap(at(second)) ? "gap" : "clear";
  });
  return { states: states.join(" "), ...writes.account() };
}

test.for([
  ["nothing is written", { 0: {} }, "clear", {}],
  [
    "a step has followed the last save",
    { 0: { own: [told("/c/a.pt", -1, SETTLED)] } },
    "clear",
    {},
  ],
  ["the last save is long over", { 0: { own: [told("/c/a.pt", -6)] } }, "clear", {}],
  [
    "the stop comes between two files, and a step follows them",
    {
      0: { own: [told("/c/a.pt", -1)] },
      1: { own: [told("/c/a.pt", -1), told("/c/b.pt", null)], files: [file("/c/b.pt", 1)] },
      2: { own: [told("/c/a.pt", -1), told("/c/b.pt", 2, SETTLED)], files: [] },
    },
    "gap open clear",
    { finished: "/c" },
  ],
  [
    "no step follows a file",
    { 0: { own: [told("/c/a.pt", 0)] }, 4: {}, 5: {} },
    "gap gap clear",
    { unconfirmed: ["/c/a.pt"] },
  ],
  [
    "no step follows a whole checkpoint",
    { 0: { own: [told("/c", null)] }, 60: {}, 61: { own: [told("/c", 61)] }, 66: {} },
    "open open gap clear",
    { finished: "/c" },
  ],
  [
    "a save raises",
    { 0: { own: [told("/c", 0, { state: "torn" })] } },
    "gap",
    { unfinished: ["/c"] },
  ],
  [
    "the rank's step says nothing of a child's file",
    { 0: { child: [told("/c/a.pt", 0)] }, 1: { own: [told("/c/b.pt", 1, SETTLED)] }, 5: {} },
    "gap gap clear",
    { unconfirmed: ["/c/a.pt"] },
  ],
  [
    "a child writes for the rank's asynchronous save",
    {
      0: { own: [told("/c", null)], child: [told("/c/a.pt", 0)] },
      1: { own: [told("/c", 1, SETTLED)] },
    },
    "open clear",
    { finished: "/c" },
  ],
  [
    "a child dies inside its save",
    { 0: { child: [told("/c/a.pt", null)] }, 1: { hasChild: false } },
    "open clear",
    { unfinished: ["/c/a.pt"] },
  ],
  [
    "nobody tells of a file",
    { 0: { files: [file("/a.h5", 0)] }, 1: { files: [] }, 6: {} },
    "open gap clear",
    { unconfirmed: ["/a.h5"] },
  ],
  [
    "a file stays open and stands still",
    { 0: { files: [file("/a.h5", 0)] }, 9: {}, 10: {} },
    "open open clear",
    { unconfirmed: ["/a.h5"] },
  ],
  ["a data set is mapped", { 0: { files: [file("/tokens.bin", -99)] } }, "clear", {}],
])("%s", ([, looks, states, account]) => {
  const nothing = { finished: null, unfinished: [], unconfirmed: [] };
  expect(follow(looks)).toEqual({ states, ...nothing, ...account });
});
