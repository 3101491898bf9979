// What a node knows of its ranks. All verdicts on a job's progress are made from these values.
import * as v from "valibot";
import { greatest, groupBy } from "../base/lists.ts";
import { MAX_FRAME_LENGTH, MAX_FRAMES } from "../ranks/frames.ts";
import { activity, blockedOn, groups, pending } from "../ranks/protocol.ts";
import { count, line, list } from "../rpc/schemas.ts";

export const MAX_RANKS_PER_NODE = 1024;

export const place = v.nullable(line(MAX_FRAME_LENGTH));
export const share = v.pipe(v.number(), v.minValue(0), v.maxValue(1));

export const rankSample = v.object({
  rank: count,
  nodeRank: count,
  worldSize: v.nullable(count),
  /**
   * `silent`: the hook does not answer, since C code holds the GIL. `stopped`: by a signal.
   * `left`: the script has ended, or has destroyed its groups. `raised`: an exception was not caught.
   * `gone`: the process ended without a word.
   */
  state: v.picklist(["running", "silent", "stopped", "left", "raised", "gone"]),
  collectives: count,
  groups,
  /** The time since it entered a collective. */
  stillMs: count,
  /** The time since it showed any sign of life. */
  idleMs: count,
  /** The function of torch.distributed that its main thread is in. */
  call: v.nullable(line(60)),
  /** Null where no flight recorder tells. */
  isPending: v.nullable(v.boolean()),
  pending,
  /** Sends and receives make the counters of healthy ranks differ. */
  usesPointToPoint: v.boolean(),
  /** The innermost frame of the user's own code. */
  place,
  activity,
  /** Where its child is, if it seems to wait for one, such as a data loader's worker. */
  childPlace: place,
  /** The library's line beyond the place, and the file that it is blocked on. They are the child's, if it has one. */
  libraryPlace: place,
  blockedOn,
  /** Its script has returned, but its process has not ended. */
  isExiting: v.boolean(),
  /** Collectives a second. */
  pace: v.nullable(v.number()),
  waitShare: v.nullable(share),
  /** The quartiles of the wait share over the latest slices of time. Null until there are enough. */
  waitQuartiles: v.nullable(v.tuple([share, share, share])),
});
export type RankSample = v.InferOutput<typeof rankSample>;

export const identityOf = ({ nodeRank, rank }: RankSample): string => `${nodeRank} ${rank}`;

export const frames = list(line(MAX_FRAME_LENGTH), 2 * MAX_FRAMES);

export const nodeSamples = v.object({
  ranks: list(rankSample, MAX_RANKS_PER_NODE),
  /** Empty unless stacks were asked for. */
  stacks: list(v.object({ ranks: list(count, MAX_RANKS_PER_NODE), frames }), MAX_RANKS_PER_NODE),
});
export type NodeSamples = v.InferOutput<typeof nodeSamples>;

/** Launches that stay on one node each count from rank 0, and must not be compared across nodes. */
export function splitIntoWorlds(samples: readonly RankSample[]): RankSample[][] {
  const largest = greatest(samples.map(({ worldSize }) => worldSize ?? 0));
  const worlds = groupBy(samples, ({ worldSize }) => worldSize ?? largest).flatMap((alike) => {
    const areDistinct = new Set(alike.map(({ rank }) => rank)).size === alike.length;
    return areDistinct ? [alike] : groupBy(alike, ({ nodeRank }) => nodeRank);
  });
  return worlds.map((world) => world.sort((a, b) => a.rank - b.rank));
}
