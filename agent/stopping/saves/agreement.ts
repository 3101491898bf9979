// The rounds in which the nodes agree that no rank of the job is in a save. Node 0 counts the votes.
import * as v from "valibot";
import { range } from "../../base/text.ts";
import { pollWhile } from "../../base/waiting.ts";
import type { Peers } from "../../peers/peers.ts";
import type { Method } from "../../rpc/requests.ts";
import { count } from "../../rpc/schemas.ts";
import { prevailing } from "./watch.ts";
import { SAVE_STATES, type SaveState } from "./worker.ts";

/** A node that has not voted by then is left out, until it does. */
const ROUND_MS = 3000;

const state = v.picklist(SAVE_STATES);

/** A node that has no worker left votes null, once. */
const VOTE: Method<{ nodeRank: number; state: SaveState | null }, SaveState> = {
  name: "save-vote",
  params: v.object({ nodeRank: count, state: v.nullable(state) }),
  result: state,
  timeoutMs: ROUND_MS + 1000,
};

export class SaveAgreement {
  /** True for a node that has ended or can't be reached. */
  isAway: (nodeRank: number) => boolean = () => false;
  private readonly votes = new Map<number, SaveState>();
  private readonly absent = new Set<number>();
  private round: Promise<SaveState> | undefined;
  private isAgreed = false;

  constructor(
    private readonly peers: Peers,
    private readonly nodeRank: number,
    private readonly nodeCount: number,
  ) {
    if (peers.isLeader) peers.handlers.on(VOTE, (vote) => this.count(vote.nodeRank, vote.state));
  }

  /** Undefined where node 0 does not answer, so that this node must judge alone. */
  async agree(own: SaveState | null): Promise<SaveState | undefined> {
    const { peers, nodeRank } = this;
    if (!peers.links || (!peers.isLeader && this.isAway(0))) return undefined;
    return peers.ask(0, VOTE, { nodeRank, state: own });
  }

  private count(nodeRank: number, vote: SaveState | null): SaveState | Promise<SaveState> {
    if (vote === null) this.absent.add(nodeRank);
    if (vote === null || this.isAgreed) return "paused";
    this.absent.delete(nodeRank);
    this.votes.set(nodeRank, vote);
    return (this.round ??= this.finishRound());
  }

  private async finishRound(): Promise<SaveState> {
    const { votes, absent } = this;
    const missing = (): number[] =>
      range(this.nodeCount).filter(
        (each) => !votes.has(each) && !absent.has(each) && !this.isAway(each),
      );
    await pollWhile(() => missing().length > 0, ROUND_MS);
    for (const each of missing()) absent.add(each);
    const job = prevailing([...votes.values()]);
    votes.clear();
    this.round = undefined;
    this.isAgreed = job === "paused";
    return job;
  }
}
