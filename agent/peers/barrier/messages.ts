// The messages of the barrier. Those of a running attempt are in job/state/messages.ts.
import * as v from "valibot";
import type { Log } from "../../base/log.ts";
import type { Symptom } from "../../checks/barrier-hints.ts";
import type { Handlers } from "../../rpc/requests.ts";
import { count, line, list, name, parse, text } from "../../rpc/schemas.ts";
import type { Key } from "../handshake.ts";

const PROTOCOL = 2;
/** Node 0 sends an update at least this often, so that a waiting node can tell when it is gone. */
export const HEARTBEAT_MS = 5000;

const MAX_FACTS = 64;
export const MAX_WARNINGS = 8;

const fact = (limit: number): v.GenericSchema<string> => line(limit);
/** What is compared across nodes. */
export const facts = v.pipe(v.record(fact(100), fact(250)), v.maxEntries(MAX_FACTS));

const identity = v.object({
  job: v.nullable(name),
  name,
  nodeRank: count,
  nodeCount: count,
  processesPerNode: count,
  /** Why this node can't train. It comes only to say so. */
  failure: v.nullable(text(1000)),
  /** The attempt that this node would start. A pod that was replaced says 0. */
  attempt: count,
  /** How many of the restarts before it no longer count, because of --restart-reset. */
  earnedRestarts: count,
  facts,
  /** With --hold, a digest of the command. */
  heldWork: v.nullable(name),
  /** This node has finished that work, and comes only to say so. */
  isFinished: v.boolean(),
});
export type Identity = v.InferOutput<typeof identity>;

/** The fields that every protocol keeps, so that one version can refuse another by name. */
const anyHello = v.object({
  type: v.literal("hello"),
  protocol: count,
  job: v.nullable(name),
  name,
});

/** A node's arrival. A mere connection does not count, since probes and sidecars connect too. */
const hello = v.object({
  ...anyHello.entries,
  ...identity.entries,
  /** Tells one agent process from another that claims the same rank. */
  instance: name,
  waitedMs: count,
  /** The cluster's DNS has hidden node 0's name from this node, or given an old address. */
  isDnsBehind: v.boolean(),
});
export type Hello = v.InferOutput<typeof hello>;

/** A time-out, where null means off: JSON has no Infinity, and writes null for it. */
const timeoutOrOff = v.pipe(
  v.nullable(v.pipe(count, v.minValue(1))),
  v.transform((each) => each ?? Infinity),
);

/** Node 0's settings hold for the whole job, so that all nodes use the same limits. */
const policy = v.object({
  maxRestarts: count,
  peerTimeoutMs: timeoutOrOff,
  hangTimeoutMs: timeoutOrOff,
  restartResetMs: timeoutOrOff,
});
export type Policy = v.InferOutput<typeof policy>;

const go = v.object({
  type: v.literal("go"),
  attempt: count,
  earnedRestarts: count,
  policy,
  leaderName: name,
  /** True if any node got a stale DNS answer for node 0. Every command then gets its address. */
  isDnsBehind: v.boolean(),

  reconnect: v.nullable(v.object({ port: v.pipe(count, v.maxValue(65_535)), secret: name })),
  warnings: list(text(1000), MAX_WARNINGS),
});
export type Go = v.InferOutput<typeof go>;

const end = v.object({
  type: v.literal("end"),
  reason: v.picklist(["disagreement", "peer-failed", "timeout", "finished"]),
  text: text(4000),
});
export type End = v.InferOutput<typeof end>;
export type BarrierDecision = Go | End;

const serverMessage = v.variant("type", [
  go,
  end,
  v.object({ type: v.picklist(["waiting", "turned-away", "yourself"]), text: text(3000) }),
]);
export type ServerMessage = v.InferOutput<typeof serverMessage>;

/** One node's view of the barrier. */
export interface BarrierContext {
  hello: Hello;
  masterAddr: string;
  masterPort: number;
  hosts: readonly string[] | undefined;
  token: Key;
  /** What this node answers on the links that the barrier leaves open. */
  handlers: Handlers;
  policy: Policy;
  /** Compares all nodes' facts, in rank order. */
  compare: (facts: Identity["facts"][]) => { failures: string[]; warnings: string[] };
  /** Likely reasons for a wait that ends in a time-out. */
  likelyCauses: (symptom: Symptom) => string[];
  timeoutMs: number;
  signal: AbortSignal;
  log: Log;
  /** Called with what this node knows of the wait, whenever that may have changed. */
  onWaiting?: (text: string) => void;
}

export const EMPTY_IDENTITY: Identity = {
  job: null,
  name: "",
  nodeRank: 0,
  nodeCount: 0,
  processesPerNode: 0,
  failure: null,
  attempt: 0,
  earnedRestarts: 0,
  facts: {},
  heldWork: null,
  isFinished: false,
};

/** Makes a hello, cut to size as the receiver will cut it, so both sides compare the same text. */
export function makeHello(own: Identity, instance: string): Hello {
  const first = { instance, waitedMs: 0, isDnsBehind: false };
  return v.parse(hello, { ...own, ...first, type: "hello", protocol: PROTOCOL });
}

export function readHello(message: unknown): Hello | undefined {
  const common = parse(anyHello, message);
  if (common && common.protocol !== PROTOCOL)
    return { ...makeHello(EMPTY_IDENTITY, ""), ...common };
  const whole = parse(hello, message);
  return whole && whole.nodeRank < whole.nodeCount ? whole : undefined;
}

export const readServerMessage = (message: unknown): ServerMessage | undefined =>
  parse(serverMessage, message);
