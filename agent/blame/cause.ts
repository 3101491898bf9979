// Why an attempt ended badly, and which of several reasons came first.
import type { StackGroup } from "../ranks/frames.ts";
import { HEADER } from "./output-lines.ts";
import { findSignature } from "./signatures.ts";

/** How a worker, or the command as a whole, ended. */
export interface Failure {
  /** Null where no single worker is known to be at fault. */
  rank: number | null;
  /** The exit code, or minus the signal. Null for a worker that raised an error but did not exit. */
  status: number | null;
  lines: string[];
  signature: string | null;
  /** True if the signature is from output that need not be what ended the worker. It only advises. */
  isGuess?: boolean;
}

export interface NodeIdentity {
  nodeRank: number;
  nodeName: string;
}

export type Cause =
  | ({ kind: "failed"; awaited?: Awaited; isOnAllRanks?: boolean } & NodeIdentity & Failure)
  | ({ kind: "stopped" } & NodeIdentity)
  | ({ kind: "lost"; link: "closed" | "silent" } & NodeIdentity)
  | { kind: "hung"; idleMs: number; stacks: StackGroup[]; stall?: Stall };

/** Marks a rank that did not fail itself, but made another rank's collective fail. */
interface Awaited {
  message: string;
  /** The node on which the collective failed first. */
  failedNodeRank: number;
}

/** Marks a hang that the workers' own counters showed. */
interface Stall {
  message: string;
  awaited?: NodeIdentity & { rank: number };
}

const PRIORITY = { none: 0, some: 1, unexplained: 2, logged: 3, secondary: 4 };
/** What Python and C++ make of any error, also of a secondary one that a script has caught. */
const GENERIC_STATUSES = [1, -6];

export const isSecondary = ({ signature }: Pick<Failure, "signature">): boolean =>
  findSignature(signature)?.isSecondary === true;

/** True for a worker that logged an exception and then exited with 0. */
export const isOnlyLogged = ({ status, lines }: Failure): boolean =>
  status === 0 && lines[0] === HEADER;

/** How likely this is to be a mere consequence of something else. */
export function priorityOfFailure(failure: Failure): number {
  if (isSecondary(failure)) return PRIORITY.secondary;
  if (isOnlyLogged(failure)) return PRIORITY.logged;
  if (failure.status === null) return PRIORITY.some;
  const isExplained =
    failure.signature !== null || failure.lines.some((line) => /error|exception/i.test(line));
  return isExplained || !GENERIC_STATUSES.includes(failure.status)
    ? PRIORITY.none
    : PRIORITY.unexplained;
}

function priorityOf(cause: Cause): number {
  if (cause.kind === "failed") return cause.awaited ? PRIORITY.some : priorityOfFailure(cause);
  // Silence may be the agents' link alone, with the training behind it in good health.
  return cause.kind === "lost" && cause.link === "silent" ? PRIORITY.some : PRIORITY.none;
}

/** The one with the best priority, and of those the earliest in the list. No clock is compared with another. */
export function likeliestRootCause<T>(
  inOrder: readonly T[],
  priority: (each: T) => number,
): T | undefined {
  return inOrder.reduce<T | undefined>(
    (best, each) => (best === undefined || priority(each) < priority(best) ? each : best),
    undefined,
  );
}

export function rootCause(inOrder: readonly (Cause | null)[]): Cause | null {
  const causes = inOrder.filter((each) => each !== null);
  return likeliestRootCause(causes, priorityOf) ?? null;
}

/** A node whose link is down may yet come back, so it is preferred only to a secondary failure. */
export function blameUnreachable(cause: Cause | null, unreachable?: Cause): Cause | null {
  return cause && unreachable && priorityOf(cause) === PRIORITY.secondary ? unreachable : cause;
}

export function mayRestartHelp(cause: Cause): boolean {
  return (
    cause.kind !== "failed" ||
    cause.isGuess === true ||
    findSignature(cause.signature)?.isPermanent !== true
  );
}

export function exitCodeOf(status: number): number {
  return status < 0 ? 128 - status : status;
}
