// Lets a save in progress finish before the workers that would die of SIGTERM get it.
//
// A save may need every rank of the job, and a rank that is in none may begin one at any moment. So
// the nodes go in rounds: while any rank saves, all run. When none does, all are paused, and they
// get their signal only once every node has paused them outside a save.
import { setImmediate } from "node:timers/promises";
import { pause, POLL_COST_FACTOR } from "../../base/waiting.ts";
import {
  descendantsOf,
  isAtOrUnder,
  type Process,
  type ProcessTable,
} from "../../os/process-table.ts";
import { holdersAmong } from "../../ranks/member.ts";
import type { RankTable } from "../../ranks/table.ts";
import type { Freezer } from "../freezer.ts";
import { summarizeStop, type StopSummary } from "../summary.ts";
import { prevailing, type Round, type SaveAgreement, type SaveState } from "./agreement.ts";
import { StoppingWorker } from "./worker.ts";
import { Writes } from "./writes.ts";

const ROUND_MS = 20;
const MAX_ROUND_MS = 200;
const STEP_MS = 1000;
const MAX_GAPS_MS = 15_000;
/** A hook's message takes a turn of the event loop to be accepted, and another to be read. */
const READING_TURNS = 3;

export class SaveWatch {
  private workers: StoppingWorker[] = [];
  private readonly startedAt = { clock: performance.now(), wall: Date.now() };
  private isOver = false;
  private restMs = ROUND_MS;

  constructor(
    private readonly descendants: { table: ProcessTable; freezer: Freezer },
    private readonly ranks: Pick<RankTable, "training" | "members" | "get">,
    /** Given for the stop of the whole job, which is the only one that asks the hooks. */
    private readonly agreement: Pick<SaveAgreement, "agree" | "leave"> | undefined,
    /** False after a failure or a hang, when no further step will come. */
    private readonly mayStep = false,
  ) {}

  /** Takes the first look, and gives those of `targets` whose signal must wait. */
  begin(tree: Process[], targets: readonly Process[], graceMs: number): Process[] {
    const { ranks, descendants } = this;
    const gapsMs = Math.min(MAX_GAPS_MS, graceMs / 2);
    const patience = { gapsMs, stepMs: this.mayStep ? Math.min(STEP_MS, gapsMs) : 0 };
    this.workers = ranks.training(tree).map((each) => {
      const writes = new Writes(each.member, ranks, Date.now());
      return new StoppingWorker(each, writes, descendants.freezer, patience);
    });
    const below = (target: Process): StoppingWorker[] =>
      this.workers.filter(({ process }) => isAtOrUnder(process, target));
    const held = targets.filter(
      (each) => below(each).length > 0 && !each.handles("SIGTERM") && !each.ignores("SIGTERM"),
    );
    for (const worker of held.flatMap(below)) worker.isHeld = true;
    this.lookNow();
    return held;
  }

  /** Calls `release` with the paused workers once no save is in progress, and watches to the end. */
  async run(isInTime: () => boolean, release: (paused: Process[]) => void): Promise<void> {
    let job: SaveState = "clear";
    while (job !== "paused" && isInTime() && this.living().length > 0) {
      await this.look();
      if (this.agreement) for (const each of this.living()) each.offerPause();
      if (job === "clear" && this.round().state === "clear") {
        await Promise.all(this.living().map((each) => each.pause()));
        await this.look();
      }
      const own = this.round();
      const agreed = (await this.agreement?.agree(own)) ?? own;
      job = agreed.state;
      for (const each of this.living()) each.jobPassedStep = agreed.passedStep;
      if (job === "paused" || job === "clear") continue;
      for (const each of this.living()) each.resumeFor(job);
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
      this.descendants.freezer.thaw(
        held.map(({ process }) => process).filter((each) => each.isStopped()),
      );
      if (!this.isOver) await this.look();
    }
  }

  noteDeadline(): void {
    this.lookNow();
    for (const each of this.living()) each.noteDeadline();
    this.close();
  }

  close(): void {
    this.isOver = true;
  }

  summary(printed: string): StopSummary {
    const outcomes = [...this.workers, ...this.endedEarly()].map((each) => each.outcome(printed));
    return summarizeStop(outcomes, {
      unfinishedWrites: outcomes.flatMap(({ unfinished }) => unfinished),
      unconfirmedWrites: outcomes.flatMap(({ unconfirmed }) => unconfirmed),
    });
  }

  /** A rank may hear of the stop from its peers, and so save and end before the first look. */
  private endedEarly(): StoppingWorker[] {
    const { ranks, descendants, startedAt } = this;
    const seen = new Set(this.workers.map(({ rank }) => rank));
    return holdersAmong(this.mayStep ? ranks.members : []).flatMap(([rank, member]) => {
      const { process, end } = member;
      if (seen.has(rank) || !process || !end || end.at < startedAt.clock) return [];
      const writes = new Writes(member, ranks, startedAt.wall);
      const patience = { gapsMs: 0, stepMs: 0 };
      return new StoppingWorker({ rank, member, process }, writes, descendants.freezer, patience);
    });
  }

  private living(): StoppingWorker[] {
    return this.isOver ? [] : this.workers.filter(({ process }) => process.isAlive());
  }

  private round(): Round {
    return prevailing(this.living());
  }

  /** It sees all that a paused worker has told. */
  private async look(): Promise<void> {
    for (const each of this.living()) each.notePause();
    for (let turn = 0; turn < READING_TURNS; turn++) await setImmediate();
    this.lookNow();
  }

  private lookNow(): void {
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
