// `doctor --cluster` on one node: load PyTorch, meet the others, and lead or follow the rounds.
import { AgentError, EXIT, splitFixes, usageError } from "../base/errors.ts";
import { safe, safeLines } from "../base/safe.ts";
import { variable } from "../base/sourced.ts";
import { formatDuration } from "../base/text.ts";
import { aborted, deferred, pause } from "../base/waiting.ts";
import { factsOf } from "../checks/agreement.ts";
import { fail, type CheckInput, type Finding } from "../checks/check.ts";
import type { CheckResult } from "../checks/index.ts";
import type { Init } from "../job/init.ts";
import type { BarrierResult } from "../peers/barrier/client.ts";
import { EXIT_CODES } from "../peers/barrier/join.ts";
import type { End } from "../peers/barrier/messages.ts";
import { Channel } from "../peers/gather.ts";
import { Peers } from "../peers/peers.ts";
import { barrierOptions } from "../prepare/barrier-options.ts";
import type { NodeContext } from "../prepare/context.ts";
import { vendorOf } from "../probe/accelerator.ts";
import type { Topology } from "../topology/topology.ts";
import { AllReduceProcess } from "./all-reduce.ts";
import {
  ANSWER_MS,
  NODE_INFO,
  pingOf,
  RESULT,
  roundOf,
  type ClusterResult,
  type NodeInfo,
} from "./messages.ts";
import { judge } from "./result.ts";
import { Rounds } from "./rounds.ts";

const PING_EVERY_MS = 1000;
const PYTHON_FIX = "use the training image, or name the Python that has PyTorch in PYTHON_EXEC";

interface ClusterReport {
  checks: CheckResult[];
  /** Null where this node did not get node 0's result. */
  cluster: ClusterResult["cluster"] | null;
  exitCode: number;
}

export async function testCluster(
  context: NodeContext,
  input: CheckInput,
  checks: readonly CheckResult[],
  init: Init,
): Promise<ClusterReport> {
  const { topology, processesPerNode } = jobOf(input);
  const { settings, env } = context;
  const { log } = init.output;
  const roundMs = settings.roundTimeout.value;
  const backend = vendorOf(input.accelerator.inventory)?.collectives ?? "gloo";
  const python = variable(env, "PYTHON_EXEC")?.value ?? input.software.python ?? "python3";

  if (init.signals.stop.aborted) return barrierFailed(undefined);
  log.info(`loading PyTorch in ${python}`);
  const allReduce = new AllReduceProcess(python, backend, { ...env, ...input.accelerator.env });
  const { error } = await allReduce.loaded(roundMs + settings.probeTimeout.value);
  const info: NodeInfo = {
    backend,
    processes: processesPerNode.value,
    facts: factsOf(input),
    unfitReason: unfitReasonOf(checks, error),
  };
  const peers = new Peers();
  const announced = deferred<ClusterResult>();
  let host = "127.0.0.1";
  const ping = pingOf(roundMs + ANSWER_MS);
  peers.handlers
    .on(ping, () => null)
    .on(NODE_INFO, () => info)
    .on(roundOf(roundMs), (round) =>
      allReduce.runRound({ ...round, host, processes: info.processes }),
    )
    .on(RESULT, (result) => {
      // The response has to leave before this node closes its link.
      setImmediate(announced.resolve, result);
      return null;
    });

  const lead = async (names: string[]): Promise<ClusterReport> => {
    const rounds = new Rounds(new Channel(peers), names.length, roundMs, log);
    // The master port is the only one that every platform routes. A lone node takes any.
    const storePort = peers.links ? topology.masterPort.value : 0;
    const evidence = await rounds.run(() => allReduce.openStore(storePort, roundMs / 1000));
    const result = judge(evidence, names, settings);
    await rounds.announce(result);
    return reportOf(result);
  };

  const follow = async (): Promise<ClusterReport> => {
    const silence = async (): Promise<undefined> => {
      while ((await peers.ask(0, ping, null)) === null) await pause(PING_EVERY_MS);
    };
    const result = await Promise.race([announced.promise, silence()]);
    if (result) return reportOf(result);
    const text = `node 0 has been silent for ${formatDuration(ping.timeoutMs)}: it has ended, or it or this node is cut off`;
    return withoutResult(fail(text, "read node 0's log, which tells which"), EXIT.failure);
  };

  try {
    if (topology.nodeCount.value === 1) return await lead([topology.nodeName]);
    const barrier = await joinBarrier(context, topology, peers, init);
    if (barrier?.type !== "go") return barrierFailed(barrier);
    // The others must not hear of workers that a stop has killed as if they had failed.
    void aborted(init.signals.stop).then(() => peers.close());
    if (topology.nodeRank.value === 0) return await lead(barrier.names);
    // The address has just worked, while DNS may still remember the name as missing.
    host = barrier.masterIp ?? topology.masterAddr.value;
    return await follow();
  } finally {
    await peers.close();
    await init.killProbes();
  }
}

function jobOf({ job, doctor }: CheckInput): NonNullable<CheckInput["job"]> {
  if (!job) throw new AgentError(`--cluster needs the job's topology: ${doctor?.whyNoJob}`);
  if (!job.topology.elastic) return job;
  throw usageError(
    `--cluster needs a fixed number of nodes, but ${job.topology.nodeCount.source} is a range`,
    "give the job a fixed size",
  );
}

function unfitReasonOf(
  checks: readonly CheckResult[],
  loadError?: string,
): NodeInfo["unfitReason"] {
  const failed = checks.find(({ status }) => status === "fail");
  if (!failed && loadError === undefined) return null;
  const [message, fix] = failed
    ? [`check ${failed.id} failed: ${failed.message}`, failed.fix ?? ""]
    : [`PyTorch does not load: ${loadError}`, PYTHON_FIX];
  return { message: safe(message, Infinity), fix: safeLines(fix) };
}

/** An unfit node joins as any other does, so that the rest are still tested. */
async function joinBarrier(
  context: NodeContext,
  topology: Topology,
  peers: Peers,
  init: Init,
): Promise<BarrierResult | undefined> {
  const options = await barrierOptions(
    context,
    topology,
    {},
    { signal: init.signals.stop, log: init.output.log, handlers: peers.handlers },
  );
  // As a job of its own, it can't disturb a training that waits on the same port.
  const job = `doctor --cluster ${options.identity.job ?? ""}`.trim();
  return peers.join({ ...options, identity: { ...options.identity, job } });
}

function reportOf(result: ClusterResult): ClusterReport {
  const hasFailure = result.checks.some(({ status }) => status === "fail");
  return { ...result, exitCode: hasFailure ? EXIT.failure : EXIT.success };
}

function barrierFailed(end: End | undefined): ClusterReport {
  const { problems, fix } = splitFixes(end?.text ?? "told to stop");
  return withoutResult(fail(problems.join("\n"), fix), end ? EXIT_CODES[end.reason] : EXIT.stopped);
}

function withoutResult(finding: Finding, exitCode: number): ClusterReport {
  return { checks: [{ id: "cluster-nodes", ...finding }], cluster: null, exitCode };
}
