// An error that every rank met is the job's own, so no node is to blame for it.
import { createHash } from "node:crypto";
import { readTails } from "../output/tail.ts";
import { holdersAmong, type Member } from "../ranks/member.ts";
import type { Cause, Failure } from "./cause.ts";
import { hasTraceback, lastError, uncaughtError, type Explanation } from "./error-lines.ts";
import { explainException, knownRank, outputOf, type Scene } from "./explain.ts";
import { plainLines } from "./output-lines.ts";
import { findSignature } from "./signatures.ts";

/** The error with which every worker of a node ended. */
export interface CommonError {
  fingerprint: string;
  workers: number;
}

/** The line that says what went wrong, without the numbers that differ from rank to rank. */
function gistOf(lines: readonly string[]): string | undefined {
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

/** Also counts what came after the stop began. Where no rank is known, the command counts as one. */
export function findCommonError(
  scene: Scene,
  failure: Failure | undefined,
): CommonError | undefined {
  const ranks = holdersAmong(scene.members.filter((each) => knownRank(each) !== null));
  const errors =
    failure && (ranks.length <= 1 || haveAllPrinted(scene, failure, ranks))
      ? [failure]
      : ranks.map(([rank, each]) => (rank === failure?.rank ? failure : errorOf(each, scene)));
  const [fingerprint, ...others] = errors.map((error) => error && fingerprintOf(error));
  const isCommon = fingerprint && others.every((each) => each === fingerprint);
  return isCommon ? { fingerprint, workers: Math.max(ranks.length, 1) } : undefined;
}

function errorOf(member: Member, scene: Scene): Explanation | undefined {
  if (member.raised) return explainException(member, null, scene);
  if (!member.output) return uncaughtError(outputOf(member, scene), member.rank ?? 0);
  const error = lastError(outputOf(member, scene), member.rank);
  const status = member.end?.status;
  // What a worker printed before the stop killed it may have been caught.
  const isStopped = status === -15 || status === -9;
  return status && (!isStopped || (hasTraceback(error) && !error.isGuess)) ? error : undefined;
}

/** Shared output does not say whose an error is, but it holds a copy from each worker. */
function haveAllPrinted(
  { output }: Scene,
  { status, lines }: Failure,
  ranks: [number, Member][],
): boolean {
  if (!ranks.every(([, { end }]) => end?.status === status)) return false;
  const { stdout, stderr } = readTails(output, { from: ranks[0]?.[1].printedBefore });
  const gist = gistOf(lines);
  const copies = plainLines(`${stdout}\n${stderr}`, null).filter((line) => gistOf([line]) === gist);
  return copies.length >= ranks.length;
}

/** `nodes` has an entry for each node of the job. */
export function markIfAlike(cause: Cause, nodes: readonly (CommonError | undefined)[]): Cause {
  if (cause.kind !== "failed" || cause.awaited) return cause;
  const fingerprint = fingerprintOf(cause);
  const alike = nodes.flatMap((each) => (each && each.fingerprint === fingerprint ? each : []));
  const workers = alike.reduce((sum, each) => sum + each.workers, 0);
  return alike.length === nodes.length && workers > 1 ? { ...cause, isOnAllRanks: true } : cause;
}
