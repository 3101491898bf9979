// What a script's launch asks of the agent, on the private socket: from a launcher's hook, or from
// a `trainagent` line.
import { deserialize, serialize } from "node:v8";
import * as v from "valibot";
import { STOP_SIGNALS } from "../os/signals.ts";
import type { Plan } from "../plan/plan.ts";
import type { Method } from "../rpc/requests.ts";
import { count, exitStatus } from "../rpc/schemas.ts";
import type { Settings } from "../settings/declaration.ts";

const words = v.array(v.string());
const env = v.record(v.string(), v.string());

/** What a `trainagent` line needs to know of the job. */
export interface JobFacts {
  settings: Settings;
  plan: Plan;
}

export const JOB_FACTS: Method<null, string> = {
  name: "job-facts",
  params: v.null(),
  result: v.string(),
  timeoutMs: 30_000,
};

/** JSON would lose the settings' patterns, and a limit that is off. */
export const pack = (facts: JobFacts): string => serialize(facts).toString("base64");
export const unpack = (text: string): JobFacts =>
  deserialize(Buffer.from(text, "base64")) as JobFacts;

/** A `trainagent` line is complete already, and is only compared with the other nodes'. */
const request = v.object({
  argv: words,
  cwd: v.string(),
  env,
  isComplete: v.optional(v.boolean()),
});
export type LaunchRequest = v.InferOutput<typeof request>;

const answer = v.variant("type", [
  v.object({ type: v.picklist(["not-a-launch", "as-typed"]) }),
  v.object({ type: v.literal("refused"), exitCode: count, message: v.string() }),
  /** `env` holds only the changes. */
  v.object({ type: v.literal("completed"), argv: words, env }),
]);
export type LaunchAnswer = v.InferOutput<typeof answer>;

/** The agent sets the limits of these waits, and its end closes the socket. */
export const LAUNCH: Method<LaunchRequest, LaunchAnswer> = {
  name: "launch",
  params: request,
  result: answer,
  timeoutMs: Infinity,
};

const started = v.object({ pid: count, workers: v.array(v.object({ pid: count, rank: count })) });

export const WORKERS_STARTED: Method<v.InferOutput<typeof started>, null> = {
  name: "workers-started",
  params: started,
  result: v.null(),
  timeoutMs: Infinity,
};

/** Without a `failed` child, the client was told to stop. */
const ending = v.object({
  pid: count,
  graceMs: v.number(),
  signal: v.picklist(STOP_SIGNALS),
  failed: v.optional(v.object({ pid: count, status: exitStatus })),
});

/** The agent stops what the client has started. The result is the code for the client to exit with. */
export const END_LAUNCH: Method<v.InferOutput<typeof ending>, number> = {
  name: "end-launch",
  params: ending,
  result: count,
  timeoutMs: Infinity,
};
