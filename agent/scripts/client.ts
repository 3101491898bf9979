// `trainagent COMMAND` in a script. It runs the completed line as its own children, so that they get
// the script's folder, streams and limits. The container's agent watches and stops them.
import { AgentError, asAgentError, EXIT, usageError } from "../base/errors.ts";
import { showCommand } from "../base/secrets.ts";
import { aborted, deferred } from "../base/waiting.ts";
import { exitCodeOf } from "../blame/cause.ts";
import { readLauncherLine } from "../launchers/index.ts";
import { startChild } from "../os/child.ts";
import type { Libc } from "../os/libc.ts";
import type { Signals } from "../os/signals.ts";
import type { Output } from "../output/output.ts";
import type { Invocation } from "../prepare/context.ts";
import { removeWorkFolder } from "../prepare/work-folder.ts";
import { hasTraining } from "../ranks/guess.ts";
import { askWithKey } from "../rpc/sockets.ts";
import { EXPORTED } from "../settings/load.ts";
import type { Descendants } from "../stopping/descendants.ts";
import { clearLeftovers } from "../stopping/leftovers.ts";
import { planLine, type Line } from "./line.ts";
import { END_LAUNCH, JOB_FACTS, LAUNCH, unpack, WORKERS_STARTED } from "./protocol.ts";

interface Services {
  signals: Signals;
  libc: Libc | undefined;
  output: Output;
  descendants: Descendants;
}

/** Plans the line, and has the agent compare it with the other nodes'. */
export async function prepareLine(key: string, given: Invocation, output: Output): Promise<Line> {
  const facts = await askWithKey(key, JOB_FACTS, null);
  if (!facts) {
    throw usageError(
      `the agent that set ${EXPORTED.socketKey} does not answer: its attempt is over, or it is in another network namespace`,
      `unset ${EXPORTED.socketKey} to start a job of its own`,
    );
  }
  const line = await planLine(given, unpack(facts), output);
  if (!line.folder) return line;
  const { argv, env } = line;
  const answer = await askWithKey(key, LAUNCH, { argv, env, cwd: process.cwd(), isComplete: true });
  if (answer?.type === "refused") throw new AgentError(answer.message, answer.exitCode);
  output.log.info(`starting: ${showCommand(argv)}`);
  // A launcher whose line is complete must not ask again.
  return readLauncherLine(argv) ? { ...line, env: { ...env, [EXPORTED.launchers]: "" } } : line;
}

export async function runLine(key: string, line: Line, services: Services): Promise<number> {
  const { signals, libc, descendants } = services;
  const { log } = services.output;
  const { argv, graceMs } = line;
  const children = (line.workers ?? [{}]).map((own) => {
    const options = { env: { ...line.env, ...own }, libc, ownSession: true };
    return { rank: Number(own.RANK), ...startChild(argv, options) };
  });
  descendants.commands = children;
  signals.onForward = (signal) => descendants.forward(signal, undefined);
  const failure = deferred<{ pid: number; status: number }>();
  const ended = Promise.all(
    children.map(async ({ pid = 0, status: ending }) => {
      const status = await ending.catch((error: unknown) => {
        log.error(asAgentError(error).message);
        return asAgentError(error).exitCode;
      });
      if (status !== 0) failure.resolve({ pid, status });
    }),
  );
  const workers = children.flatMap(({ pid, rank }) => (pid && line.workers ? { pid, rank } : []));
  if (workers.length > 0) await askWithKey(key, WORKERS_STARTED, { pid: process.pid, workers });

  const failed = await Promise.race([failure.promise, ended, aborted(signals.stop)]);
  if (Array.isArray(failed)) return finish(line, services);
  const ending = { pid: process.pid, graceMs, signal: signals.stopSignal, failed };
  const exitCode = await askWithKey(key, END_LAUNCH, ending);
  if (exitCode === undefined) await descendants.stop(graceMs);
  await ended;
  return exitCode ?? exitCodeOf(failed?.status ?? EXIT.stopped);
}

/** The script's next line comes only after what this one has left running. */
async function finish(line: Line, { signals, output, descendants }: Services): Promise<number> {
  const isAbandoned = await clearLeftovers({
    ...{ descendants, graceMs: line.graceMs, stop: signals.stop, log: output.log },
    isAbandoned: hasTraining,
  });
  if (line.folder) await removeWorkFolder(line.folder);
  return isAbandoned ? EXIT.failure : EXIT.success;
}
