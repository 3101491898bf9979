// `trainagent COMMAND` in a script. It asks the container's agent what to run, and runs that as its
// own children, so that they get the script's folder, streams and limits. The agent does the rest.
import { AgentError, asAgentError, EXIT, usageError } from "../base/errors.ts";
import type { Log } from "../base/log.ts";
import { aborted, deferred, unlessAborted } from "../base/waiting.ts";
import { exitCodeOf } from "../blame/cause.ts";
import { startChild } from "../os/child.ts";
import type { Libc } from "../os/libc.ts";
import type { Signals } from "../os/signals.ts";
import type { Invocation } from "../prepare/context.ts";
import { askWithKey } from "../rpc/sockets.ts";
import { EXPORTED } from "../settings/load.ts";
import { Descendants } from "../stopping/descendants.ts";
import { END_LAUNCH, LAUNCH, WORKERS_STARTED, type LaunchRequest } from "./protocol.ts";

export async function runClient(
  key: string,
  { flags, argv, env }: Invocation,
  { signals, libc, log }: { signals: Signals; libc: Libc | undefined; log: Log },
): Promise<number> {
  const request = { flags, argv, env, cwd: process.cwd() } as LaunchRequest;
  const answer = await unlessAborted(askWithKey(key, LAUNCH, request), signals.stop);
  if (signals.stop.aborted) return EXIT.stopped;
  if (answer?.type === "refused") throw new AgentError(answer.message, answer.exitCode);
  if (answer?.type !== "completed") {
    throw usageError(
      `the agent that set ${EXPORTED.socketKey} does not answer: its attempt is over, or it is in another network namespace`,
      `unset ${EXPORTED.socketKey} to start a job of its own`,
    );
  }

  const descendants = new Descendants(signals, log, libc);
  const children = (answer.workers ?? [{}]).map((own) => {
    const options = { env: { ...env, ...answer.env, ...own }, libc, ownSession: true };
    return { rank: Number(own.RANK), ...startChild(answer.argv, options) };
  });
  descendants.commands = children;
  signals.onForward = (signal) => descendants.forward(signal, undefined);
  const failure = deferred<{ pid: number; status: number }>();
  const ended = Promise.all(
    children.map(async ({ pid = 0, status: ending }) => {
      const status = await ending.catch((error: unknown) => {
        log.error(asAgentError(error).message);
        return EXIT.cannotRun;
      });
      if (status !== 0) failure.resolve({ pid, status });
    }),
  );
  const workers = children.flatMap(({ pid, rank }) => (pid && answer.workers ? { pid, rank } : []));
  if (workers.length > 0) await askWithKey(key, WORKERS_STARTED, { pid: process.pid, workers });

  const failed = await Promise.race([failure.promise, ended, aborted(signals.stop)]);
  if (Array.isArray(failed)) return EXIT.success;
  const ending = { pid: process.pid, graceMs: answer.graceMs, failed };
  const exitCode = await askWithKey(key, END_LAUNCH, ending);
  if (exitCode === undefined) for (const child of children) child.send("SIGTERM");
  await ended;
  return exitCode ?? exitCodeOf(failed?.status ?? EXIT.stopped);
}
