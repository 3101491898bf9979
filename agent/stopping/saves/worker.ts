// One worker during a stop: whether its signal must wait, and what became of it.
import * as v from "valibot";
import { pollWhile } from "../../base/waiting.ts";
import { signalName } from "../../blame/wording.ts";
import type { Process } from "../../os/process-table.ts";
import type { Member } from "../../ranks/member.ts";
import type { Trainer } from "../../ranks/table.ts";
import type { Method } from "../../rpc/requests.ts";
import { count } from "../../rpc/schemas.ts";
import { SampledProcess } from "../../stalls/sampled-process.ts";
import { isWaiting } from "../../stalls/standstill.ts";
import { nameWait } from "../../stalls/wording.ts";
import type { Freezer } from "../freezer.ts";
import { lastErrorLine, type WorkerOutcome } from "../summary.ts";
import type { SaveState } from "./agreement.ts";
import type { Writes } from "./writes.ts";

/** Gives or takes back a worker's leave to stop itself at a step, and learns which it has passed. */
const WORKER_PAUSE: Method<boolean, number> = {
  name: "worker-pause",
  params: v.boolean(),
  result: count,
  timeoutMs: 3_600_000,
};

/** A save without a change for this long may be waiting for a rank that is paused. */
const BLOCKED_MS = 1000;
const FREEZE_MS = 200;
const SAMPLE_MS = 1000;
/** How a handler ends a worker in good order, or passes the signal on. */
const ORDERLY = [0, -15, 143, -2, 130];

export interface Patience {
  /** How long a worker that trains may take to reach a step, where it is surely in no save. */
  stepMs: number;
  /** How long all gaps between files may take together, and catching up, so that a stream ends too. */
  gapsMs: number;
}

export class StoppingWorker {
  state: SaveState = "clear";
  /** The latest step from which it has gone on, and the highest of all ranks. */
  passedStep = 0;
  jobPassedStep = 0;
  readonly hasHandler: boolean;
  /** True while its signal is held back, and only then may it be paused. */
  isHeld = false;
  readonly rank: number;
  readonly process: Process;
  private readonly member: Member;

  private readonly startedAt = Date.now();
  private lookedAt = this.startedAt;
  /** When it set out for the step at which it is to pause. */
  private setOutAt = this.startedAt;
  private gapsMs = 0;
  private isAsking = false;
  private isFrozen = false;
  /** When it was first seen to have paused itself. */
  private pausedAt: number | undefined;
  /** Decided when the grace is over. */
  private isKilled: boolean | undefined;
  /** The collective in which it stood then. */
  private lastWait: string | null = null;
  /** The attempt's own samples are those from before the stop. */
  private readonly sampled: SampledProcess;
  private sampledAt = this.startedAt;

  constructor(
    { rank, member, process }: Trainer,
    private readonly writes: Writes,
    private readonly freezer: Freezer,
    private readonly patience: Patience,
  ) {
    [this.rank, this.member, this.process] = [rank, member, process];
    // Of one that has ended, only its status can say so.
    this.hasHandler = member.end
      ? member.end.status !== -15
      : process.handles("SIGTERM") || process.ignores("SIGTERM");
    this.sampled = new SampledProcess(member, Date.now);
  }

  /** A step can be too short for the agent to catch it, so the worker stops itself there. */
  offerPause(): void {
    const { endpoint, step } = this.member;
    if (!this.mayBePaused || !endpoint || step === undefined || this.isAsking) return;
    this.freezer.guard([this.process]);
    this.isAsking = true;
    void endpoint.request(WORKER_PAUSE, !this.writes.isUntold(Date.now())).then((passedStep) => {
      this.passedStep = passedStep ?? this.passedStep;
      this.isAsking = false;
    });
  }

  /** What it has told before its pause must be read between this and the next look. */
  notePause(): void {
    const isPaused = this.mayBePaused && !this.isFrozen && this.process.isStopped();
    this.pausedAt = isPaused ? (this.pausedAt ?? Date.now()) : undefined;
  }

