import { EXIT } from "../base/errors.ts";
import { safe } from "../base/safe.ts";
import { aborted, deferred, pause, unlessAborted, within } from "../base/waiting.ts";
import {
  exitCodeFor,
  exitCodeOf,
  isSecondary,
  TERMINATED,
  type Cause,
  type FailedCause,
  type Failure,
} from "../blame/cause.ts";
import { Inquest, type InquestOptions, type Verdict } from "../blame/inquest.ts";
import { quote } from "../blame/quote.ts";
import type { Libc } from "../os/libc.ts";
import { ancestorsOf, type Process } from "../os/process-table.ts";
import type { Reaper } from "../os/reaper.ts";
import type { Signals, StopSignal } from "../os/signals.ts";
import type { ProgressOptions } from "../output/activity.ts";
import type { Output } from "../output/output.ts";
import { Streams } from "../output/streams.ts";
import { positionsOf, readTails } from "../output/tail.ts";
import { hasTraining, isLauncherProcess, redirectedBytes } from "../ranks/guess.ts";
import type { Member } from "../ranks/member.ts";
import { startCommand, type StartOptions } from "../ranks/start.ts";
import { RankTable } from "../ranks/table.ts";
import type { Handlers } from "../rpc/requests.ts";
import type { Descendants } from "../stopping/descendants.ts";
import { clearLeftovers } from "../stopping/leftovers.ts";
import { killIfLingering } from "../stopping/lingering.ts";
import type { SaveAgreement } from "../stopping/saves/agreement.ts";
import { SaveWatch } from "../stopping/saves/watch.ts";
import type { StopSummary } from "../stopping/summary.ts";

/** The time for a dead process's last words to come through the pipe. */
const LAST_OUTPUT_MS = 30;
/** A rank that exits closes its connections first. Stopping it then would hide its own code. */
const SECONDARY_WAIT_MS = 2000;
const ABANDONED =
  "the command exited with 0 before its training had finished: a launcher was killed, " +
  "or a script started one in the background and did not `wait`";

export interface InitServices {
  signals: Signals;
  output: Output;
  descendants: Descendants;
  libc: Libc | undefined;
  reaper: Reaper | undefined;
}

export interface TrainingOptions extends StartOptions, InquestOptions {
  graceMs: number;
  /** True if no script and no restart of a launcher's own can make good a worker's failure. */
  endsWithAnyWorker?: boolean;
  /** If true, what a failed command left running is not waited for, but stopped. */
  mayRestart?: boolean;
  progress?: ProgressOptions;
  /** Absent for a command that is no training of the job, as with --bypass. */
  attempt?: {
    handlers: Handlers;
    agreement: SaveAgreement;
    /** Comes before the workers' signal. */
    beforeStop(cause: Cause | undefined, isAskedFor: boolean): Promise<void>;
    askSystem(failure: FailedCause): Promise<FailedCause>;
  };
}

export interface StopRequest {
  cause?: Cause;
  /** Keeps the launcher alive, for the store that other nodes' saves may need. */
  isStoreNeeded?: () => boolean;
}

export interface RunResult extends Verdict {
  exitCode: number;
  /** Absent if the command ended by itself. */
  stop?: StopSummary;
}

/** One run of the command, from its start until nothing of it is left. */
export class Training {
  /** Resolves as soon as it is sure to fail, which may be a whole grace before it has ended. */
  readonly failing: Promise<Cause>;
  readonly ended: Promise<RunResult>;
  readonly streams: Streams;
  readonly ranks: RankTable;
  readonly inquest: Inquest;
  private readonly announce: (cause: Cause) => void;
  private readonly stopper = new AbortController();
  private readonly stopped = aborted(this.stopper.signal);
  /** Aborts once the command has ended or its stop has begun. */
  private readonly closer = new AbortController();
  private nextFailure = deferred<"worker-failed">();
  /** The workers that died after their launcher, so that nobody reports them. */
  private readonly lost = new WeakSet<Member>();

