// Stops training so that every worker can save. A signal to the whole tree would not do that:
//
//   sh run.sh                  frozen, or it would go on to its next line      3. SIGTERM
//   ├─ torchrun                frozen, or it would signal the loaders too      2. woken, and ends
//   │  ├─ python train.py      a worker                                        1. SIGTERM, and the grace
//   │  │  └─ python train.py   a data loader, which the save may still need       left to its worker
//   │  └─ python train.py      a worker                                        1. SIGTERM, and the grace
//   └─ tensorboard             a bystander                                     4. SIGTERM
//
// A worker without a handler gets its SIGTERM only once no save is in progress: see saves/watch.ts.
// Whatever is left when the grace is over gets SIGKILL.
import { asAgentError, withFix } from "../base/errors.ts";
import type { Log } from "../base/log.ts";
import { safe } from "../base/safe.ts";
import { formatDuration, plural } from "../base/text.ts";
import { pause, POLL_COST_FACTOR, pollWhile } from "../base/waiting.ts";
import { isPrompt } from "../launchers/command.ts";
import { ancestorsOf, type Process, type ProcessTable } from "../os/process-table.ts";
import type { StopSignal } from "../os/signals.ts";
import { isLauncherProcess, isLogCopier, isShellProcess, relaysOutputOf } from "../ranks/guess.ts";
import type { RankTable } from "../ranks/table.ts";
import type { Freezer } from "./freezer.ts";
import { findRecipients } from "./recipients.ts";
import type { SaveWatch } from "./saves/watch.ts";

/** A frozen launcher runs for one turn after each rest. */
const TURN_MS = 5;
const REST_MS = 95;
/** The time for a wrapper to pass on the workers' last lines. */
const LAST_TURN_MS = 100;
/** The time for a process with nothing left to save to end by itself, before the next and harder step. */
const SETTLE_MS = 1500;
/** A process that is stuck in a driver can't die, and the agent must still end. */
const KILL_MS = 3000;

export interface StopContext {
  /** Without it, /proc alone says who trains. */
  ranks?: Pick<RankTable, "training" | "noteEnds">;
  isAfterFailure?: boolean;
  /** True if the launchers only have to see the failure, report it and exit. */
  launchersWillEnd?: boolean;
  isStoreNeeded?: () => boolean;
  /** A target that someone else has signalled is only waited for. */
  isAlreadySignalled?: (target: Process) => boolean;
  /** Without it, every worker gets its signal at once. */
  saves?: SaveWatch;
}

export interface StopOptions extends StopContext {
  table: ProcessTable;
  freezer: Freezer;
  signal: StopSignal;
  graceMs: number;
  /** Cuts the grace short. */
  hurry: AbortSignal;
  log: Log;
}

/** Ends every descendant: the workers first and gently, the rest after them, all by the deadline. */
export async function stopDescendants(options: StopOptions): Promise<void> {
  const { table, graceMs, hurry, log } = options;
  try {
    const stop = new GracefulStop(options);
    stop.signalWorkers();
    await stop.letWorkersSave();
    if (stop.isInTime()) await stop.endTheirAncestors();
    await stop.endTheRest();

    const survivors = table.read().length;
    if (survivors === 0) return;
    options.saves?.noteDeadline();
    const why = hurry.aborted
      ? "interrupted again"
      : `the grace of ${formatDuration(graceMs)} is over`;
    log.warning(`${why}: killing ${plural(survivors, "process")}`);
    await killDescendants(table);
    const stuck = table.read();
    if (stuck.length === 0) return;
    // The next attempt must not take them for its own workers.
    table.disown(stuck);
    const pids = safe(stuck.map(({ pid }) => pid).join(", "), 100);
    log.warning(
      withFix(
        `${plural(stuck.length, "process")} did not die of SIGKILL (pid ${pids}), and may still hold devices`,
        "a driver or a volume hangs; check this machine before it runs another job",
      ),
    );
  } finally {
    options.saves?.close();
    options.freezer.thawAll();
  }
}

export async function killDescendants(table: ProcessTable): Promise<void> {
  await pollWhile(() => {
    const survivors = table.read();
    sendAll(survivors, "SIGKILL");
    return survivors.length > 0;
  }, KILL_MS);
}

