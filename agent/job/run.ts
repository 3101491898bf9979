import os from "node:os";
import path from "node:path";
import { isatty } from "node:tty";
import { asAgentError, EXIT, orUndefined, Stopped, usageError } from "../base/errors.ts";
import { logNotes } from "../base/log.ts";
import { safeLines } from "../base/safe.ts";
import { aborted, pollWhile } from "../base/waiting.ts";
import { summarize } from "../blame/wording.ts";
import { isPrompt } from "../launchers/command.ts";
import { isShell } from "../launchers/line.ts";
import { unbuffered } from "../plan/environment.ts";
import {
  applyEnvScript,
  findTopology,
  loadConfiguration,
  readContext,
  type Configuration,
  type Invocation,
} from "../prepare/context.ts";
import { claimWorkFolder, inTime } from "../prepare/work-folder.ts";
import { whyNotRunnable } from "../probe/runnable.ts";
import { listAgents } from "../rpc/sockets.ts";
import { prepareLine, runLine } from "../scripts/client.ts";
import type { Settings } from "../settings/declaration.ts";
import { EXPORTED } from "../settings/load.ts";
import { createAgent, unlessStopped, type Agent } from "./agent.ts";
import type { Init } from "./init.ts";
import { Job } from "./job.ts";
import { announceFailure, announceSuccess } from "./join.ts";
import { serveMetrics } from "./metrics.ts";
import { TERMINATION_LOG_BYTES, writeTerminationLog } from "./reports/write.ts";

/** The main job, from the container's start to its exit code. */
export async function run(invocation: Invocation, init: Init): Promise<number> {
  const { output, signals } = init;
  const key = invocation.env[EXPORTED.socketKey];
  if (key)
    return runLine(key, await unlessStopped(prepareLine(key, invocation, output), init), init);

  const loaded = await unlessStopped(loadConfiguration(invocation), init);
  let { configuration } = loaded;
  const agent = createAgent(init);
  output.format = configuration.settings.logFormat.value;

  let code: number;
  try {
    if (loaded.error) throw loaded.error;
    configuration = await unlessStopped(applyEnvScript(configuration, invocation), init);
    const { settings, argv, env, notes } = configuration;
    output.quiet = settings.quiet.value;
    output.format = settings.logFormat.value;
    logNotes(output.log, notes);
    init.warnOfLimits();

    if (wantsTerminal(configuration)) {
      await checkRunnable(configuration, init);
      agent.status.enter("idle");
      return await init.runPrompt({ argv, env, graceMs: settings.grace.value });
    }
    if (settings.metricsPort)
      serveMetrics(settings.metricsPort.value, () => agent.status.readMetrics(), output.log);
    code = await runCommand(configuration, agent);
  } catch (error) {
    if (error instanceof Stopped) throw error;
    const failure = asAgentError(error);
    output.log.error(failure.message);
    await agent.peers.close();
    // A bad setting may be one that says who this node is.
    const telling = loaded.error ? undefined : announceFailure(configuration, failure, agent);
    if (!configuration.settings.holdOnFailure.value) await telling;
    code = failure.exitCode;
  }
  if (code !== EXIT.success) writeLastError(configuration.settings, agent);
  const exitCode = signals.stop.aborted
    ? EXIT.stopped
    : await holdIfAsked(code, configuration, agent);
  await agent.peers.close();
  return exitCode;
}

/** With --bypass any shell line gets the terminal, since `bash -c '...; exec bash'` ends in a prompt too. */
function wantsTerminal({ argv, settings }: Configuration): boolean {
  const isBypassedShell = settings.bypass.value && !settings.logDir && isShell(argv[0] ?? "");
  return isatty(0) && (isPrompt(argv) || isBypassedShell);
}

