// An error that every rank met is the job's own, so no node is to blame for it.
import { createHash } from "node:crypto";
import type { Cause, Failure } from "./cause.ts";
import { findSignature } from "./signatures.ts";

/** The error with which every worker of a node ended. */
export interface CommonError {
  fingerprint: string;
  workers: number;
}

/** The line that says what went wrong, without the numbers that differ from rank to rank. */
export function gistOf(lines: readonly string[]): string | undefined {
  const line = lines.findLast((each) => /^[\w.]*(Error|Exception)\b/.test(each)) ?? lines.at(-1);
  return line?.replace(/0x[\da-f]+|\d+/g, "0");
}

/** Equal for errors that are alike. Undefined for an end without a word. */
export function fingerprintOf(error: Pick<Failure, "lines" | "signature">): string | undefined {
  const gist = gistOf(error.lines);
  const signature = findSignature(error.signature);
  const text = signature && !signature.isGeneral ? signature.id : gist;
  return gist && text && createHash("sha256").update(text).digest("hex");
}

/** `nodes` has an entry for each node of the job. */
export function markIfAlike(cause: Cause, nodes: readonly (CommonError | undefined)[]): Cause {
  if (cause.kind !== "failed" || cause.awaited) return cause;
  const fingerprint = fingerprintOf(cause);
  const alike = nodes.flatMap((each) => (each && each.fingerprint === fingerprint ? each : []));
  const workers = alike.reduce((sum, each) => sum + each.workers, 0);
  return alike.length === nodes.length && workers > 1 ? { ...cause, isOnAllRanks: true } : cause;
}
