// One worker during a stop: whether it is in a save, and what became of it.
import path from "node:path";
import { pollWhile, within } from "../../base/waiting.ts";
import { signalName } from "../../blame/wording.ts";
import type { Process } from "../../os/process-table.ts";
import { isConnected, type Member } from "../../ranks/member.ts";
import type { Trainer } from "../../ranks/table.ts";
import type { Freezer } from "../freezer.ts";
import { lastErrorLine, type WorkerOutcome } from "../summary.ts";
import type { SaveState } from "./agreement.ts";
import { CHECKPOINT, PATH_RULES, WriteWatch } from "./files.ts";
import { WORKER_SAVE, type SaveReport } from "./protocol.ts";

/** The hook looks for requests at least every 75 ms. */
const ANSWER_MS = 175;
/** A hook that has not answered by then can't get the GIL, and the files alone must tell. */
const SILENT_MS = 2000;
const BLOCKED_MS = 1000;
/** The longest gap between two files of a save. Where training can be seen, it ends the wait. */
const GAP_MS = 2000;
const GAP_BEFORE_TRAINING_MS = 5000;
/** The gap is at most this share of the grace that is left, so that some gap is long enough in time. */
const GAP_SHARE = 0.2;
/** A worker that may have been between two files when the stop came is watched for this long. */
const DOUBT_MS = 1000;
const DOUBT_WITHOUT_HOOK_MS = 500;
const SAVE_BYTES = 64 * 1024;
/** How a handler ends a worker in good order, or passes the signal on. */
const ORDERLY = [0, -15, 143, -2, 130];

export class StoppingWorker {
  state: SaveState = "clear";
  readonly hasHandler: boolean;
  /** True while its signal is held back, and only then may it be paused. */
  isHeld = false;
  /** True if it paused itself at the end of its save. */
  hasFinishedSave = false;
  readonly rank: number;
  readonly process: Process;
  private readonly member: Member;

  private readonly startedAt = performance.now();
  private readonly files = new WriteWatch();
  private readonly hasWrittenBefore: boolean;
  private storedBytes: number;
  private report: (SaveReport & { at: number }) | undefined;
  private question: { askedAt: number; answered: Promise<void> } | undefined;
  private wroteAt = -Infinity;
  private lastPath: string | undefined;
  private openPaths: string[] = [];
  private hasSaved = false;
  private isPauseOrdered = false;
  private isFrozen = false;
  /** Decided when the grace is over. */
  private isKilled: boolean | undefined;

  constructor(
    { rank, member, process }: Trainer,
    private readonly asksHook: boolean,
    private readonly freezer: Freezer,
    private readonly deadline: number,
  ) {
    [this.rank, this.member, this.process] = [rank, member, process];
    this.hasHandler = process.handles("SIGTERM") || process.ignores("SIGTERM");
    const { writtenBytes, storedBytes } = process.usage();
    this.hasWrittenBefore = writtenBytes >= SAVE_BYTES;
    this.storedBytes = storedBytes;
  }

  get isSaving(): boolean {
    return this.state === "writing" || this.state === "blocked";
  }

  /** Gets the hook's word, unless that takes long. A late answer still counts at the next look. */
  async ask(pausesNow = false): Promise<void> {
    const { endpoint } = this.member;
    if (!endpoint || !this.canAsk || this.process.isStopped()) return;
    const mayPause = this.isHeld && !this.hasHandler;
    if (mayPause) this.freezer.guard([this.process]);
    const question = async (): Promise<void> => {
      const params = { rules: PATH_RULES, mayPause, pausesNow };
      const report = await endpoint.request(WORKER_SAVE, params);
      this.question = undefined;
      if (report) this.report = { ...report, at: performance.now() };
      if (report?.path && report.wroteMs !== null) this.lastPath = report.path;
    };
    this.question ??= { askedAt: performance.now(), answered: question() };
    await within(ANSWER_MS, this.question.answered);
  }

  look(children: readonly Process[]): void {
    if (!this.process.isAlive() || this.isKilled) return;
    this.hasFinishedSave = this.isHeld && !this.isPauseOrdered && this.process.isStopped();
    const isWriting = this.lookAtFiles(children);
    // A process that ended during the look has closed its files, which says nothing of its save.
    if (this.process.isAlive()) this.state = isWriting ? "writing" : this.stateBetweenFiles();
  }

  /** Pauses a worker that is clear. The hook does that itself, at a moment that it knows is safe. */
  async pause(): Promise<void> {
    if (this.state !== "clear" || !this.isHeld || this.hasHandler) return;
    this.isPauseOrdered = true;
    const hasAnswered = this.canAsk && this.report;
    this.isFrozen = !hasAnswered || this.isSilent;
    if (this.isFrozen) this.freezer.freeze([this.process]);
    else if (this.question) return;
    else await this.ask(true);
    await pollWhile(() => this.process.isAlive() && !this.process.isStopped(), ANSWER_MS);
  }

  resume(): void {
    if (this.isFrozen || this.process.isStopped()) this.freezer.thaw([this.process]);
    this.isPauseOrdered = this.isFrozen = false;
  }

  /** One that is held, and in no save, loses nothing: it dies of SIGTERM as it would have before. */
  noteDeadline(): void {
    const isSpared = this.isHeld && !this.hasHandler && !this.isInKnownSave;
    this.isKilled ??= this.process.isAlive() && !isSpared;
  }

