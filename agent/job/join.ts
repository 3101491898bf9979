import { EXIT, type AgentError } from "../base/errors.ts";
import { safeLines } from "../base/safe.ts";
import { formatDuration } from "../base/text.ts";
import { unlessAborted } from "../base/waiting.ts";
import type { BarrierResult } from "../peers/barrier/client.ts";
import { announceFinished } from "../peers/barrier/finished-job.ts";
import { joinBarrier, type BarrierOptions } from "../peers/barrier/join.ts";
import type { Identity } from "../peers/barrier/messages.ts";
import type { Plan } from "../plan/plan.ts";
import { barrierOptions } from "../prepare/barrier-options.ts";
import { readContext, type Configuration, type NodeContext } from "../prepare/context.ts";
import { refuseIfFewFiles } from "../prepare/open-files.ts";
import { resolveTopology } from "../topology/resolve.ts";
import type { Topology } from "../topology/topology.ts";
import { unlessStopped, type Agent } from "./agent.ts";

// How long a failed node stays to tell its peers. Its exit is what tells the platform, so not long.
// A fault of the command or its files is nearly always on every node, and each finds it by itself.
const ANNOUNCE_CHECK_MS = 15_000;
const ANNOUNCE_OTHER_FAULT_MS = 3000;

export function hasBarrier({ settings, argv }: Configuration, topology: Topology): boolean {
  const takesPart = !settings.bypass.value && argv.length > 0;
  return takesPart && topology.nodeCount.value > 1 && !topology.elastic;
}

/** Undefined if the agent is told to stop first. */
export async function waitForPeers(
  context: NodeContext,
  plan: Plan,
  own: Pick<Identity, "attempt" | "earnedRestarts" | "facts">,
  agent: Agent,
): Promise<BarrierResult | undefined> {
  if (plan.topology.nodeRank.value === 0) refuseIfFewFiles(plan.topology.nodeCount.value);
  agent.status.enter("waiting");
  const state = { ...own, processesPerNode: plan.processesPerNode.value };
  const options = await unlessStopped(optionsFor(context, plan.topology, state, agent), agent.init);
  return agent.peers.join(options);
}

/** Tells the peers that this node has failed, so that none waits for it. */
export async function announceFailure(
  configuration: Configuration,
  error: AgentError,
  agent: Agent,
): Promise<void> {
  const options = await announcementOptions(
    configuration,
    { failure: safeLines(error.message) },
    agent,
  );
  if (!options) return;
  const { barrierTimeout, holdOnFailure } = configuration.settings;
  const usualMs = error.exitCode === EXIT.checkFailed ? ANNOUNCE_CHECK_MS : ANNOUNCE_OTHER_FAULT_MS;
  const timeoutMs = Math.min(barrierTimeout.value, holdOnFailure.value ? Infinity : usualMs);
  options.log.info(`telling the other nodes, for up to ${formatDuration(timeoutMs)}`);
  // The failure itself is what this node exits with, however the telling goes.
  await joinBarrier({ ...options, timeoutMs }).catch(() => undefined);
}

export async function announceSuccess(configuration: Configuration, agent: Agent): Promise<void> {
  const options = await announcementOptions(configuration, { isFinished: true }, agent);
  if (options) void announceFinished(options);
}

/** For a node that comes to the barrier only to say something. */
function announcementOptions(
  configuration: Configuration,
  news: Partial<Identity>,
  agent: Agent,
): Promise<BarrierOptions | undefined> {
  const options = readContext(configuration).then((context) => {
    const { topology } = resolveTopology(context);
    return hasBarrier(configuration, topology)
      ? optionsFor(context, topology, news, agent)
      : undefined;
  });
  return unlessAborted(options, agent.init.signals.stop).catch(() => undefined);
}

function optionsFor(
  context: NodeContext,
  topology: Topology,
  state: Partial<Identity>,
  { init, status, peers }: Agent,
): Promise<BarrierOptions> {
  return barrierOptions(context, topology, state, {
    signal: init.signals.stop,
    log: init.output.log,
    handlers: peers.handlers,
    onWaiting: (text) => (status.waitingFor = text),
  });
}
