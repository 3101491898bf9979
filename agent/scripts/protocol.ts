// What a script's launch asks of the agent, on the private socket: from a launcher's hook, or from
// a `trainagent` line.
import * as v from "valibot";
import type { Method } from "../rpc/requests.ts";
import { count, exitStatus } from "../rpc/schemas.ts";
import { SETTING_KEYS } from "../settings/declaration.ts";

const words = v.array(v.string());
const env = v.record(v.string(), v.string());
/** The grace of a `trainagent` line, for a stop of its own workers alone. */
const graceMs = v.optional(v.number());
const flag = v.object({
  key: v.picklist(SETTING_KEYS),
  value: v.union([v.string(), words]),
  source: v.string(),
  precedence: v.literal("flag"),
});

/** Only a `trainagent` line has `flags`. */
const request = v.object({ argv: words, cwd: v.string(), env, flags: v.optional(v.array(flag)) });
export type LaunchRequest = v.InferOutput<typeof request>;

/** `env` holds only the changes. With `workers`, the line runs once for each. */
const completed = v.object({
  type: v.literal("completed"),
  argv: words,
  env,
  workers: v.optional(v.array(env)),
  graceMs,
});
export type Completed = v.InferOutput<typeof completed>;

const answer = v.variant("type", [
  v.object({ type: v.picklist(["not-a-launch", "as-typed"]) }),
  v.object({ type: v.literal("refused"), exitCode: count, message: v.string() }),
  completed,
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
  graceMs,
  failed: v.optional(v.object({ pid: count, status: exitStatus })),
});

/** The agent stops what the client has started. The result is the code for the client to exit with. */
export const END_LAUNCH: Method<v.InferOutput<typeof ending>, number> = {
  name: "end-launch",
  params: ending,
  result: count,
  timeoutMs: Infinity,
};
