import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { StoppingWorker } from "../../agent/stopping/saves/worker.ts";

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

const no = () => false;
const NO_WRITES = { look: no, isOpen: no, isInGap: no, changedAt: 0 };

test.for([
  ["stays while the others come", { own: 4, job: 4 }, false],
  ["goes on if another has passed that step", { own: 4, job: 5 }, true],
  ["stays if the other counts its steps apart", { own: 4, job: 90 }, false],
  ["stays if its own number does not advance", { own: 5, job: 5 }, false],
  ["stays once it has had to catch up for too long", { own: 4, job: 5, afterMs: 900 }, false],
])("a worker that has paused at step 5 %s", ([, { own, job, afterMs = 0 }, goesOn]) => {
  const process = { handles: no, ignores: no, isStopped: () => true };
  const thaw = vi.fn();
  const trainer = { rank: 0, member: { step: 5 }, process };
  const worker = new StoppingWorker(trainer, NO_WRITES, { thaw }, { stepMs: 100, gapsMs: 800 });
  Object.assign(worker, { isHeld: true, passedStep: own, jobPassedStep: job });
  vi.advanceTimersByTime(afterMs);

  worker.notePause();
  worker.look([]);
  expect(worker.state).toBe(goesOn ? "writing" : "paused");
  worker.resumeFor("writing");
  expect(thaw).toHaveBeenCalledTimes(Number(goesOn));
});
