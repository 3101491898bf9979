// Lets a save in progress finish before the workers that would die of SIGTERM get it.
//
// A save may need every rank of the job, and a rank that is in none may begin one at any moment. So
// the nodes go in rounds: while any rank saves, all run. When none does, all are paused, and they
// get their signal only once every node has paused them outside a save.
import { pause, POLL_COST_FACTOR } from "../../base/waiting.ts";
import type { Child } from "../../os/child.ts";
import { ancestorsOf, type Process, type ProcessTable } from "../../os/process-table.ts";
import { descendantsOf } from "../../os/work-meter.ts";
import {
  findWorkers,
  isLauncherProcess,
  isShellProcess,
  rankedPythons,
  rankOf,
} from "../../ranks/guess.ts";
import type { HookedProcess } from "../../stalls/hooked-process.ts";
import type { ToldException } from "../../stalls/sampler.ts";
import type { Freezer } from "../freezer.ts";
import { summarizeStop, type StopSummary } from "../summary.ts";
import { SAVE_STATES, StoppingWorker, type SaveState } from "./worker.ts";

const ROUND_MS = 20;
const MAX_ROUND_MS = 200;

/** What a stop learns from beyond the process table. Without it, the open files alone must tell. */
export interface SaveSources {
  hookedRanks(): [rank: number, hook: HookedProcess][];
  /** Gives this node's state, or null as its last word, and gets the job's. */
  agree(own: SaveState | null): Promise<SaveState | undefined>;
}

export const prevailing = (states: readonly SaveState[]): SaveState =>
  SAVE_STATES.findLast((each) => states.includes(each)) ?? "paused";

export class SaveWatch {
  private workers: StoppingWorker[] = [];
  private readonly cancels: (() => void)[] = [];
  private readonly exceptions = new Map<number, ToldException>();
  private isOver = false;
  private restMs = ROUND_MS;

  constructor(
    private readonly descendants: {
      table: ProcessTable;
      freezer: Freezer;
      commands: readonly Child[];
    },
    private readonly nodeRank: number,
    private readonly sources: SaveSources | undefined,
  ) {}

  /** Takes the first look, and gives those of `targets` whose signal must wait. */
  async begin(tree: Process[], targets: readonly Process[], deadline: number): Promise<Process[]> {
    const { table, freezer, commands } = this.descendants;
    const hooks = this.sources?.hookedRanks() ?? [];
    const hooked = hooks.flatMap(([rank, hook]): [number, Process][] => {
      const process = hook.isConnected && tree.find(({ pid }) => pid === hook.identity.pid);
      return process ? [[rank, process]] : [];
    });
    const programs = findWorkers(tree)
      .filter((each) => targets.includes(each) && !isShellProcess(each) && !isLauncherProcess(each))
      .map((each): [number, Process] => [rankOf(each) ?? this.nodeRank, each]);
    const ranked: [number, Process][] = [];
    for (const [rank, process] of [...hooked, ...rankedPythons(tree, this.nodeRank), ...programs]) {
      const isKnown = ranked.some(
        ([known, each]) => each === process || (known === rank && isAtOrUnder(each, process)),
      );
      if (!isKnown) ranked.push([rank, process]);
    }

    this.workers = ranked.map(([rank, process]) => {
      const [, hook] = hooks.find(([, each]) => each.identity.pid === process.pid) ?? [];
      const worker = new StoppingWorker(rank, process, hook, freezer, deadline);
      this.cancels.push(table.onExit(process, () => (worker.status ??= process.endStatus())));
      const command = commands.find(({ pid }) => pid === process.pid);
      command?.status.then((status) => (worker.status = status)).catch(() => undefined);
      return worker;
    });
    const below = (target: Process): StoppingWorker[] =>
      this.workers.filter(({ process }) => isAtOrUnder(process, target));
    const held = targets.filter(
      (each) => below(each).length > 0 && !each.handles("SIGTERM") && !each.ignores("SIGTERM"),
    );
    for (const worker of held.flatMap(below)) worker.isHeld = true;
    // A handler's first file is seen only if the hook watches before the signal comes.
    await Promise.all(this.workers.map((each) => each.ask()));
    return held;
  }

  /** Calls `release` with the paused workers once no save is in progress, and watches to the end. */
  async run(isInTime: () => boolean, release: (paused: Process[]) => void): Promise<void> {
    let job: SaveState = "clear";
    while (job !== "paused" && isInTime() && this.living().length > 0) {
      await this.look();
      if (job === "clear" && this.state() === "clear") {
        await Promise.all(this.living().map((each) => each.pause()));
        this.lookAtFiles();
      }
      const own = this.state();
      job = (await this.sources?.agree(own)) ?? own;
      if (job === "paused" || job === "clear") continue;
      // One that has done its part stays paused, or it might begin the next save before this one ends.
      for (const each of this.living())
        if (each.isHeld && (job === "blocked" || each.isSaving || !each.hasFinishedSave))
          each.resume();
      await pause(this.restMs);
    }
    if (!isInTime()) this.noteDeadline();
    if (job !== "paused") void this.sources?.agree(null);
    const held = this.living().filter(({ isHeld, hasHandler }) => isHeld && !hasHandler);
    for (const each of this.workers) each.isHeld = false;
    release(held.map(({ process }) => process));

    while (this.living().length > 0) {
      await pause(this.restMs);
      // The hook may have had leave to pause the worker still.
      for (const each of held) each.resume();
      if (!this.isOver) await this.look();
    }
  }

  /** A launcher is about to run, and may collect a worker that has ended. */
  noteEnds(): void {
    for (const each of this.workers) each.status ??= each.process.endStatus();
  }

  noteException(told: ToldException): void {
    this.exceptions.set(told.pid, told);
  }

  noteDeadline(): void {
    this.lookAtFiles();
    for (const each of this.living()) each.noteDeadline();
    this.close();
  }

  close(): void {
    this.isOver = true;
    for (const cancel of this.cancels.splice(0)) cancel();
  }

  summary(printed: string): StopSummary {
    const outcomes = this.workers.map((each) =>
      each.outcome(this.exceptions.get(each.process.pid), printed),
    );
    return summarizeStop(
      outcomes,
      outcomes.flatMap(({ unfinishedWrites }) => unfinishedWrites),
    );
  }

  private living(): StoppingWorker[] {
    return this.isOver ? [] : this.workers.filter(({ process }) => process.isAlive());
  }

  private state(): SaveState {
    return prevailing(this.living().map(({ state }) => state));
  }

  private async look(): Promise<void> {
    await Promise.all(this.living().map((each) => each.ask()));
    this.lookAtFiles();
  }

  private lookAtFiles(): void {
    const startedAt = performance.now();
    const tree = this.descendants.table.read({ allowStale: true });
    const ids = new Set(this.workers.map(({ process }) => process.id));
    for (const worker of this.living()) {
      const { children = [] } = tree.find(({ id }) => id === worker.process.id) ?? {};
      const helpers = children.filter(({ id }) => !ids.has(id));
      worker.look([...helpers, ...helpers.flatMap(descendantsOf)]);
    }
    const costMs = performance.now() - startedAt;
    this.restMs = Math.max(ROUND_MS, Math.min(POLL_COST_FACTOR * costMs, MAX_ROUND_MS));
  }
}

const isAtOrUnder = (each: Process, top: Process): boolean =>
  [each, ...ancestorsOf(each)].some(({ id }) => id === top.id);
