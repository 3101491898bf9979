// The limit on a wait for a line. It counts only the time in which the test's processes all sleep,
// so a slow import, a long job or a crowded machine does not use it up.
const TICK_MS = 250;

/** Calls back once `isWorking` has been false for `limitMs` in all. Gives the function that cancels. */
export function afterIdle(limitMs, isWorking, call) {
  let idleMs = 0;
  const timer = setInterval(() => {
    if (!isWorking()) idleMs += TICK_MS;
    if (idleMs < limitMs) return;
    clearInterval(timer);
    call();
  }, TICK_MS);
  return () => clearInterval(timer);
}
