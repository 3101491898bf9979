// What an agent that a user's script started tells the container's own agent.
import { existsSync } from "node:fs";
import * as v from "valibot";
import type { Env } from "../base/sourced.ts";
import type { WorkerEnd } from "../blame/launcher-log.ts";
import { ancestorsOf } from "../os/process-table.ts";
import type { Method } from "../rpc/requests.ts";
import { count } from "../rpc/schemas.ts";
import { askWithKey } from "../rpc/sockets.ts";
import { EXPORTED } from "../settings/load.ts";
import type { Agent } from "./agent.ts";
import { exitStatus } from "./state/messages.ts";
import type { Training, TrainingOptions } from "./training.ts";

/** Both may set out to stop the same workers, which must get one signal only. The first one does. */
const CLAIM_STOP: Method<{ pid: number }, { isTaken: boolean }> = {
  name: "claim-stop",
  params: v.object({ pid: count }),
  result: v.object({ isTaken: v.boolean() }),
  timeoutMs: 2000,
};

/** A nested agent that started the workers itself is the only one sure to see their codes. */
const WORKER_FAILED: Method<Omit<WorkerEnd, "pid">, null> = {
  name: "worker-failed",
  params: v.object({ rank: v.nullable(count), status: exitStatus }),
  result: v.null(),
  timeoutMs: 2000,
};

export const RESTORE_FILES: Method<null, null> = {
  name: "restore-files",
  params: v.null(),
  result: v.null(),
  timeoutMs: 10_000,
};

/** A cleaner of /tmp may have removed the job file during an earlier stage of the script. */
export async function restoreJobFile(env: Env): Promise<void> {
  const [file, key] = [env[EXPORTED.jobFile], env[EXPORTED.socketKey]];
  if (file && key && !existsSync(file)) await askWithKey(key, RESTORE_FILES, null);
}

/** Starts the outer agent's command, and answers the agents that are nested in it. */
export function startOuter(
  options: TrainingOptions,
  { init, commandHandlers }: Agent,
  beforeStop: () => Promise<void>,
): Training {
  const claimants = new Set<number>();
  let isTaken = false;
  const training = init.start({
    ...options,
    async claimStop() {
      isTaken = true;
      await beforeStop();
      return (worker) => ancestorsOf(worker).some(({ pid }) => claimants.has(pid));
    },
  });
  commandHandlers
    .on(CLAIM_STOP, ({ pid }) => {
      if (!isTaken) claimants.add(pid);
      return { isTaken };
    })
    .on(WORKER_FAILED, (end) => {
      training.analyzer.noteReportedEnd({ ...end, pid: null });
      return null;
    });
  return training;
}

/** Runs a nested agent's command. The outer agent has the peers, the restarts and the summary. */
export async function runNested(
  options: TrainingOptions,
  { init, socketKey }: Agent,
): Promise<number> {
  const { exitCode, failure } = await init.run({
    ...options,
    async claimStop() {
      const answer = await askWithKey(socketKey, CLAIM_STOP, { pid: process.pid });
      return () => answer?.isTaken === true;
    },
  });
  if (options.workers && failure)
    await askWithKey(socketKey, WORKER_FAILED, { rank: failure.rank, status: failure.status });
  return exitCode;
}
