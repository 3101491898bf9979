// The rounds in which the nodes agree that no rank of the job is in a save.
import * as v from "valibot";
import { greatest } from "../../base/lists.ts";
import { deferred, pause } from "../../base/waiting.ts";
import type { Channel, JobAnswer, Query } from "../../peers/gather.ts";
import { count } from "../../rpc/schemas.ts";

/**
 * In the order in which they prevail in a job. `clear` is in no save, but could still begin one.
 * `blocked` is in a save that writes nothing, so it may be waiting for another rank.
 */
const SAVE_STATES = ["paused", "clear", "writing", "blocked"] as const;
export type SaveState = (typeof SAVE_STATES)[number];

/** What a worker, a node or the whole job says in one round. */
const round = v.object({
  state: v.picklist(SAVE_STATES),
  /** The highest step from which a rank has gone on, or 0. */
  passedStep: count,
});
export type Round = v.InferOutput<typeof round>;

export const prevailing = (rounds: readonly Round[]): Round => ({
  state: SAVE_STATES.findLast((each) => rounds.some(({ state }) => state === each)) ?? "paused",
  passedStep: greatest(rounds.map(({ passedStep }) => passedStep)),
});

const NO_WORKERS = prevailing([]);

/** A node answers only while it waits for the job's answer itself, so all are in the same round. */
const SAVE_STATE: Query<null, Round, Round> = {
  name: "save-state",
  params: v.null(),
  result: round,
  whole: round,
  merge: prevailing,
  timeoutMs: 3000,
  needsLink: true,
};

export class SaveAgreement {
  private own = deferred<Round>();
  private hasLeft = false;
  private readonly askAll: (params: null) => Promise<JobAnswer<Round>>;

  constructor(channel: Pick<Channel, "answer">) {
    this.askAll = channel.answer(SAVE_STATE, () => (this.hasLeft ? NO_WORKERS : this.own.promise));
  }

  /** Gives the job's state. This node's own counts even if it came too late for the round. */
  async agree(own: Round): Promise<Round> {
    // Node 0 must send the last round's result before it begins the next.
    await pause(0);
    const job = this.askAll(null);
    this.own.resolve(own);
    const { result } = await job;
    this.own = deferred();
    return prevailing([own, result]);
  }

  /** This node has no worker left to hold. */
  leave(): void {
    this.hasLeft = true;
    this.own.resolve(NO_WORKERS);
  }
}
