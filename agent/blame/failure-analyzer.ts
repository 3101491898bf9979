// What failed on this node, from the workers' ends, the launcher's log and the end of the output.
import { AgentError, EXIT } from "../base/errors.ts";
import {
  positionsOf,
  readTails,
  type OutputText,
  type Positions,
  type Tails,
} from "../output/tail.ts";
import type { ToldException } from "../stalls/sampler.ts";
import {
  exitCodeOf,
  isSecondary,
  likeliestRootCause,
  priorityOfFailure,
  type Failure,
} from "./cause.ts";
import { hasTraceback, lastError, toldError, uncaughtError } from "./error-lines.ts";
import { LastWords } from "./last-words.ts";
import { readLauncherLog, type WorkerEnd } from "./launcher-log.ts";
import { findSignature, signatureOfSignal } from "./signatures.ts";

const OUT_OF_MEMORY = "out-of-memory";
/** What was printed longer before a failure is not about it. */
const RECENT_MS = 3 * 60_000;
/** Launchers wait 30 s before they kill, so a SIGKILL this soon is not theirs. */
const TOGETHER_MS = 5000;
const START: Positions = { stdout: 0, stderr: 0 };
/** No launcher starts its workers, and reports one, faster than this. */
const LAUNCH_MS = 300;
/** An error after which the worker went on for this long was not the one that ended it. */
const LAST_WORDS_MS = 3000;
const MAX_EXCEPTIONS = 256;
/** A new launch is noticed this much later at most, and may have raised by then. */
const RELAUNCH_MS = 500;
const KILLED = [-9, 137];
/** A launcher that exits with -9 gives this. */
const KILLED_AS_BYTE = 247;
export const TERMINATED = [-15, 143];

interface SeenEnd extends WorkerEnd {
  at: number;
  /** The worker's own output, if it does not share it with others. */
  output?: Tails;
  /** Worked out before the other workers, once stopped, could add errors of their own. */
  failure?: Failure;
}

export interface AnalyzerInput {
  /** Absent where each worker has its own. */
  output: Tails | undefined;
  /** The rank of the node's only worker, if it has just one. */
  soleRank: number | null;
  commandPid: () => number | undefined;
  isCommandLauncher: boolean;
  countOomKills: () => number | undefined;
}

export class FailureAnalyzer {
  readonly lastWords = new LastWords(() => this.recent(this.input.output));
  private ends: SeenEnd[] = [];
  /** What a nested agent said of its latest launch. */
  private reported: WorkerEnd[] = [];
  /** The uncaught exceptions that the latest launch's processes told of, in order. */
  private told: (ToldException & { at: number; hasLingered?: true })[] = [];
  /** Where the output of the latest launch begins. */
  private launchStart: Positions | undefined;
  /**
   * Where a launcher's report of a failure can begin. It is undefined while no launcher is known,
   * since a script may print an old log, or a side job its own.
   */
  private logStart: Positions | undefined;
  private lastScan = { at: performance.now(), positions: START };
  private areWorkersKnown = false;
  /** Where it ends, once its launcher has exited. */
  private launchEnd: Positions | undefined;
  /** The processes that were still alive when the agent began to stop them. */
  private aliveAtStop: readonly Omit<WorkerEnd, "status">[] | undefined;
  private closedAt: number | undefined;
  private hasCommandEnded = false;
  private readonly oomKillsBefore: number | undefined;

  constructor(private readonly input: AnalyzerInput) {
    this.oomKillsBefore = input.countOomKills();
    if (input.isCommandLauncher) this.logStart = START;
  }

  get hasSeenFailure(): boolean {
    return this.ends.some(({ status }) => Boolean(status));
  }

  /** Whatever failed in the launch, the command has outlived it. */
  get isLaunchOver(): boolean {
    return this.launchEnd !== undefined;
  }

  noteEnd(end: WorkerEnd, output?: Tails): void {
    this.lastWords.noteEnd(end, output, !this.aliveAtStop);
    const hasNotStarted = this.ends.some(
      ({ failure, pid, rank }) => failure && pid === null && rank === end.rank,
    );
    if (!this.aliveAtStop && end.status !== 0 && !hasNotStarted)
      this.ends.push({ ...end, at: performance.now(), output });
  }

  noteStartFailure(rank: number | null, { exitCode: status, message }: AgentError): void {
    const failure = { rank, status, lines: message.split("\n"), signature: null };
    this.ends.push({ pid: null, rank, status, at: performance.now(), failure });
  }

  get exceptions(): readonly ToldException[] {
    return this.told;
  }

  noteException(exception: ToldException): void {
    this.lastWords.note(exception.rank, { traceback: exception.traceback });
    if (!this.aliveAtStop) this.told.push({ ...exception, at: performance.now() });
    if (this.told.length > MAX_EXCEPTIONS) this.told.shift();
  }

  /** The agent kills this process, so its status will say nothing. */
  noteLingering(pid: number): void {
    for (const each of this.told) if (each.pid === pid) each.hasLingered = true;
  }

