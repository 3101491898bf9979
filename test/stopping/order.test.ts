// The order of a stop, on made-up processes and a made-up clock.
import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { Freezer } from "../../agent/stopping/freezer.ts";
import { stopDescendants } from "../../agent/stopping/order.ts";
import { namesOf, processTable } from "../support/process-table.ts";

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

async function stop(outline, context = {}) {
  const table = processTable(outline);
  const done = stopDescendants({
    table,
    freezer: new Freezer(),
    signal: "SIGTERM",
    graceMs: 25_000,
    hurry: new AbortController().signal,
    log: { warning() {} },
    ...context,
  });
  await vi.runAllTimersAsync();
  await done;
  return table;
}

const SCRIPT = `
  script: waits sh run.sh
    launcher: waits torchrun train.py
      a: LOCAL_RANK=0 saves=1000 python train.py
      b: LOCAL_RANK=1 saves=3000 python train.py
    board: tensorboard`;
const SAVES = ["SIGTERM a", "SIGTERM b", "saved a", "saved b"];
const THE_REST = ["SIGTERM script", "SIGTERM board"];

test.for([
  ["workers, their script, and then bystanders", SCRIPT, {}, [...SAVES, ...THE_REST]],
  [
    "after a failure, a launcher that might restart them is killed",
    SCRIPT,
    { isAfterFailure: true },
    [...SAVES, "SIGKILL launcher", ...THE_REST],
  ],
  [
    "a launcher that only has to report the failure is let go",
    SCRIPT,
    { isAfterFailure: true, launchersWillEnd: true },
    [...SAVES, ...THE_REST],
  ],
  [
    "a data loader outlives its worker's save",
    `a: LOCAL_RANK=0 saves=1000 python train.py
       loader: fork deaf python train.py`,
    {},
    ["SIGTERM a", "saved a", "SIGTERM loader", "SIGKILL loader"],
  ],
  [
    "a worker that another agent has signalled is only waited for",
    `
     a: LOCAL_RANK=0 deaf python train.py
     b: LOCAL_RANK=1 saves=10 python train.py`,
    { isAlreadySignalled: ({ name }) => name === "a" },
    ["SIGTERM b", "saved b", "SIGKILL a"],
  ],
  [
    "a save that outlasts the grace is killed",
    "a: saves=26000 python train.py",
    {},
    ["SIGTERM a", "SIGKILL a"],
  ],
])("the order of a stop: %s", async ([, outline, context, expected]) => {
  const table = await stop(outline, context);
  expect(table.signals.filter((each) => !/SIGSTOP|SIGCONT/.test(each))).toEqual(expected);
  expect(table.read()).toEqual([]);
});

test.for([
  ["gets turns while the workers save, for its store", {}, true],
  ["gets none after a failure", { isAfterFailure: true }, false],
])("the launcher is frozen first, and %s", async ([, context, getsTurns]) => {
  const { signals } = await stop(SCRIPT, context);
  const [start, end] = [signals.indexOf("SIGTERM a"), signals.indexOf("saved b")];
  expect(signals.slice(0, start)).toContain("SIGSTOP launcher");
  expect(signals.slice(start, end).includes("SIGCONT launcher")).toBe(getsTurns);
  expect(signals.slice(start, end)).not.toContain("SIGCONT script");
});

test("nothing stays frozen, even if the stop itself fails", async () => {
  const table = processTable(SCRIPT);
  const isAlreadySignalled = () => {
    expect(namesOf(table.all.filter(({ isFrozen }) => isFrozen))).toEqual(["script", "launcher"]);
    throw new Error("a bug");
  };
  const options = { table, freezer: new Freezer(), signal: "SIGTERM", isAlreadySignalled };
  await expect(stopDescendants(options)).rejects.toThrow("a bug");
  expect(table.all.filter(({ isFrozen }) => isFrozen)).toEqual([]);
});
