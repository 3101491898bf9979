// How every worker of the latest launch ended, also one that exited with 0 or after the stop began.
// None of that is a failure by itself, but it can show whose fault another failure is.
import { readTails, type OutputText, type Tails } from "../output/tail.ts";
import { fingerprintOf, gistOf, type CommonError } from "./alike.ts";
import type { Failure } from "./cause.ts";
import {
  hasTraceback,
  lastError,
  loggedException,
  toldError,
  uncaughtErrors,
  type Explanation,
} from "./error-lines.ts";
import type { WorkerEnd } from "./launcher-log.ts";
import { plainLines } from "./output-lines.ts";

/** Enough for a traceback and what follows it, and cheap to keep for each worker. */
const KEPT_LENGTH = 32_768;

interface Ending {
  status?: number | null;
  /** Its own output, if it does not share it with others. */
  own?: Tails;
  /** The end of the shared output as it exited, before the others could add to it. */
  sharedAtExit?: OutputText;
  isBeforeStop?: boolean;
  /** The same when its hook told of its script's end. It may be stopped before Python has exited. */
  sharedAtScriptEnd?: OutputText;
  traceback?: string;
}

export class LastWords {
  private readonly byRank = new Map<number, Ending>();

  /** `readShared` gives the recent output that the workers share. */
  constructor(private readonly readShared: () => OutputText) {}

  /** Takes what is newly known of a rank. Even nothing shows that the rank exists. */
  note(rank: number | null, news: Ending = {}): void {
    if (rank !== null) this.byRank.set(rank, { ...this.byRank.get(rank), ...news });
  }

  noteEnd({ rank, status }: WorkerEnd, own: Tails | undefined, isBeforeStop: boolean): void {
    const sharedAtExit = !status && !own && isBeforeStop ? endOf(this.readShared()) : undefined;
    this.note(rank, { status, own, sharedAtExit, isBeforeStop });
  }

  noteScriptEnd(rank: number): void {
    if (this.byRank.get(rank)?.traceback === undefined)
      this.note(rank, { sharedAtScriptEnd: endOf(this.readShared()) });
  }

  clear(): void {
    this.byRank.clear();
  }

  /** A worker that caught an exception, logged it, and exited with 0. */
  ofCleanExit(hasCommandSucceeded: boolean, soleRank: number | null): Failure | undefined {
    const errors = [...this.byRank].flatMap(([rank, ending]) => {
      const { status, isBeforeStop, own, sharedAtExit, sharedAtScriptEnd } = ending;
      const hasExited = isBeforeStop && (status === 0 || (status === null && hasCommandSucceeded));
      const wasExiting = sharedAtScriptEnd && (!status || status === -15);
      if (!hasExited && !wasExiting) return [];
      const outputs = own ? [endOf(readTails(own))] : [sharedAtScriptEnd, sharedAtExit];
      return outputs.flatMap((output) => (output && loggedException(output, rank)) ?? []);
    });
    const [error = hasCommandSucceeded && loggedException(endOf(this.readShared()), soleRank)] =
      errors;
    return error ? { ...error, status: 0 } : undefined;
  }

  /** The error that all workers ended with. Where none is known, the command counts as one. */
  commonError(failure: Failure | undefined): CommonError | undefined {
    const workers = Math.max(this.byRank.size, 1);
    const isShownByAll = failure && (workers === 1 || this.haveAllPrinted(failure));
    const errors = isShownByAll ? [failure] : this.errorsByRank(failure);
    const [fingerprint, ...others] = errors.map((error) => error && fingerprintOf(error));
    const isCommon = fingerprint && others.every((each) => each === fingerprint);
    return isCommon ? { fingerprint, workers } : undefined;
  }

  private errorsByRank(failure: Failure | undefined): (Explanation | undefined)[] {
    const shared = this.readShared();
    const uncaught = uncaughtErrors(shared);
    return [...this.byRank].map(([rank, { status, own, traceback }]) => {
      if (failure?.rank === rank) return failure;
      const output = own ? readTails(own) : shared;
      if (traceback !== undefined) return toldError(traceback, rank, output);
      if (!own) return uncaught.find((each) => each.rank === rank);
      const error = lastError(output, rank);
      // What a worker printed before the stop killed it may have been caught.
      const isStopped = status === -15 || status === -9;
      return status && (!isStopped || (hasTraceback(error) && !error.isGuess)) ? error : undefined;
    });
  }

  /** Shared output does not say whose an error is, but it holds a copy from each worker. */
  private haveAllPrinted({ status, lines }: Failure): boolean {
    if (![...this.byRank.values()].every((each) => each.status === status)) return false;
    const { stdout, stderr } = this.readShared();
    const gist = gistOf(lines);
    const copies = plainLines(`${stdout}\n${stderr}`, null).filter(
      (line) => gistOf([line]) === gist,
    );
    return copies.length >= this.byRank.size;
  }
}

function endOf({ stdout, stderr }: OutputText): OutputText {
  return { stdout: stdout.slice(-KEPT_LENGTH), stderr: stderr.slice(-KEPT_LENGTH) };
}
