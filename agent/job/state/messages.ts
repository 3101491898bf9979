// The two messages on the link after the barrier. Each is its sender's whole state, so one that is
// lost with a broken link needs no replay, and one that comes twice does no harm.
import * as v from "valibot";
import { MAX_GROUPS, MAX_RANGES_LENGTH } from "../../blame/awaited.ts";
import type { Cause } from "../../blame/cause.ts";
import { MAX_LINE_LENGTH, MAX_LINES } from "../../blame/quote.ts";
import { refusal } from "../../checkpoints/ledger-messages.ts";
import { MAX_FRAME_LENGTH, MAX_FRAMES } from "../../ranks/frames.ts";
import { count, exitStatus, line, list, name, parse } from "../../rpc/schemas.ts";
import { nodeSamples } from "../../stalls/samples.ts";
import { MAX_MESSAGE_LENGTH } from "../../stalls/wording.ts";
import {
  MAX_DETAIL_LENGTH,
  MAX_PATH_LENGTH,
  MAX_PATHS,
  MAX_RUNS,
  MAX_STOP_GROUPS,
  OUTCOMES,
  type StopSummary,
} from "../../stopping/summary.ts";

const MAX_RANKS = 2 ** 20;

const frames = list(line(MAX_FRAME_LENGTH), MAX_FRAMES);
const message = line(MAX_MESSAGE_LENGTH);
const node = { nodeRank: count, nodeName: name };

const cause: v.GenericSchema<unknown, Cause> = v.variant("kind", [
  v.object({
    kind: v.literal("failed"),
    ...node,
    rank: v.nullable(count),
    status: v.nullable(exitStatus),
    lines: list(line(MAX_LINE_LENGTH), MAX_LINES),
    signature: v.nullable(name),
    isGuess: v.optional(v.boolean()),
    isOnAllRanks: v.optional(v.boolean()),
    awaited: v.optional(v.object({ message, failedNodeRank: count })),
  }),
  v.object({ kind: v.literal("stopped"), ...node }),
  v.object({ kind: v.literal("lost"), ...node, link: v.picklist(["closed", "silent"]) }),
  v.object({ kind: v.literal("refused"), ...node, ...refusal.entries }),
  v.object({
    kind: v.literal("hung"),
    idleMs: count,
    stacks: list(v.object({ ranks: line(MAX_RANGES_LENGTH), count, frames }), MAX_GROUPS),
    stall: v.optional(
      v.object({ message, awaited: v.optional(v.object({ ...node, rank: count })) }),
    ),
  }),
]);

const stop: v.GenericSchema<unknown, StopSummary> = v.pipe(
  v.object({
    groups: list(
      v.object({
        outcome: v.picklist(OUTCOMES),
        detail: v.nullable(line(MAX_DETAIL_LENGTH)),
        runs: list(v.tuple([count, count]), MAX_RUNS),
      }),
      MAX_STOP_GROUPS,
    ),
    unfinishedWrites: list(line(MAX_PATH_LENGTH), MAX_PATHS),
    unconfirmedWrites: list(line(MAX_PATH_LENGTH), MAX_PATHS),
  }),
  // The report lists every rank of every run.
  v.check(({ groups }) =>
    groups.every(({ runs }) => runs.every(([first, last]) => first <= last && last < MAX_RANKS)),
  ),
);
/** A summary that is out of bounds must not cost the message that carries it. */
const optionalStop = v.fallback(v.optional(stop), undefined);

/** Each list is in the order of time. No node ever goes back. */
export const STAGES = ["training", "stopping", "ended", "leaving"] as const;
export const ORDERS = ["train", "stop", "leave"] as const;

/** From each node to node 0. */
const nodeReport = v.object({
  type: v.literal("report"),
  stage: v.picklist(STAGES),
  /** What went wrong on this node by itself, before it was ordered to stop. */
  cause: v.nullable(cause),
  /** A failure here that the command outlived. */
  survived: v.optional(cause),
  /** The error with which every worker here ended. */
  commonError: v.optional(v.object({ fingerprint: name, workers: count })),
  canReconnect: v.boolean(),
  /** How its ranks stood when its training ended, or was told to. */
  samples: v.optional(nodeSamples),
  /** What came of the grace on this node. */
  stop: optionalStop,
});
export type NodeReport = v.InferOutput<typeof nodeReport>;

/** From node 0 to each node. All that it can ask is to stop the node's own command, and restart it. */
const jobState = v.object({
  type: v.literal("job-state"),
  order: v.picklist(ORDERS),
  /** The likeliest root cause so far. With `leave` it is final, and null means success. */
  cause: v.nullable(cause),
  restart: v.boolean(),
  /** Node 0's own training has ended well, so the others can do without it. */
  isLeaderDone: v.boolean(),
  nodes: v.object({ training: count, ended: count, silent: count }),
  /** With `leave`, what came of the grace on all nodes. */
  stop: optionalStop,
});
export type JobState = v.InferOutput<typeof jobState>;

export const readNodeReport = (message: unknown): NodeReport | undefined =>
  parse(nodeReport, message);
export const readJobState = (message: unknown): JobState | undefined => parse(jobState, message);