  constructor(
    private readonly services: InitServices,
    private readonly options: TrainingOptions,
  ) {
    const { output, libc, descendants, reaper } = services;
    ({ promise: this.failing, resolve: this.announce } = deferred<Cause>());
    this.streams = new Streams(
      output,
      libc,
      options.env,
      options.progress,
      () => redirectedBytes(descendants.table.read({ allowStale: true })),
      (line, rank) =>
        this.fail({ rank, status: null, lines: [safe(line)], signature: "fail-pattern" }),
    );
    const nodeRank = options.node?.nodeRank ?? 0;
    this.ranks = new RankTable(descendants.table, this.streams, nodeRank, options.attempt?.handlers)
      .on("exit", (member) => this.onExit(member))
      .on("told-end", (member, _report, hasRaised) => this.onToldEnd(member, hasRaised));
    this.inquest = new Inquest(this.ranks, this.streams, options);
    if (reaper) {
      reaper.onReaped = (pid, status) => {
        const member = this.ranks.get(pid);
        if (member?.role === "worker" && status !== 0) this.lost.add(member);
      };
    }
    const { ranks, streams } = this;
    descendants.commands = startCommand(options, { ranks, streams, libc }, (rank, error) =>
      this.fail({
        rank,
        status: error.exitCode,
        lines: error.message.split("\n").map(quote),
        signature: null,
      }),
    );
    this.ended = this.runToEnd();
  }

  /** The workers get one SIGTERM and the grace. */
  stop(request: StopRequest = {}): void {
    this.stopper.abort(request);
  }

  killRanks(): void {
    const tree = this.services.descendants.table.read();
    for (const { process } of this.ranks.training(tree)) process.send("SIGKILL");
  }

  /** Stops only what one `trainagent` line of a script has started. */
  async stopLaunch(clientPid: number, graceMs: number, signal: StopSignal): Promise<void> {
    if (!this.closer.signal.aborted)
      await this.services.descendants.stopBelow(clientPid, graceMs, signal, this.ranks);
  }

  /** What happens during a stop for another reason is not the cause. */
  private fail(failure: Failure): void {
    if (!this.stopper.signal.aborted) this.announce(this.inquest.note(failure));
  }

  /** Left to itself, a launcher would signal the other workers' loaders too, and break their saves. */
  private onExit({ role, end, process }: Member): void {
    const isFatal = role === "worker" && end?.status && this.options.endsWithAnyWorker;
    if (!isFatal || this.closer.signal.aborted) return;
    const launchers = process ? ancestorsOf(process) : [];
    // A SIGTERM may be the launcher's own answer to a failure that only it has seen.
    const mayBeAnswer = launchers.length > 0 && TERMINATED.includes(end.status ?? 0);
    if (mayBeAnswer || !launchers.every(isLauncherProcess)) return;
    this.services.descendants.freezer.freeze(launchers);
    this.nextFailure.resolve("worker-failed");
  }

  private onToldEnd(member: Member, hasRaised: boolean): void {
    const { descendants, output } = this.services;
    const { graceMs, endsWithAnyWorker } = this.options;
    const { signal } = this.closer;
    if (hasRaised)
      void killIfLingering(member, {
        ranks: this.ranks,
        table: descendants.table,
        graceMs,
        signal,
        log: output.log,
      });
    // During a stop, a launcher that has printed its report has nothing left to do.
    else if (signal.aborted && endsWithAnyWorker && member.role === "launcher")
      member.process?.send("SIGKILL");
  }

  private async runToEnd(): Promise<RunResult> {
    const { commands } = this.services.descendants;
    const statuses = Promise.all(commands.map(({ status }) => status));
    const first = await Promise.race([this.nextFailure.promise, statuses, this.stopped]);
    if (first === "worker-failed") await this.announceFailure();
    const result = await (Array.isArray(first)
      ? this.clearUpAfter(first.find((status) => status !== 0) ?? 0, commands[0]?.pid)
      : this.stopAll(first === "worker-failed"));
    const failure = result.failure && (await this.options.attempt?.askSystem(result.failure));
    return { ...result, failure: failure ?? result.failure };
  }

  private async announceFailure(): Promise<void> {
    const patienceOver = Promise.race([pause(SECONDARY_WAIT_MS), this.stopped]);
    for (let isPatient = true; ;) {
      this.nextFailure = deferred();
      await within(LAST_OUTPUT_MS, this.streams.drained());
      await this.streams.caughtUp();
      const { failure } = this.inquest.verdict();
      if (!failure) return;
      if (!isPatient || !isSecondary(failure)) return this.announce(failure);
      isPatient = Boolean(await Promise.race([this.nextFailure.promise, patienceOver]));
    }
  }