  look(children: readonly Process[]): void {
    if (this.isKilled) return;
    const now = Date.now();
    this.writes.look(this.process, children, now);
    const isOpen = this.writes.isOpen(now);
    const isInGap = !isOpen && !this.member.scriptEnd && this.writes.isInGap(now);
    if (isInGap) this.gapsMs += now - this.lookedAt;
    this.lookedAt = now;
    if (now - this.sampledAt >= SAMPLE_MS) {
      this.sampledAt = now;
      void this.sampled.refresh();
    }

    if (isOpen || (isInGap && this.gapsMs < this.patience.gapsMs))
      this.state = now - this.writes.changedAt < BLOCKED_MS ? "writing" : "blocked";
    else if (this.isBehind(now)) this.state = "writing";
    else if (!this.mayBePaused || this.isFrozen || this.pausedAt) this.state = "paused";
    else this.state = this.mayReachStep(now) ? "writing" : "clear";
  }

  /** A save tells of itself before it writes, so the next look finds one that has just begun. */
  async pause(): Promise<void> {
    if (this.state !== "clear") return;
    this.isFrozen = true;
    this.freezer.freeze([this.process]);
    // A process that waits in the kernel shows as stopped only once it is back.
    await pollWhile(() => this.process.isAlive() && !this.process.isStopped(), FREEZE_MS);
  }

  /**
   * One that has paused itself stays so, or it might begin the next save before the others have
   * ended this one. A pause that no look has seen yet is left to the next.
   */
  resumeFor(job: SaveState): void {
    const { pausedAt, isFrozen } = this;
    if (pausedAt === undefined && !isFrozen) return;
    const mayBeAwaited = job === "blocked" && Date.now() - (pausedAt ?? 0) >= BLOCKED_MS;
    if (!isFrozen && this.state === "paused" && !mayBeAwaited) return;
    if (!isFrozen) this.setOutAt = Date.now();
    this.freezer.thaw([this.process]);
    [this.isFrozen, this.pausedAt] = [false, undefined];
  }

  /** One that is held, and in no save, loses nothing: it dies of SIGTERM as it would have before. */
  noteDeadline(): void {
    const isSpared = this.mayBePaused && !this.writes.isOpen(Date.now());
    if (this.isKilled !== undefined) return;
    this.isKilled = this.process.isAlive() && !isSpared;
    const sample = this.sampled.sample(this.rank, 0);
    if (this.state !== "writing" && isWaiting(sample, sample.activity === "backward"))
      this.lastWait = nameWait({ ...sample, number: undefined }, true);
  }

  /** `printed` is the output since the stop began, for a worker whose hook told no exception. */
  outcome(printed: string): WorkerOutcome {
    const { rank } = this;
    const { raised, end } = this.member;
    const status = end?.status ?? null;
    const { traceback } = raised ?? {};
    const isOrderly = status === null || ORDERLY.includes(status);
    const hasRaised =
      traceback !== undefined && status !== 0 && !/^KeyboardInterrupt/m.test(traceback);
    const { finished, unfinished, unconfirmed } = this.writes.account();
    const cut = { rank, unfinished: [...unfinished, ...this.writes.openFiles], unconfirmed };
    if (this.isKilled) return { ...cut, outcome: "killed", detail: this.lastWait };
    if (hasRaised || !isOrderly) {
      const signal = signalName(status);
      const error = signal && !hasRaised ? undefined : lastErrorLine(traceback ?? printed);
      const detail = error ?? (signal ? `killed by ${signal}` : `exit code ${status ?? 1}`);
      return { ...cut, outcome: "failed", detail };
    }
    // A script that chooses its own end has written what it meant to.
    return this.hasHandler || status === 0
      ? { rank, outcome: "exited", detail: null, unfinished, unconfirmed: [] }
      : { rank, outcome: "unhandled", detail: finished, unfinished, unconfirmed };
  }

  private get mayBePaused(): boolean {
    return this.isHeld && !this.hasHandler;
  }

  /** A rank that has gone on from this one's step may be in a save that it has not told of yet. */
  private isBehind(now: number): boolean {
    const { step } = this.member;
    const isPassed = step === this.jobPassedStep && step > this.passedStep;
    return this.pausedAt !== undefined && isPassed && now - this.startedAt < this.patience.gapsMs;
  }

  private mayReachStep(now: number): boolean {
    const { step, raised, scriptEnd } = this.member;
    const trains = step !== undefined && !raised && !scriptEnd;
    return trains && now - this.setOutAt < this.patience.stepMs;
  }
}
