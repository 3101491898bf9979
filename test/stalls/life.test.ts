import { expect, test } from "vitest";
import { isAtWork } from "../../agent/stalls/life.ts";

const SPINS = { computes: true, mainThreadComputes: true };
const PENDING = { name: "all_reduce", sizes: "[8]" };

test.for([
  ["a wait for NCCL, which spins", SPINS, {}, false],
  ["a loop that computes", SPINS, { loop: "host" }, true],
  ["a loop that sleeps", {}, { loop: "host" }, false],
  ["a loop that sleeps, beside a thread that spins", { computes: true }, { loop: "host" }, false],
  ["a loop that sleeps until the device is done", {}, { loop: "device" }, true],
  ["a loop beside a collective that hangs", SPINS, { loop: "device", pending: PENDING }, false],
  ["a loop, before it fell silent", SPINS, { loop: "device", isSilent: true }, false],
  ["a compiler", { computes: true }, { activity: "compiling" }, true],
  ["a pool that does nothing", {}, { activity: "delegating" }, false],
  ["a save", { usesDisk: true }, {}, true],
])("whether a rank is at work in %s", ([, work, { isSilent = false, ...report }, expected]) => {
  expect(Boolean(isAtWork(work, report, isSilent))).toBe(expected);
});