  private async stopAll(areLaunchersFrozen: boolean): Promise<RunResult> {
    const { inquest, streams, ranks, options } = this;
    const { descendants, signals } = this.services;
    const { cause, isStoreNeeded } = (this.stopper.signal.reason ?? {}) as StopRequest;
    const isAskedFor = signals.stop.aborted || cause?.kind === "stopped";
    const saves = new SaveWatch(descendants, ranks, options.attempt?.agreement, isAskedFor);
    this.closer.abort();
    inquest.close();
    const failed = ranks.having("worker").filter(({ end }) => end?.status);
    const hasWorkerFailed = Boolean(inquest.verdict().failure?.status);
    await options.attempt?.beforeStop(cause, isAskedFor);

    const graceEnd = performance.now() + options.graceMs;
    const outputs = streams.channels.map(({ tails }) => ({ tails, from: positionsOf(tails) }));
    await descendants.stop(options.graceMs, {
      ...{ ranks, saves, isStoreNeeded },
      isAfterFailure: failed.length > 0 || hasWorkerFailed,
      launchersWillEnd: hasWorkerFailed && options.endsWithAnyWorker,
      isAlreadySignalled: (each) => !areLaunchersFrozen && isStoppedByLauncher(each, failed),
    });
    options.attempt?.agreement.leave();
    await this.drain(graceEnd - performance.now());

    const verdict = inquest.verdict();
    const { failure } = verdict;
    const exitCode = failure ? exitCodeOf(failure.status ?? EXIT.failure) : EXIT.stopped;
    const printed = outputs.map(({ tails, from }) => readTails(tails, { from }).stderr);
    return { ...verdict, exitCode, stop: saves.summary(printed.join("\n")) };
  }

  private async clearUpAfter(status: number, pid: number | undefined): Promise<RunResult> {
    const { inquest, streams, ranks, options } = this;
    const { descendants, signals, output } = this.services;
    this.closer.abort();
    inquest.close({ pid, status });
    streams.stopClock();
    options.attempt?.agreement.leave();
    const announced = status !== 0 && this.announceFailure();
    await clearLeftovers({
      ...{ descendants, ranks, graceMs: options.graceMs, stop: signals.stop, log: output.log },
      commandIsLauncher: ranks.get(pid ?? 0)?.role === "launcher",
      isUrgent: status !== 0 && options.mayRestart === true,
      outputPassed: () => streams.drained(),
      isStopping: () => this.stopper.signal.aborted,
      isAbandoned: (tree) =>
        hasTraining(tree) ||
        ranks.having("worker").some((each) => !each.end || this.lost.has(each)),
      // A launcher may exit 0 when its inner launcher is killed, as DeepSpeed does.
      onAbandoned: () =>
        status === 0 &&
        this.announce(
          inquest.note({ rank: null, status, lines: [quote(ABANDONED)], signature: null }),
        ),
    });
    await announced;
    await Promise.race([streams.drained(), this.stopped]);
    await this.drain(options.graceMs);
    streams.failPattern?.flush();

    const verdict = inquest.verdict();
    const { failure, survived } = verdict;
    if (inquest.seen) return { ...verdict, exitCode: inquest.seen.status || EXIT.failure };
    if (failure) return { ...verdict, exitCode: exitCodeFor(status, failure) };
    if (survived?.status) {
      output.log.warning(
        `a worker failed with exit code ${exitCodeOf(survived.status)}, but the command exited with 0; ` +
          "in a script, `set -eo pipefail` passes failures on",
      );
    }
    return { survived, exitCode: EXIT.success };
  }

  /** The peers wait for this node, so a slow log reader gets no more than the grace. */
  private async drain(limitMs: number): Promise<void> {
    const drained = within(Math.max(limitMs, LAST_OUTPUT_MS), this.streams.drained());
    await unlessAborted(drained, this.services.signals.hurry);
  }
}

/** A launcher that has collected a failed worker has signalled the rest. */
function isStoppedByLauncher(worker: Process, failed: readonly Member[]): boolean {
  const above = ancestorsOf(worker).filter(isLauncherProcess);
  return failed.some(
    ({ process }) =>
      process?.endStatus() === null && above.some(({ id }) => id === process.parent?.id),
  );
}
