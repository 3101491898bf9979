import { asAgentError, EXIT } from "../base/errors.ts";
import type { Log } from "../base/log.ts";
import type { Env } from "../base/sourced.ts";
import { aborted, deferred, pause, unlessAborted, within } from "../base/waiting.ts";
import type { CommonError } from "../blame/alike.ts";
import { exitCodeOf, isSecondary, type Failure } from "../blame/cause.ts";
import { exitCodeFor, FailureAnalyzer, TERMINATED } from "../blame/failure-analyzer.ts";
import { readLauncherLine } from "../launchers/index.ts";
import { startChild } from "../os/child.ts";
import type { Libc } from "../os/libc.ts";
import { ancestorsOf, type Process } from "../os/process-table.ts";
import type { Reaper } from "../os/reaper.ts";
import type { Signals } from "../os/signals.ts";
import type { ProgressOptions } from "../output/activity.ts";
import type { Output } from "../output/output.ts";
import { Streams, type OutputChannel } from "../output/streams.ts";
import { positionsOf, readTails } from "../output/tail.ts";
import { toolRunner } from "../probe/tool.ts";
import type { RankStacks } from "../ranks/frames.ts";
import {
  isLaunchedWorker,
  isLauncherProcess,
  rankedPythons,
  rankOf,
  redirectedBytes,
} from "../ranks/guess.ts";
import { WorkerMonitor } from "../ranks/monitor.ts";
import type { ToldException } from "../stalls/sampler.ts";
import type { Descendants } from "../stopping/descendants.ts";
import { clearLeftovers } from "../stopping/leftovers.ts";
import { findIfLingering } from "../stopping/lingering.ts";
import { SaveWatch, type SaveSources } from "../stopping/saves/watch.ts";
import { FrozenWorkers } from "../stopping/stack-dump.ts";
import type { StopSummary } from "../stopping/summary.ts";

/** The time for a dead process's last words to come through the pipe. */
const LAST_OUTPUT_MS = 30;
/** A rank that exits closes its connections first. Stopping it then would hide its own code. */
const SECONDARY_WAIT_MS = 2000;
const PY_SPY_MS = 10_000;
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

export interface TrainingOptions {
  argv: readonly string[];
  env: Env;
  graceMs: number;
  /** For --launcher direct: the command runs once for each of these, with its variables added. */
  workers?: readonly Env[];
  /** True if no script and no restart of a launcher's own can make good a worker's failure. */
  endsWithAnyWorker?: boolean;
  /** If true, what a failed command left running is not waited for, but stopped. */
  mayRestart?: boolean;
  nodeRank?: number;
  soleRank?: number;
  progress?: ProgressOptions;
  countOomKills?: () => number | undefined;
  /** Keeps the launcher alive during a stop, for the store that other nodes' saves may need. */
  isStoreNeeded?: () => boolean;
  /** Called as a stop begins. Its result tells the workers that another agent is already stopping. */
  claimStop?: () => Promise<(worker: Process) => boolean>;
  /** Completes the result, once nothing of the run is left. */
  conclude?: (result: RunResult, analyzer: FailureAnalyzer) => Promise<RunResult>;
  onLauncher?: (launcher: Process) => void;
  /** Called as soon as the training is sure to fail, which may be a whole grace before it has ended. */
  onFailing?: (failure: Failure) => void;
}

export interface RunResult {
  exitCode: number;
  /** What went wrong by itself. Workers that were stopped have not failed, whatever their code. */
  failure?: Failure;
  /** A worker's failure that the command outlived. It stops nothing, but may explain a secondary failure. */
  survived?: Failure;
  commonError?: CommonError;
  stacks?: RankStacks[];
  /** Absent if the command ended by itself. */
  stop?: StopSummary;
}

/** One run of the command, from its start until nothing of it is left. */
export class Training {
  readonly ended: Promise<RunResult>;
  readonly streams: Streams;
  private readonly log: Log;
  readonly analyzer: FailureAnalyzer;
  saveSources: SaveSources | undefined;
  private saves: SaveWatch | undefined;
  private readonly monitor: WorkerMonitor;
  private readonly stopper = new AbortController();
  private readonly stopped = aborted(this.stopper.signal);
  private nextFailure = deferred<"worker-failed">();

  private frozen: FrozenWorkers | undefined;
  private hasCommandEnded = false;

