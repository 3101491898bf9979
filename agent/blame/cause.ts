// Why an attempt ended badly.
import { EXIT } from "../base/errors.ts";
import type { SafeText } from "../base/safe.ts";
import type { StackGroup } from "../stalls/stacks.ts";
import { HEADER } from "./output-lines.ts";
import { findSignature } from "./signatures.ts";

/** Each is a status, and the code that a shell makes of it. */
export const KILLED = [-9, 137];
export const TERMINATED = [-15, 143];
/** A launcher that exits with -9 gives this. */
const KILLED_AS_BYTE = 247;

/** How a worker, or the command as a whole, ended. */
export interface Failure {
  /** Null where no single worker is known to be at fault. */
  rank: number | null;
  /** The exit code, or minus the signal. Null for a worker that raised an error but did not exit. */
  status: number | null;
  lines: SafeText[];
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
  | ({ kind: "refused"; check: string; problem: SafeText; fix: SafeText } & NodeIdentity)
  | { kind: "hung"; idleMs: number; stacks: StackGroup[]; stall?: Stall };

export type FailedCause = Extract<Cause, { kind: "failed" }>;

/** Marks a rank that did not fail itself, but made another rank's collective fail. */
interface Awaited {
  message: SafeText;
  /** The node on which the collective failed first. */
  failedNodeRank: number;
}

/** Marks a hang that the workers' own counters showed. */
interface Stall {
  message: SafeText;
  awaited?: NodeIdentity & { rank: number };
}

export const isSecondary = ({ signature }: Pick<Failure, "signature">): boolean =>
  findSignature(signature)?.isSecondary === true;

/** True for a worker that logged an exception and then exited with 0. */
export const isOnlyLogged = ({ status, lines }: Failure): boolean =>
  status === 0 && lines[0] === HEADER;

export function exitCodeOf(status: number): number {
  return status < 0 ? 128 - status : status;
}

/** Only what a launcher makes of a failure is replaced. Any other code is a script's own word. */
export function exitCodeFor(commandStatus: number, { status }: Pick<Failure, "status">): number {
  if (status === null && [...KILLED, KILLED_AS_BYTE].includes(commandStatus)) return EXIT.failure;
  const isLaunchers = commandStatus === 1 || commandStatus === (status ?? 0) + 256;
  return exitCodeOf(isLaunchers && status ? status : commandStatus);
}