  /** `printed` is the output since the stop began, for a worker whose hook told no exception. */
  outcome(printed: string): WorkerOutcome {
    const { rank } = this;
    const { raised: exception, end } = this.member;
    const status = end?.status ?? null;
    const { traceback } = exception ?? {};
    const isOrderly = status === null || ORDERLY.includes(status);
    const hasRaised =
      traceback !== undefined && status !== 0 && !/^KeyboardInterrupt/m.test(traceback);
    const unfinishedWrites = exception?.lastWrite ? [exception.lastWrite] : this.unfinishedWrites();
    if (this.isKilled) return { rank, outcome: "killed", detail: null, unfinishedWrites };
    if (hasRaised || !isOrderly) {
      const signal = signalName(status);
      const error = signal && !hasRaised ? undefined : lastErrorLine(traceback ?? printed);
      const detail = error ?? (signal ? `killed by ${signal}` : `exit code ${status ?? 1}`);
      return { rank, outcome: "failed", detail, unfinishedWrites };
    }
    if (this.hasHandler || status === 0)
      return { rank, outcome: "exited", detail: null, unfinishedWrites: [] };
    const saved = this.hasSaved && this.lastPath ? path.dirname(this.lastPath) : null;
    return { rank, outcome: "unhandled", detail: saved, unfinishedWrites: [] };
  }

  /** The files that were open at the last look. Between two files, it is their folder. */
  private unfinishedWrites(): string[] {
    const { openPaths, lastPath, isKilled } = this;
    if (openPaths.length > 0 || !lastPath || !this.isInKnownSave) return openPaths;
    return [isKilled ? path.dirname(lastPath) : lastPath];
  }

  private get isInKnownSave(): boolean {
    const isSaving = this.hasSaved && this.isSaving;
    return this.openPaths.length > 0 || isSaving;
  }

  private get canAsk(): boolean {
    return this.asksHook && isConnected(this.member) && !this.member.scriptEnd;
  }

  private get isSilent(): boolean {
    return performance.now() - (this.question?.askedAt ?? Infinity) >= SILENT_MS;
  }

  private lookAtFiles(children: readonly Process[]): boolean {
    const now = performance.now();
    const { storedBytes } = this.process.usage();
    // What is written during training, and is no checkpoint by name, is a cache or a log.
    const isTraining = this.hasFinishedSave || this.report?.phase === "training";
    const writes = this.files
      .look(this.process, children, now)
      .filter(({ isCheckpoint }) => isCheckpoint || !isTraining);
    if (!this.process.isAlive()) return false;
    const paths = writes.map((each) => each.path);
    this.openPaths = [...new Set([...paths, ...this.files.openCheckpoints])];
    const checkpoint = writes.find(({ isCheckpoint }) => isCheckpoint);
    const hasStored = !isTraining && storedBytes - this.storedBytes >= SAVE_BYTES;
    this.storedBytes = storedBytes;
    if (checkpoint || hasStored) {
      this.wroteAt = now;
      this.lastPath = checkpoint?.path ?? paths[0] ?? this.lastPath;
    }
    this.hasSaved ||= checkpoint !== undefined || hasStored;
    return writes.length > 0;
  }

  private stateBetweenFiles(): SaveState {
    const { report, startedAt } = this;
    const now = performance.now();
    // A process that waits in the kernel shows as stopped only once it is back.
    const isPaused = this.isHeld && (this.isFrozen || this.process.isStopped());
    const momentOf = (ageMs: number | null | undefined): number =>
      (report?.at ?? 0) - (ageMs ?? Infinity);
    const gapMs = (longestMs: number): number =>
      Math.min(longestMs, GAP_SHARE * (this.deadline - now));
    const done = isPaused || !this.isHeld || this.hasHandler ? "paused" : "clear";

    if (this.member.scriptEnd) return done;
    if (now - momentOf(report?.backgroundMs) < gapMs(GAP_MS)) return "writing";
    // The hook pauses a worker only outside a save, and can't say so while it is paused.
    if (isPaused && report && !this.isFrozen) return "paused";
    if (this.question && !report && !this.isSilent) return "writing";

    const trainedAt = momentOf(report?.trainedMs);
    const hasTrained = trainedAt > -Infinity;
    const wroteAt = Math.max(this.wroteAt, momentOf(report?.wroteMs));
    const isInSave = report?.phase === "saving";
    const isInGap = now - wroteAt < gapMs(hasTrained ? GAP_BEFORE_TRAINING_MS : GAP_MS);
    if (isInSave || (wroteAt > trainedAt && isInGap)) {
      this.hasSaved ||= isInSave || CHECKPOINT.test(this.lastPath ?? "");
      const isStanding =
        now - (isInSave ? Math.max(this.wroteAt, startedAt) : wroteAt) >= BLOCKED_MS;
      return isStanding && (isInSave || hasTrained) ? "blocked" : "writing";
    }

    const doubtMs = report
      ? Number(trainedAt < startedAt && (hasTrained || report.hasJustStored)) * DOUBT_MS
      : Number(this.hasWrittenBefore) * DOUBT_WITHOUT_HOOK_MS;
    return now - startedAt < gapMs(doubtMs) ? "writing" : done;
  }
}