async function runCommand(configuration: Configuration, agent: Agent): Promise<number> {
  const { settings, argv, env } = configuration;
  if (argv.length === 0) {
    if (settings.hold.value) return EXIT.success;
    throw usageError(
      "there is no command to run",
      "give one, as in `trainagent train.py`, or --hold to idle; see trainagent --help",
    );
  }
  if (!settings.bypass.value) return train(configuration, agent);

  keepLog(settings, settings.nodeRank?.value ?? os.hostname(), agent.init);
  await checkRunnable(configuration, agent.init);
  agent.status.enter("running");
  const options = { argv, env: { ...env, ...unbuffered(env) }, graceMs: settings.grace.value };
  const { exitCode, failure } = await agent.init.run(options);
  if (failure?.status === 0) agent.init.output.log.error(failure.lines.join("\n"));
  return exitCode;
}

async function train(configuration: Configuration, agent: Agent): Promise<number> {
  const { init, status } = agent;
  const context = await unlessStopped(readContext(configuration), init);
  const topology = findTopology(context, init.output.log);
  const { metricsPort, maxRestarts } = configuration.settings;
  if (metricsPort?.value === topology.masterPort.value) {
    throw usageError(
      `${metricsPort.source} is the master port, ${metricsPort.value}`,
      "choose another port for the metrics",
    );
  }
  status.nodeRank = init.output.fields.nodeRank = topology.nodeRank.value;
  status.nodeCount = topology.nodeCount.value;
  status.maxRestarts = maxRestarts.value;
  keepLog(configuration.settings, topology.nodeRank.value, init);
  const { workDir, probeTimeout } = configuration.settings;
  const claimed = claimWorkFolder({ workDir, env: context.env, topology });
  const checked = inTime(claimed, workDir?.value ?? "the temporary folder", probeTimeout.value);
  return new Job(context, topology, await unlessStopped(checked, init), agent).run();
}

function writeLastError(settings: Settings, { init, status: { lastCause } }: Agent): void {
  const { lastError } = init.output;
  const isSummary = lastCause && lastError === safeLines(summarize(lastCause));
  const text = isSummary ? summarize(lastCause, TERMINATION_LOG_BYTES - 1) : lastError;
  if (text !== undefined) writeTerminationLog(text, settings.root?.value);
}

/** A StatefulSet restarts a container that exits, even with 0, and would train again. */
async function holdIfAsked(
  code: number,
  configuration: Configuration,
  agent: Agent,
): Promise<number> {
  const { settings, argv } = configuration;
  const hold = code === EXIT.success ? settings.hold : settings.holdOnFailure;
  if (!hold.value) return code;
  const state = code === EXIT.success ? "holding" : `holding after exit code ${code}`;
  const { init, status } = agent;
  init.output.log.info(`${state} (${hold.source}): the container stays up until it is stopped`);
  status.enter(argv.length > 0 ? "holding" : "idle");
  if (status.isJobFinished) void announceSuccess(configuration, agent);
  return idle(init, settings.grace.value);
}

/** An agent that someone started with `kubectl exec` stops its own job, together with its peers. */
async function idle(init: Init, graceMs: number): Promise<number> {
  await aborted(init.signals.stop);
  const graceEnd = performance.now() + graceMs;
  const others = (): number[] => listAgents().listed.filter((pid) => pid !== process.pid);
  if (process.pid === 1) {
    for (const pid of new Set(others())) orUndefined(() => process.kill(pid, "SIGTERM"));
    await pollWhile(() => others().length > 0, graceMs);
  }
  return init.idle(Math.max(0, Math.round((graceEnd - performance.now()) / 100) * 100));
}

function keepLog({ logDir }: Settings, node: number | string, init: Init): void {
  if (logDir) init.output.keepIn(path.resolve(logDir.value, `node-${node}.log`));
}

async function checkRunnable({ argv, env, disk }: Configuration, init: Init): Promise<void> {
  const fault = await unlessStopped(whyNotRunnable({ argv, line: undefined }, env, disk), init);
  if (fault) throw fault;
}