class GracefulStop {
  private readonly deadline: number;
  /** The tree as it was when the stop began, and what its wrappers went on to start. */
  private readonly tree: Process[];
  private readonly workers: Process[];
  private readonly targets: Process[];
  private readonly ancestors: Process[];
  /** The ancestors, launchers aside, that the targets' output passes through. */
  private readonly relays: Process[];
  /** With --tee, the workers write to files, and their launcher copies those. */
  private readonly isOutputRedirected: boolean;
  private readonly signalled = new Set<string>();
  private readonly shells: Process[];
  /** The targets whose signal waits for a save to end. */
  private held: Process[] = [];
  private nextScanAt = 0;

  constructor(private readonly options: StopOptions) {
    const { table, freezer, signal, graceMs } = options;
    this.deadline = performance.now() + graceMs;
    // A frozen shell can't start a child that the second look would miss.
    const first = table.read();
    const shells = (this.shells = first.filter(isShellProcess));
    freezer.freeze(shells);
    this.tree = shells.length > 0 ? table.read() : first;
    const { workers, targets } = findRecipients(this.tree, options.ranks, signal);
    this.workers = workers;
    this.targets = targets;
    this.ancestors = without([...new Set(this.targets.flatMap(ancestorsOf))], this.targets);
    this.relays = this.ancestors.filter((each) => relaysOutputOf(each, this.targets));
    this.isOutputRedirected = this.workers.some(
      (each) => each.link("fd/1") !== each.parent?.link("fd/1"),
    );

    // An ancestor that ran would start its next line as soon as the worker ends.
    freezer.freeze(this.ancestors);
    for (const { id } of this.targets.filter((each) => options.isAlreadySignalled?.(each)))
      this.signalled.add(id);
  }

  signalWorkers(): void {
    const { freezer, signal, saves, graceMs, log } = this.options;
    const unsignalled = this.targets.filter(({ id }) => !this.signalled.has(id));
    this.held = saves?.begin(this.tree, unsignalled, graceMs) ?? [];
    for (const target of without(this.targets, this.held)) this.signalOnce(target, signal);
    freezer.thaw(without(this.shells, this.ancestors));
    saves
      ?.run(
        () => this.isInTime(),
        (paused) => this.release(paused),
      )
      .catch((error: unknown) => {
        log.warning(`saves are not waited for, because of ${asAgentError(error).message}`);
        this.release([]);
      });
  }

  isInTime(): boolean {
    return performance.now() < this.deadline && !this.options.hurry.aborted;
  }

  /**
   * A launcher or an mp.spawn that sees one worker fail signals the others, which breaks their
   * saves, so it must not run. But torchrun also hosts the store that a save may need, and a wrapper
   * may relay output. So they get short turns, and after a failure only the relays do.
   */
  async letWorkersSave(): Promise<void> {
    const { freezer, saves, ranks } = this.options;
    const programs = this.ancestors.filter(
      (each) => !isShellProcess(each) || this.relays.includes(each),
    );
    const isRunning = (each: Process): boolean => !isLauncherProcess(each) && each.isAlive();
    const isStoreNeeded = (): boolean =>
      programs.some((each) => isLauncherProcess(each) && each.isAlive()) &&
      this.options.isStoreNeeded?.() === true &&
      !this.hasFailure();
    const isBusy = (): boolean =>
      this.isInTime() && (this.targets.some(isRunning) || isStoreNeeded());
    if (programs.length === 0) await pollWhile(isBusy);
    while (isBusy()) {
      const awake = this.hasFailure() ? this.relays : programs;
      ranks?.noteEnds();
      freezer.thaw(awake);
      await pause(TURN_MS);
      freezer.freeze(awake);
      if (awake.some(isLauncherProcess) && performance.now() >= this.nextScanAt)
        this.signalLateWorkers();
      await pause(REST_MS);
    }
    ranks?.noteEnds();
    if (this.isInTime()) return;
    saves?.noteDeadline();
    this.release([]);
  }