  noteReportedEnd(end: WorkerEnd): void {
    this.reported = end.status ? [end] : [];
  }

  noteLauncher(): void {
    const { at, positions } = this.lastScan;
    this.logStart ??= performance.now() - at < LAUNCH_MS ? this.positions() : positions;
  }

  /** A launcher reports only once it has ended its workers, so nothing before now is its report. */
  noteScan(areWorkersRunning: boolean): void {
    this.lastScan = { at: performance.now(), positions: this.positions() };
    this.areWorkersKnown ||= areWorkersRunning;
    if (areWorkersRunning && this.logStart) this.logStart = this.lastScan.positions;
  }

  /** A launcher that exits with 0 has no failure to report. */
  noteLaunchEnd(status: number | null): void {
    if (status === 0) this.logStart = undefined;
    this.launchEnd = this.input.output && positionsOf(this.input.output);
  }

  /** Whoever starts workers again has dealt with the last ones' end. */
  noteRelaunch(): void {
    this.ends = [];
    this.reported = [];
    this.told = this.told.filter(({ at }) => performance.now() - at < RELAUNCH_MS);
    this.lastWords.clear();
    for (const { rank, traceback } of this.told) this.lastWords.note(rank, { traceback });
    this.launchEnd = undefined;
    this.areWorkersKnown = false;
    this.launchStart = this.positions();
    this.logStart &&= this.launchStart;
  }

  /** `alive` is given where the agent is about to stop what still runs. */
  close(alive?: readonly Omit<WorkerEnd, "status">[]): void {
    this.closedAt ??= performance.now();
    this.aliveAtStop ??= alive;
    this.hasCommandEnded ||= alive === undefined;
    for (const { rank } of alive ?? []) this.lastWords.note(rank);
  }

  /** The worker that failed by itself, and is the least likely to have followed another. */
  ofWorkers(): Failure | undefined {
    const [first, ...later] = this.failedEnds();
    if (!first) return undefined;
    const isLaunchersDoing = ({ status, at }: SeenEnd): boolean =>
      TERMINATED.includes(status ?? 0) ||
      (KILLED.includes(status ?? 0) && at - first.at > TOGETHER_MS);
    const failures = [first, ...later.filter((each) => !isLaunchersDoing(each))].map((end) => {
      const told = this.toldBy(end);
      if (told) return told;
      // A slow log reader, or a launcher that relays output, may have held the traceback back.
      if (!end.failure || (end.status === 1 && !hasTraceback(end.failure)))
        end.failure = this.explain(end.rank, end.status, end.output);
      return end.failure;
    });
    return likeliestRootCause(failures, priorityOfFailure);
  }

  /** A script may go on after a failed launch, and then fail for a reason of its own. */
  ofCommand(status: number): Failure {
    const { launchEnd, input, ends } = this;
    const afterwards = lastError(readTails(launchEnd && input.output, launchEnd), null, "own");
    if (hasTraceback(afterwards)) return { ...afterwards, status };
    const worker =
      this.ofWorkers() ?? this.toldBy({ pid: input.commandPid() ?? null, rank: null, status });
    const isRecent = ends.every(({ at }) => (this.closedAt ?? at) - at < RECENT_MS);
    const isPassedOn = worker && exitCodeFor(status, worker) === exitCodeOf(worker.status ?? 0);
    return worker && (isRecent || isPassedOn) ? worker : this.explain(null, status);
  }

  /** A worker that logged an exception and exited with 0. It stops nothing, but may explain an echo. */
  ofCleanExit(hasCommandSucceeded: boolean): Failure | undefined {
    return this.lastWords.ofCleanExit(hasCommandSucceeded, this.input.soleRank);
  }

  /** A worker may raise an exception and then hang on its way out, while the others time out. */
  ofUnfinishedExit(outputs: readonly Tails[]): Failure | undefined {
    const told = this.told.flatMap(({ rank, traceback }) =>
      rank === null ? [] : toldError(traceback, rank, this.recent(this.input.output)),
    );
    return [
      ...told,
      ...outputs.flatMap((output) => uncaughtError(readTails(output, this.launchStart)) ?? []),
    ]
      .map((error) => ({ ...error, status: null }))
      .find((failure) => !isSecondary(failure));
  }

  /** The failure as the worker told it. Without a rank or a pid, any rank's exception may explain it. */
  private toldBy({ pid, rank, status, output }: Omit<SeenEnd, "at">): Failure | undefined {
    const endedAt = this.closedAt ?? performance.now();
    const candidates = this.told.filter((each) =>
      rank !== null
        ? each.rank === rank
        : each.pid === pid ||
          each.hasLingered ||
          (each.rank !== null && endedAt - each.at < RECENT_MS),
    );
    const failures = candidates.flatMap(({ traceback, rank: toldRank, hasLingered }): Failure[] => {
      // Python exits with 1 after an exception, unless a destructor aborts. Any other end is news.
      if (!hasLingered && status !== 1 && status !== -6) return [];
      const error = toldError(
        traceback,
        rank ?? toldRank,
        this.recent(output ?? this.input.output),
      );
      return [this.withOomKill({ ...error, status: hasLingered ? null : status })];
    });
    return likeliestRootCause(failures, priorityOfFailure);
  }

