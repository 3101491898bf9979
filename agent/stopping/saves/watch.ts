// Lets a save in progress finish before the workers that would die of SIGTERM get it.
//
// A save may need every rank of the job, and a rank that is in none may begin one at any moment. So
// the nodes go in rounds: while any rank saves, all run. When none does, all are paused, and they
// get their signal only once every node has paused them outside a save.
import { pause, POLL_COST_FACTOR } from "../../base/waiting.ts";
import {
  descendantsOf,
  isAtOrUnder,
  type Process,
  type ProcessTable,
} from "../../os/process-table.ts";
import type { RankTable } from "../../ranks/table.ts";
import type { Freezer } from "../freezer.ts";
import { summarizeStop, type StopSummary } from "../summary.ts";
import { prevailing, type SaveAgreement, type SaveState } from "./agreement.ts";
import { StoppingWorker } from "./worker.ts";

const ROUND_MS = 20;
const MAX_ROUND_MS = 200;

export class SaveWatch {
  private workers: StoppingWorker[] = [];
  private isOver = false;
  private restMs = ROUND_MS;

  constructor(
    private readonly descendants: { table: ProcessTable; freezer: Freezer },
    private readonly ranks: Pick<RankTable, "training">,
    /** Given for the stop of the whole job, which is the only one that asks the hooks. */
    private readonly agreement: Pick<SaveAgreement, "agree" | "leave"> | undefined,
  ) {}

  /** Takes the first look, and gives those of `targets` whose signal must wait. */
  async begin(tree: Process[], targets: readonly Process[], deadline: number): Promise<Process[]> {
    const { freezer } = this.descendants;
    this.workers = this.ranks
      .training(tree)
      .map((each) => new StoppingWorker(each, this.agreement !== undefined, freezer, deadline));
    const below = (target: Process): StoppingWorker[] =>
      this.workers.filter(({ process }) => isAtOrUnder(process, target));
    const held = targets.filter(
      (each) => below(each).length > 0 && !each.handles("SIGTERM") && !each.ignores("SIGTERM"),
    );
    for (const worker of held.flatMap(below)) worker.isHeld = true;
    // A save may end while the hooks are awaited.
    this.lookAtFiles();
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
      job = (await this.agreement?.agree(own)) ?? own;
      if (job === "paused" || job === "clear") continue;
      // One that has done its part stays paused, or it might begin the next save before this one ends.
      for (const each of this.living())
        if (each.isHeld && (job === "blocked" || each.isSaving || !each.hasFinishedSave))
          each.resume();
      await pause(this.restMs);
    }
    if (!isInTime()) this.noteDeadline();
    this.agreement?.leave();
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

  noteDeadline(): void {
    this.lookAtFiles();
    for (const each of this.living()) each.noteDeadline();
    this.close();
  }

  close(): void {
    this.isOver = true;
  }

  summary(printed: string): StopSummary {
    const outcomes = this.workers.map((each) => each.outcome(printed));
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
