import * as v from "valibot";
import type { Method } from "../rpc/requests.ts";
import { count } from "../rpc/schemas.ts";
import { findings } from "../stalls/findings.ts";

export const PHASES = [
  "starting",
  "checking",
  "waiting",
  "training",
  "stopping",
  "finishing",
  "running",
  "holding",
  "idle",
] as const;
export type Phase = (typeof PHASES)[number];

/** What `trainagent status` prints and the metrics port serves. Null is not known, or not yet. */
const status = v.object({
  pid: count,
  phase: v.picklist(PHASES),
  nodeRank: v.nullable(count),
  nodeCount: v.nullable(count),
  attempt: count,
  maxRestarts: count,
  uptimeSeconds: count,
  /** Nodes by their state, this one included. */
  peers: v.nullable(v.object({ training: count, ended: count, silent: count })),
  waitingFor: v.nullable(v.string()),
  secondsSinceOutput: v.nullable(v.number()),
  secondsSinceJobOutput: v.nullable(v.number()),
  lastCause: v.nullable(v.string()),
  /** From the ledger, so they are the whole job's. */
  step: v.nullable(count),
  totalSteps: v.nullable(count),
  secondsPerStep: v.nullable(v.number()),
  secondsLeft: v.nullable(count),
  checkpoint: v.nullable(v.object({ path: v.string(), step: count, ageSeconds: v.number() })),
  ...findings.entries,
});
export type Status = v.InferOutput<typeof status>;

export const STATUS: Method<null, Status> = {
  name: "status",
  params: v.null(),
  result: status,
  timeoutMs: 3000,
};