  constructor(
    private readonly services: InitServices,
    private readonly options: TrainingOptions,
  ) {
    const { output, libc, descendants, reaper } = services;
    this.log = output.log;
    this.streams = new Streams(output, libc, options.env, options.progress, () =>
      redirectedBytes(descendants.table.read({ allowStale: true })),
    );
    const isCommandLauncher = readLauncherLine(options.argv) !== undefined;
    const shared = options.workers ? undefined : this.streams.open();
    this.analyzer = new FailureAnalyzer({
      output: shared?.tails,
      soleRank: options.soleRank ?? null,
      commandPid: () => descendants.commands[0]?.pid,
      isCommandLauncher,
      countOomKills: options.countOomKills ?? (() => undefined),
    });
    this.monitor = new WorkerMonitor(
      descendants.table,
      {
        scanned: (areWorkersRunning) => this.analyzer.noteScan(areWorkersRunning),
        launcherStarted: (launcher) => {
          this.analyzer.noteLauncher();
          options.onLauncher?.(launcher);
        },
        launchEnded: (status) => this.analyzer.noteLaunchEnd(status),
        relaunched: () => this.analyzer.noteRelaunch(),
        workerEnded: (end, worker) => {
          this.analyzer.noteEnd(end);
          // A SIGTERM may be the launcher's own answer to a failure that only it has seen.
          if (end.status && !TERMINATED.includes(end.status)) this.freezeLaunchersOf(worker);
        },
      },
      () => (isCommandLauncher ? descendants.commands[0]?.pid : undefined),
    );
    if (reaper) reaper.onReaped = (pid, status) => this.monitor.noteReaped(pid, status);
    descendants.commands = [];
    const ended = this.runToEnd(shared ? this.start(shared, {}) : this.startWorkers());
    this.ended = ended.then((result) => options.conclude?.(result, this.analyzer) ?? result);
    // Under direct the scans find nothing, but they read each process before it can get stuck.
    this.monitor.scheduleScan();
  }

  /** Undefined where silence says nothing, as once the command has exited. */
  get idleMs(): number | undefined {
    return this.hasCommandEnded ? undefined : this.streams.idleMs;
  }

  /** The workers get one SIGTERM and the grace. */
  stop(): void {
    this.stopper.abort();
  }

  /** The stop that follows reads the workers' stacks first. */
  freeze(): void {
    const { table, freezer } = this.services.descendants;
    this.frozen ??= new FrozenWorkers(table.read(), this.options.nodeRank ?? 0, freezer);
  }

  /** Takes an uncaught exception that a process told of, and ends a worker that lingers after it. */
  async noteException(exception: ToldException): Promise<void> {
    const { pid, rank } = exception;
    const { table } = this.services.descendants;
    this.analyzer.noteException(exception);
    this.saves?.noteException(exception);
    const lingering = await findIfLingering(pid, table, this.options.graceMs, this.stopper.signal);
    const isWorker = (): boolean =>
      rank !== null || rankedPythons(table.read(), 0).some(([, each]) => each.pid === pid);
    if (!lingering || this.hasCommandEnded || !isWorker()) return;
    const who = rank === null ? `process ${pid}` : `rank ${rank}`;
    this.log.warning(`${who} raised an exception and has not exited, so it is killed`);
    this.analyzer.noteLingering(pid);
    lingering.send("SIGKILL");
  }

  /** A process told that its last exit handler runs. With PyTorch, Python then needs most of a second. */
  noteScriptEnd(pid: number, rank: number | null): void {
    if (!this.saves && rank !== null)
      void this.streams.caughtUp().then(() => this.analyzer.lastWords.noteScriptEnd(rank));
    if (!this.saves || !this.options.endsWithAnyWorker) return;
    // During a stop, a launcher that has printed its report has nothing left to do.
    const ended = this.services.descendants.table.read().find((each) => each.pid === pid);
    if (ended && isLauncherProcess(ended)) ended.send("SIGKILL");
  }

  private start({ descriptors, pipes }: OutputChannel, own: Env): Promise<number> {
    const { libc, descendants } = this.services;
    const env = { ...this.options.env, ...own };
    const child = startChild(this.options.argv, { ...descriptors, env, libc, ownSession: true });
    for (const pipe of pipes) pipe.closeWriteEnd();
    descendants.commands.push(child);
    // A command that can't be started fails like any other, so that the rest are stopped in order.
    return child.status.catch((error: unknown) => {
      const failure = asAgentError(error);
      this.analyzer.noteStartFailure(own.RANK === undefined ? null : Number(own.RANK), failure);
      return failure.exitCode;
    });
  }

  private async startWorkers(): Promise<number> {
    const run = async (own: Env): Promise<number> => {
      const rank = Number(own.RANK);
      const channel = this.streams.open(rank);
      const status = await this.start(channel, own);
      this.analyzer.noteEnd({ pid: null, rank, status }, channel.tails);
      if (status !== 0 && this.options.endsWithAnyWorker) {
        this.nextFailure.resolve("worker-failed");
      }
      return status;
    };
    const statuses = await Promise.all((this.options.workers ?? []).map(run));
    return statuses.find((status) => status !== 0) ?? 0;
  }

  /** Left to itself, a launcher would signal the other workers' loaders too, and break their saves. */
  private freezeLaunchersOf(worker: Process): void {
    const ancestors = ancestorsOf(worker);
    if (!this.options.endsWithAnyWorker || !ancestors.every(isLauncherProcess)) return;
    this.services.descendants.freezer.freeze(ancestors);
    this.nextFailure.resolve("worker-failed");
  }

  private async runToEnd(commandStatus: Promise<number>): Promise<RunResult> {
    const first = await Promise.race([this.nextFailure.promise, commandStatus, this.stopped]);
    if (typeof first === "number") return this.clearUpAfter(first);
    if (first === "worker-failed") await this.reportFirstFailure(() => this.analyzer.ofWorkers());
    return this.stopAll(first === "worker-failed");
  }

