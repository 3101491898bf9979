// Reads of /proc, which must tell a process that is gone from a lack of descriptors to look with.
import { closeSync, openSync } from "node:fs";
import { errorCode, orUndefined } from "../base/errors.ts";

/** The read could not be made, and so says nothing of the process. */
export const UNKNOWN = Symbol("unknown");

const SHORTAGES = ["EMFILE", "ENFILE", "ENOMEM"];

const openSpare = (): number | undefined => orUndefined(() => openSync("/", "r"));
/** Lent to a read that finds no other descriptor free. */
let spare = openSpare();

/** Undefined if the process is gone, or is not ours to read. */
export function readProc<T>(read: () => T): T | undefined | typeof UNKNOWN {
  const result = attempt(read);
  if (result !== UNKNOWN) return result;
  if (spare !== undefined) closeSync(spare);
  const again = attempt(read);
  spare = openSpare();
  return again;
}

/** For a detail that the caller can do without. */
export function ifKnown<T>(result: T | typeof UNKNOWN): T | undefined {
  return result === UNKNOWN ? undefined : result;
}

function attempt<T>(read: () => T): T | undefined | typeof UNKNOWN {
  return orUndefined(() => {
    try {
      return read();
    } catch (error) {
      return SHORTAGES.includes(errorCode(error) ?? "") ? UNKNOWN : undefined;
    }
  });
}
