// Follows the launchers and workers among the descendants, which are not the agent's own children.
//
//   sh run.sh                  ignored
//   └─ torchrun                watched: its exit ends a launch, and the next one is a relaunch
//      └─ python train.py      watched: its status is read while it is a zombie
//         └─ python train.py   ignored, as is everything below a worker
//
// Scans find new processes, and come less often while nothing changes. An exit is an event.
import type { WorkerEnd } from "../blame/launcher-log.ts";
import { ancestorsOf, type Process, type ProcessTable } from "../os/process-table.ts";
import {
  hasWorkerArgument,
  isLaunchedWorker,
  isLauncherProcess,
  isSideJob,
  rankOf,
} from "./guess.ts";

const MIN_SCAN_INTERVAL_MS = 100;
const MAX_SCAN_INTERVAL_MS = 10_000;

export interface MonitorEvents {
  /** Called after each scan, with whether there are workers and all of them are running. */
  scanned(areWorkersRunning: boolean): void;
  launcherStarted(launcher: Process): void;
  /** The last launcher has exited. Its status is null if its parent collected it first. */
  launchEnded(status: number | null): void;
  /** A script's next launch, or a launcher's own restart. */
  relaunched(): void;
  workerEnded(end: WorkerEnd, worker: Process): void;
}

export class WorkerMonitor {
  private readonly launchers = new ExitWatchers();
  private readonly workers = new ExitWatchers();
  /** The workers of the latest launch, living or not. */
  private readonly launched = new Map<number, Process>();
  private failed: Process[] = [];
  private lostWorkers = 0;
  private changedAt = performance.now();
  private nextScan: NodeJS.Timeout | undefined;
  private isClosed = false;

  constructor(
    private readonly table: ProcessTable,
    private readonly events: MonitorEvents,
    /** Given where the command is the launcher itself, so that nothing beside it is the job's. */
    private readonly launcherPid: () => number | undefined = () => undefined,
  ) {}

  scheduleScan(): void {
    clearTimeout(this.nextScan);
    if (this.isClosed) return;
    const calmMs = performance.now() - this.changedAt;
    // While workers run, the next news is an exit, which needs no look.
    const delayMs = this.workers.areSomeLiving
      ? Math.min(calmMs, 6 * MAX_SCAN_INTERVAL_MS)
      : Math.min(calmMs / 5, MAX_SCAN_INTERVAL_MS);
    this.nextScan = setTimeout(
      () => {
        this.scan();
        this.scheduleScan();
      },
      Math.max(delayMs, MIN_SCAN_INTERVAL_MS),
    );
  }

  /** Workers that end after this were ended by the agent. */
  close(): void {
    this.isClosed = true;
    clearTimeout(this.nextScan);
    this.workers.close();
    this.launchers.close();
  }

  /** The agent collects a worker only if its launcher died first. */
  noteReaped(pid: number, status: number): void {
    if (this.launched.delete(pid) && status !== 0) this.lostWorkers++;
  }

  /** Whether training is still running, or has failed, with no command left to report on it. */
  hasAbandonedTraining(tree = this.table.read()): boolean {
    const isTraining = (each: Process): boolean =>
      this.isLaunched(each) ||
      (!this.isBeside(each) &&
        (isLaunchedWorker(each) ||
          (!each.isFork && (isLauncherProcess(each) || hasWorkerArgument(each)))));
    return this.lostWorkers > 0 || tree.some(isTraining);
  }

  /** Whether the launcher of `worker` has collected a failed one, and so has signalled the rest. */
  isBeingStopped(worker: Process): boolean {
    const above = ancestorsOf(worker).filter(isLauncherProcess);
    return this.failed.some(
      (each) => each.endStatus() === null && above.some(({ id }) => id === each.parent?.id),
    );
  }

  private isLaunched({ pid, id }: Process): boolean {
    return this.launched.get(pid)?.id === id;
  }

  private isBeside(each: Process): boolean {
    return isSideJob(each, (root) => this.isLaunched(root));
  }

  private scan(): void {
    const launcherPid = this.launcherPid();
    const isOurs = (each: Process): boolean =>
      launcherPid === undefined
        ? !this.isBeside(each)
        : (ancestorsOf(each).at(-1) ?? each).pid === launcherPid;
    const tree = this.table.read({ allowStale: true }).filter(isOurs);
    for (const each of tree) {
      const isInWorker = ancestorsOf(each).some((ancestor) => this.workers.has(ancestor));
      if (isInWorker || each.isFork) continue;
      if (isLauncherProcess(each) && !this.launchers.has(each)) this.watchLauncher(each);
      else if (isLaunchedWorker(each) && !this.workers.has(each)) this.watchWorker(each);
    }
    this.events.scanned(
      [...this.launched.values()].every((each) => each.isAlive()) && this.launched.size > 0,
    );
  }

  private watchLauncher(launcher: Process): void {
    if (this.launchers.haveAllEnded) this.relaunch();
    this.changedAt = performance.now();
    this.events.launcherStarted(launcher);
    this.launchers.add(launcher, this.table, () => {
      if (this.launchers.haveAllEnded) this.events.launchEnded(launcher.endStatus());
      this.expectChanges();
    });
  }

  private watchWorker(worker: Process): void {
    if (this.workers.haveAllEnded && this.launched.size > 0) this.relaunch();
    this.changedAt = performance.now();
    this.launched.set(worker.pid, worker);
    this.workers.add(worker, this.table, () => {
      const status = worker.endStatus();
      if (status) this.failed.push(worker);
      this.events.workerEnded({ pid: worker.pid, rank: rankOf(worker), status }, worker);
      this.expectChanges();
    });
  }

  private relaunch(): void {
    this.launched.clear();
    this.failed = [];
    this.lostWorkers = 0;
    this.events.relaunched();
  }

  private expectChanges(): void {
    this.changedAt = performance.now();
    this.scheduleScan();
  }
}

/** Processes whose end is waited for. */
class ExitWatchers {
  private readonly seen = new Set<string>();
  private readonly living = new Map<Process, { cancel: () => void; onEnd: () => void }>();

  get areSomeLiving(): boolean {
    return this.living.size > 0;
  }

  get haveAllEnded(): boolean {
    return this.seen.size > 0 && this.living.size === 0;
  }

  has({ id }: Process): boolean {
    return this.seen.has(id);
  }

  add(each: Process, table: ProcessTable, onEnd: () => void): void {
    const cancel = table.onExit(each, () => this.living.delete(each) && onEnd());
    this.seen.add(each.id);
    this.living.set(each, { cancel, onEnd });
  }

  /** Those that have ended unnoticed are still reported. */
  close(): void {
    for (const [each, { cancel, onEnd }] of this.living) {
      cancel();
      if (!each.isAlive() && this.living.delete(each)) onEnd();
    }
  }
}
