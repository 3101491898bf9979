// The questions about the job's ranks that `status`, `top` and `stacks` ask, from any pod.
import * as v from "valibot";
import type { Query } from "../peers/gather.ts";
import { count, line, list, name } from "../rpc/schemas.ts";
import {
  frames,
  identityOf,
  MAX_RANKS_PER_NODE,
  nodeSamples,
  place,
  rankSample,
  share,
  type NodeSamples,
} from "./samples.ts";
import { groupJobStacks } from "./stacks.ts";
import { findFailedWait, findStandstill, isWaiting } from "./standstill.ts";
import { describeStandstill, MAX_MESSAGE_LENGTH } from "./wording.ts";

const TIMEOUT_MS = 3000;
const MAX_STACKS = 1000;

/** These are known only if the devices were asked for, and a vendor's tool gives them. */
const device = { deviceUse: v.nullable(share), deviceMemory: v.nullable(share) };

const nodeRow = v.object({ sample: rankSample, isOver: v.boolean(), ...device });
export type NodeRow = v.InferOutput<typeof nodeRow>;

const rankRow = v.object({
  rank: count,
  nodeRank: count,
  collectives: count,
  waitShare: v.nullable(share),
  place,
  state: name,
  /** Collectives a second. */
  pace: v.nullable(v.number()),
  ...device,
});
export type RankRow = v.InferOutput<typeof rankRow>;

export const RANKS: Query<{ withDevices: boolean }, NodeRow[], RankRow[]> = {
  name: "ranks",
  params: v.object({ withDevices: v.boolean() }),
  result: list(nodeRow, MAX_RANKS_PER_NODE),
  whole: v.array(rankRow),
  merge: (parts) =>
    toTable(parts.flat()).sort((a, b) => a.rank - b.rank || a.nodeRank - b.nodeRank),
  timeoutMs: TIMEOUT_MS,
};

/** A wait in DDP or on a device shows only beside the other nodes' counters, as it does for a stall. */
function toTable(rows: readonly NodeRow[]): RankRow[] {
  const waiters = new Set(
    findStandstill(rows.map(({ sample }) => sample))?.waiters.map(identityOf),
  );
  return rows.map(({ sample, isOver, ...device }) => {
    const { rank, nodeRank, collectives, waitShare, state, isExiting } = sample;
    const waits = waiters.has(identityOf(sample)) || isWaiting(sample, false);
    const current =
      state === "running" && waits
        ? "waiting"
        : isExiting && state !== "raised"
          ? "exiting"
          : state;
    return {
      ...{ rank, nodeRank, collectives, waitShare, ...device },
      place: sample.childPlace ?? sample.place,
      state: isOver ? "ended" : current,
      pace: isOver ? null : sample.pace,
    };
  });
}

const jobStacks = v.object({
  /** Who waits for whom just now, whether or not that is a stall. */
  waiting: v.nullable(line(MAX_MESSAGE_LENGTH)),
  groups: v.array(
    v.object({
      ranks: line(Infinity),
      count,
      nodes: line(Infinity),
      isAwaited: v.boolean(),
      state: name,
      place,
      frames,
    }),
  ),
  /** How many ranks are in the groups beyond the limit. */
  omittedRanks: count,
});
export type JobStacks = v.InferOutput<typeof jobStacks>;

export const STACKS: Query<null, NodeSamples, JobStacks> = {
  name: "stacks",
  params: v.null(),
  result: nodeSamples,
  whole: jobStacks,
  merge(nodes) {
    const samples = nodes.flatMap(({ ranks }) => ranks);
    const found = findStandstill(samples);
    const standstill = found?.kind === "idle" ? undefined : found;
    const groups = groupJobStacks(nodes, standstill ?? findFailedWait(samples));
    return {
      waiting: standstill ? describeStandstill(standstill) : null,
      groups: groups.slice(0, MAX_STACKS),
      omittedRanks: groups.slice(MAX_STACKS).reduce((sum, { count }) => sum + count, 0),
    };
  },
  timeoutMs: TIMEOUT_MS + 2000,
};
