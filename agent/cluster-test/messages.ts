// What node 0 asks of a node during `doctor --cluster`, and what the node answers.
import * as v from "valibot";
import { facts } from "../peers/barrier/messages.ts";
import type { Method } from "../rpc/requests.ts";
import { count, line, list, name, text } from "../rpc/schemas.ts";

const MAX_ERROR_LENGTH = 700;
export const MAX_BAD_NODES = 128;
const BACKENDS = ["nccl", "hccl", "gloo"] as const;

const amount = v.pipe(v.number(), v.finite(), v.minValue(0));
const error = line(MAX_ERROR_LENGTH);

const nodeInfo = v.object({
  backend: v.picklist(BACKENDS),
  processes: count,
  facts,
  /** Why this node can't take part. */
  unfitReason: v.nullable(v.object({ message: error, fix: text(1000) })),
});
export type NodeInfo = v.InferOutput<typeof nodeInfo>;

/** The latency is in seconds, and the bandwidth in bytes a second. */
const speed = v.object({ latency: amount, busBandwidth: amount });
export type Speed = v.InferOutput<typeof speed>;

/** How a request to the node's Python went. */
export const roundResult = v.object({
  error: v.optional(error),
  speed: v.optional(speed),
  /** The port that the store listens on. */
  port: v.optional(count),
  /** What NCCL said it uses between nodes. */
  network: v.optional(line(40)),
});
export type RoundResult = v.InferOutput<typeof roundResult>;

const finding = v.object({
  id: name,
  status: v.picklist(["ok", "warn", "fail", "skip"]),
  message: text(1100),
  fix: v.nullable(text(1100)),
});

const badNode = v.object({
  nodeRank: count,
  name,
  fault: v.picklist(["unfit", "lost", "broken", "slow"]),
});
export type BadNode = v.InferOutput<typeof badNode>;

const clusterResult = v.object({
  checks: list(finding, 100),
  /** The figures, as `--json` prints them. */
  cluster: v.object({
    backend: v.picklist(BACKENDS),
    workers: count,
    latencyMicroseconds: v.nullable(amount),
    busGBps: v.nullable(amount),
    pairBusGBps: v.array(v.nullable(amount)),
    badNodes: list(badNode, MAX_BAD_NODES),
  }),
});
export type ClusterResult = v.InferOutput<typeof clusterResult>;

const round = v.object({
  /** Keeps this group's keys in the store apart from all others'. */
  group: name,
  firstRank: count,
  worldSize: count,
  port: count,
  seconds: amount,
});
export type Round = v.InferOutput<typeof round>;

/** The time after a round's own deadline for Python to end its workers and say so. */
export const CLEAN_UP_MS = 5000;
/** The time for an answer to cross a link that the test itself has filled. */
export const ANSWER_MS = CLEAN_UP_MS + 5000;

export const NODE_INFO: Method<null, NodeInfo> = {
  name: "node-info",
  params: v.null(),
  result: nodeInfo,
  timeoutMs: ANSWER_MS,
};

export const roundOf = (roundMs: number): Method<Round, RoundResult> => ({
  name: "round",
  params: round,
  result: roundResult,
  timeoutMs: roundMs + ANSWER_MS,
});

export const RESULT: Method<ClusterResult, null> = {
  name: "cluster-result",
  params: clusterResult,
  result: v.null(),
  timeoutMs: ANSWER_MS,
};

/** A follower's only question: is node 0 still there? */
export const pingOf = (timeoutMs: number): Method<null, null> => ({
  name: "ping",
  params: v.null(),
  result: v.null(),
  timeoutMs,
});