  async endTheirAncestors(): Promise<void> {
    const { table, freezer } = this.options;
    const launchers = this.tree.filter((each) => isLauncherProcess(each) && !each.isFork);
    const wrappers = without(this.ancestors, launchers);
    // After a failure, a launcher that simply woke might restart its workers. Given SIGTERM, it
    // prints a long traceback that explains nothing, so it gets that only if it has output to copy.
    if (launchers.length > 0 && !this.options.launchersWillEnd && this.hasFailure())
      sendAll(launchers, this.isOutputRedirected ? "SIGTERM" : "SIGKILL");
    freezer.thaw(launchers);
    await this.settle(launchers);
    // A launcher that is still there waits for other nodes, deaf to signals, with nothing to save.
    sendAll(launchers, "SIGKILL");

    if (this.relays.length > 0) {
      freezer.thaw(this.relays);
      await pause(LAST_TURN_MS);
      // On a busy machine they may hardly have run yet.
      const areBehind = (): boolean => this.relays.some((each) => each.isWorking());
      await pollWhile(() => this.isInTime() && areBehind(), SETTLE_MS);
      freezer.freeze(this.relays);
    }
    // What a wrapper has begun before it is told to stop is its next line, not its clean-up.
    if (wrappers.length === 0) return;
    const started = under(without(table.read(), this.tree), wrappers);
    this.tree.push(...without(started, under(started, this.targets)));
    for (const wrapper of wrappers) this.signalOnce(wrapper, "SIGTERM");
    freezer.thaw(wrappers);
    await this.settle(this.tree);
  }

  /** Signals from the top down, so that each program may end its own children. */
  async endTheRest(): Promise<void> {
    const { table } = this.options;
    const bystanders = without(this.tree, [...this.targets, ...this.ancestors]);

    // What the others began after the stop is their clean-up, unless it is more training.
    const unwanted = idsOf(bystanders.length > 0 ? under(table.read(), bystanders) : []);
    const isDue = (each: Process): boolean =>
      isLauncherProcess(each) ||
      (unwanted.has(each.id) &&
        !isLogCopier(each) &&
        (!each.parent || isShellProcess(each.parent)));

    await pollWhile(() => {
      const now = this.isInTime() ? table.read() : [];
      for (const each of now.filter(isDue)) this.signalOnce(each, "SIGTERM");
      return now.length > 0;
    });
  }

  /** All get the signal before any is woken, so that none runs on to see another die. */
  private release(paused: readonly Process[]): void {
    const { freezer, signal } = this.options;
    const group = [...this.held.splice(0), ...paused];
    for (const each of group) this.signalOnce(each, signal, false);
    freezer.thaw(group);
  }

  /** This reads /proc for every target, so it comes last in a condition. */
  private hasFailure(): boolean {
    return (
      this.options.isAfterFailure === true ||
      [...this.workers, ...this.targets].some((each) => each.endStatus())
    );
  }

  /** The stop may have come while a launcher was still starting its workers. */
  private signalLateWorkers(): void {
    const { table, ranks, signal } = this.options;
    const startedAt = performance.now();
    const ancestors = idsOf(this.ancestors);
    const { workers, targets } = findRecipients(table.read(), ranks, signal);
    const late = without(workers, this.workers).filter(({ parent }) =>
      ancestors.has(parent?.id ?? ""),
    );
    this.workers.push(...late);
    for (const each of under(targets, late)) {
      this.targets.push(each);
      this.signalOnce(each, signal);
    }
    this.nextScanAt = startedAt + POLL_COST_FACTOR * (performance.now() - startedAt);
  }

  /** Signals a process once only: to many programs a second signal means "now". */
  private signalOnce(target: Process, signal: StopSignal, wakes = true): void {
    if (this.signalled.has(target.id)) return;
    this.signalled.add(target.id);
    if (this.options.launchersWillEnd && isLauncherProcess(target) && this.tree.includes(target))
      return;
    // A prompt leaves only on a hang-up. A shell's background commands ignore SIGINT.
    if (isShellProcess(target) && isPrompt(target.argv)) target.send("SIGHUP");
    else target.send(signal === "SIGINT" && target.ignores(signal) ? "SIGTERM" : signal);
    // A stopped process would hear of it only when the grace is over.
    if (wakes) this.options.freezer.thaw([target]);
  }

  private settle(group: readonly Process[]): Promise<void> {
    return pollWhile(() => this.isInTime() && group.some((each) => each.isAlive()), SETTLE_MS);
  }
}

function without(group: readonly Process[], others: readonly Process[]): Process[] {
  const ids = idsOf(others);
  return group.filter(({ id }) => !ids.has(id));
}

const idsOf = (group: readonly Process[]): Set<string> => new Set(group.map(({ id }) => id));

/** The members of `group` that are among `tops`, or descend from one. */
function under(group: readonly Process[], tops: readonly Process[]): Process[] {
  const ids = idsOf(tops);
  return group.filter((each) => [each, ...ancestorsOf(each)].some(({ id }) => ids.has(id)));
}

function sendAll(group: readonly Process[], signal: NodeJS.Signals): void {
  for (const each of group) each.send(signal);
}