  /** In the order of their deaths. The launcher's log fills in what the agent did not see. */
  private failedEnds(): SeenEnd[] {
    const { ends, input } = this;
    // While every worker runs, the launcher has nothing to report either.
    const areAllRunning =
      this.areWorkersKnown && ends.length === 0 && !this.isLaunchOver && !this.hasCommandEnded;
    const { stdout, stderr } = readTails(
      this.logStart && !areAllRunning ? input.output : undefined,
      this.logStart,
    );
    const logged = [...this.reported, ...[stderr, stdout].flatMap(readLauncherLog)];
    for (const [place, entry] of logged.entries()) {
      const known = ends.find((end) => isSameEnd(entry, end));
      this.lastWords.note(entry.rank ?? known?.rank ?? null, { status: entry.status });
      if (known) known.status ??= entry.status;
      else if (this.precedesStop(entry)) {
        // One that was never seen died before those that were, if the launcher blames it first.
        const end = { ...entry, rank: entry.rank ?? input.soleRank, at: performance.now() };
        ends.splice(place === 0 ? 0 : ends.length, 0, end);
      }
    }
    return ends.filter(({ status }) => status !== null);
  }

  /** A launcher also logs the workers that the agent stopped. */
  private precedesStop({ pid, rank, status }: WorkerEnd): boolean {
    const { aliveAtStop, ends } = this;
    if (!aliveAtStop) return true;
    if (pid !== null) return aliveAtStop.every((each) => each.pid !== pid);
    if (rank !== null) return aliveAtStop.every((each) => each.rank !== rank);
    return (ends.length > 0 || this.isLaunchOver) && !TERMINATED.includes(status ?? 0);
  }

  private explain(rank: number | null, status: number | null, own?: Tails): Failure {
    // Only a worker's signal is explained, since a command may be any program.
    const ofSignal = (rank !== null && signatureOfSignal(status)?.id) || null;
    // Whatever a killed process printed last, that is not why it died.
    if (KILLED.includes(status ?? 0))
      return { rank, status, lines: [], signature: this.hasRunOut() ? OUT_OF_MEMORY : ofSignal };

    const output = own ?? this.input.output;
    const recent = this.recent(output);
    const uncaught =
      rank === null
        ? uncaughtError(recent)
        : uncaughtError(readTails(output, this.launchStart), rank);
    // Python ends with 1 after a traceback, and C++ with SIGABRT. Other signals say nothing first.
    const isSpeechless = status !== null && status < 0 && status !== -6;
    const error =
      uncaught ?? lastError(recent, rank, isSpeechless ? "none" : rank === null ? "any" : "own");
    // The two streams have no order between them, but the times of their last bytes do.
    const hasGoneOn =
      !uncaught &&
      output &&
      output.stderr.position > 0 &&
      output.stdout.lastAt - output.stderr.lastAt > LAST_WORDS_MS &&
      lastError({ ...recent, stdout: "" }, rank).signature === error.signature;
    return this.withOomKill({
      ...error,
      status,
      signature: error.signature ?? (uncaught ? null : ofSignal),
      ...(hasGoneOn && error.signature && { isGuess: true }),
    });
  }

  /** A data loader's worker that the kernel killed shows only as an exception of its parent. */
  private withOomKill(failure: Failure): Failure {
    const isChildKilled = failure.lines.some((line) => /signal:? (Killed|SIGKILL)/.test(line));
    const hasLostChild = isChildKilled || findSignature(failure.signature)?.ask === "memory";
    // The kill may have hit another process than the one that this error is about.
    return hasLostChild && this.hasRunOut()
      ? { ...failure, signature: OUT_OF_MEMORY, isGuess: isChildKilled ? undefined : true }
      : failure;
  }

  private hasRunOut(): boolean {
    return (this.input.countOomKills() ?? 0) > (this.oomKillsBefore ?? Infinity);
  }

  private positions(): Positions {
    return this.input.output ? positionsOf(this.input.output) : START;
  }

  private recent(output: Tails | undefined): OutputText {
    return readTails(output, this.launchStart, (this.closedAt ?? performance.now()) - RECENT_MS);
  }
}

function isSameEnd(logged: WorkerEnd, seen: WorkerEnd): boolean {
  if (logged.pid !== null) return logged.pid === seen.pid;
  if (logged.rank !== null) return logged.rank === seen.rank;
  return seen.status === null || seen.status === logged.status;
}

/** Only what a launcher makes of a failure is replaced. Any other code is a script's own word. */
export function exitCodeFor(commandStatus: number, { status }: Failure): number {
  if (status === null && [...KILLED, KILLED_AS_BYTE].includes(commandStatus)) return EXIT.failure;
  const isLaunchers = commandStatus === 1 || commandStatus === (status ?? 0) + 256;
  return exitCodeOf(isLaunchers && status ? status : commandStatus);
}
