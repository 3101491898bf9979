import { expect, onTestFinished, test, vi } from "vitest";
import { WaitLog } from "../../../agent/peers/barrier/wait-log.ts";

function waitLog() {
  vi.useFakeTimers();
  onTestFinished(() => vi.useRealTimers());
  const [lines, shown] = [[], []];
  const context = {
    log: { info: (text) => lines.push(text) },
    onWaiting: (text) => shown.push(text),
  };
  return { log: new WaitLog(context, "nodes 1-2"), lines, shown };
}

test("a short wait prints nothing, but shows in the status", () => {
  const { log, lines, shown } = waitLog();
  vi.advanceTimersByTime(2900);
  log.update("node 2");
  log.stop();
  vi.advanceTimersByTime(60_000);
  expect([lines, shown]).toEqual([[], ["node 2"]]);
});

test("a longer one prints the latest news, then each change, and then a reminder", () => {
  const { log, lines } = waitLog();
  log.update("node 2");
  vi.advanceTimersByTime(10_000);
  log.update("node 1");
  vi.advanceTimersByTime(30_000);
  expect(lines).toEqual(["waiting (3s): node 2", "waiting (10s): node 1", "waiting (40s): node 1"]);
});
