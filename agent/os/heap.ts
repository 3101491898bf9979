import { setFlagsFromString } from "node:v8";

/** A changed flag voids Node's cache of its own compiled code, which the start still needs. */
const AFTER_START_MS = 1000;

/**
 * V8 sizes its heap by the machine's memory, and lets garbage grow to several times what is in use.
 * That memory is the workers', so a busy client must not be able to fill it with garbage.
 */
export function keepHeapSmall(): void {
  const flags = "--heap-growing-percent=30 --semi-space-growth-factor=1";
  setTimeout(() => setFlagsFromString(flags), AFTER_START_MS);
}