  private async reportFirstFailure(examine: () => Failure | undefined): Promise<void> {
    const patienceOver = Promise.race([pause(SECONDARY_WAIT_MS), this.stopped]);
    for (let isPatient = true; ;) {
      this.nextFailure = deferred();
      await within(LAST_OUTPUT_MS, this.streams.drained());
      await this.streams.caughtUp();
      const failure = examine();
      if (!failure) return;
      if (!isPatient || !isSecondary(failure)) return this.options.onFailing?.(failure);
      isPatient = Boolean(await Promise.race([this.nextFailure.promise, patienceOver]));
    }
  }

  private async stopAll(areLaunchersFrozen: boolean): Promise<RunResult> {
    const { analyzer, streams, options } = this;
    const { descendants, signals, libc } = this.services;
    const claimed = options.claimStop?.();
    this.monitor.close();
    const isOutlived = analyzer.isLaunchOver && !options.endsWithAnyWorker;
    analyzer.close(
      descendants.table
        .read()
        .map((each) => ({ pid: each.pid, rank: isLaunchedWorker(each) ? rankOf(each) : null })),
    );
    const outputs = streams.channels.map(({ tails }) => tails);
    const early = analyzer.ofWorkers();
    const unfinished = analyzer.ofUnfinishedExit(outputs);

    const tails = outputs.flatMap(({ stdout, stderr }) => [stdout, stderr]);
    const tools = { runTool: toolRunner(options.env, PY_SPY_MS), libc, tails };
    const stacks = (await this.frozen?.stacks(tools, signals.stop)) ?? [];
    const isStoppedByOther = await claimed;
    const graceEnd = performance.now() + options.graceMs;
    const saves = (this.saves = new SaveWatch(
      descendants,
      options.nodeRank ?? 0,
      this.saveSources,
    ));
    for (const each of analyzer.exceptions) saves.noteException(each);
    const before = outputs.map(positionsOf);
    await descendants.stop(options.graceMs, {
      saves,
      isAfterFailure: analyzer.hasSeenFailure || stacks.length > 0,
      launchersWillEnd: early !== undefined && options.endsWithAnyWorker,
      isStoreNeeded: options.isStoreNeeded,
      isAlreadySignalled: (each) =>
        (!areLaunchersFrozen && this.monitor.isBeingStopped(each)) ||
        isStoppedByOther?.(each) === true,
    });
    await this.drain(graceEnd - performance.now());

    const ofWorkers = analyzer.ofWorkers();
    const failure = ofWorkers && !isSecondary(ofWorkers) ? ofWorkers : (unfinished ?? ofWorkers);
    const exitCode = failure ? exitCodeOf(failure.status ?? EXIT.failure) : EXIT.stopped;
    const stop = saves.summary(
      outputs.map((each, at) => readTails(each, before[at]).stderr).join("\n"),
    );
    return { exitCode, stacks, stop, ...(isOutlived ? { survived: failure } : { failure }) };
  }

  private async clearUpAfter(status: number): Promise<RunResult> {
    const { analyzer, streams, monitor, options, log } = this;
    const { descendants, signals } = this.services;
    this.hasCommandEnded = true;
    monitor.close();
    if (status === 0 && readLauncherLine(options.argv)) analyzer.noteLaunchEnd(status);
    analyzer.close();
    const abandoned: Failure = { rank: null, status: 0, lines: [ABANDONED], signature: null };
    const announced = status !== 0 && this.reportFirstFailure(() => analyzer.ofCommand(status));
    const wasCutShort = await clearLeftovers({
      descendants,
      monitor,
      commandIsLauncher: readLauncherLine(options.argv) !== undefined,
      isUrgent: status !== 0 && options.mayRestart === true,
      graceMs: options.graceMs,
      outputPassed: () => streams.drained(),
      isStopping: () => this.stopper.signal.aborted,
      onAbandoned: () => status === 0 && options.onFailing?.(abandoned),
      stop: signals.stop,
      log,
    });
    await announced;
    await Promise.race([streams.drained(), this.stopped]);
    await this.drain(options.graceMs);

    if (status !== 0) {
      const failure = analyzer.ofCommand(status);
      return { exitCode: exitCodeFor(status, failure), failure };
    }
    // A launcher may exit 0 when its inner launcher is killed, as DeepSpeed does.
    if (wasCutShort) return { exitCode: EXIT.failure, failure: abandoned };
    const survived = analyzer.ofWorkers();
    if (survived?.status) {
      log.warning(
        `a worker failed with exit code ${exitCodeOf(survived.status)}, but the command exited with 0; ` +
          "in a script, `set -eo pipefail` passes failures on",
      );
    }
    return { exitCode: EXIT.success, survived };
  }

  /** The peers wait for this node, so a slow log reader gets no more than the grace. */
  private async drain(limitMs: number): Promise<void> {
    const drained = within(Math.max(limitMs, LAST_OUTPUT_MS), this.streams.drained());
    await unlessAborted(drained, this.services.signals.hurry);
  }
}
