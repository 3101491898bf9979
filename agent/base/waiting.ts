/** Sleeps, and wakes early without an error when `signal` aborts. */
export function pause(milliseconds: number, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    if (signal?.aborted) return resolve();
    const wake = (): void => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", wake);
      resolve();
    };
    const timer = setTimeout(wake, milliseconds);
    signal?.addEventListener("abort", wake);
  });
}

export function aborted(signal: AbortSignal): Promise<undefined> {
  return new Promise((resolve) => {
    if (signal.aborted) resolve(undefined);
    else signal.addEventListener("abort", () => resolve(undefined), { once: true });
  });
}

/** The promise's value, or undefined if it takes longer than `milliseconds`. */
export async function within<T>(milliseconds: number, promise: Promise<T>): Promise<T | undefined> {
  let timer: NodeJS.Timeout | undefined;
  const late = new Promise<undefined>((resolve) => {
    if (milliseconds !== Infinity) timer = setTimeout(() => resolve(undefined), milliseconds);
  });
  try {
    return await Promise.race([promise, late]);
  } finally {
    clearTimeout(timer);
  }
}

export function deferred<T>(): { promise: Promise<T>; resolve: (value: T) => void } {
  let resolve!: (value: T) => void;
  const promise = new Promise<T>((settle) => (resolve = settle));
  return { promise, resolve };
}

const SLOWEST_POLL_MS = 25;
/** A poll that is costly, as over thousands of processes, is followed by this many times its length of rest. */
export const POLL_COST_FACTOR = 20;
const MAX_REST_MS = 2000;
const FREE_POLLS_MS = 100;

/** Polls for what the kernel sends no event of, such as the end of a process that is no child. */
export async function pollWhile(condition: () => boolean, limitMs = Infinity): Promise<void> {
  const end = performance.now() + limitMs;
  for (let pollMs = 2, costs = 0; ; pollMs *= 2) {
    const startedAt = performance.now();
    if (!condition() || startedAt >= end) return;
    const now = performance.now();
    costs += now - startedAt;
    // The first polls are quick whatever they cost, since most waits are short.
    const restMs =
      costs < FREE_POLLS_MS ? 0 : Math.min(POLL_COST_FACTOR * (now - startedAt), MAX_REST_MS);
    await pause(Math.min(Math.max(Math.min(pollMs, SLOWEST_POLL_MS), restMs), end - now));
  }
}

/** The promise's value, or undefined if `signal` aborts first. It leaves no listener behind. */
export async function unlessAborted<T>(
  promise: Promise<T>,
  signal: AbortSignal,
): Promise<T | undefined> {
  const early = deferred<undefined>();
  const onAbort = (): void => early.resolve(undefined);
  if (signal.aborted) onAbort();
  signal.addEventListener("abort", onAbort);
  try {
    return await Promise.race([promise, early.promise]);
  } finally {
    signal.removeEventListener("abort", onAbort);
  }
}
