// The evidence is worded here, once, and all nodes print the same text.
import { quantile } from "../base/lists.ts";
import { describeGroups, groupRanks, nameNodes } from "../base/rank-groups.ts";
import { safeLines } from "../base/safe.ts";
import { plural, range } from "../base/text.ts";
import { findSignature, matchSignature, type Signature } from "../blame/signatures.ts";
import { compareNodes } from "../checks/agreement.ts";
import { fail, ok, skip, warn, type Finding } from "../checks/check.ts";
import { AGREEMENT, asResult, CLUSTER_CHECKS } from "../checks/index.ts";
import type { Settings } from "../settings/declaration.ts";
import { MAX_BAD_NODES, type BadNode, type ClusterResult } from "./messages.ts";
import { bestBandwidths, blame, type Trial } from "./pairs.ts";
import type { Evidence } from "./rounds.ts";

/** Below this share of the usual bandwidth a node is slow. Gloo's also depends on idle CPUs. */
const SLOW_SHARE = { nccl: 2 / 3, hccl: 2 / 3, gloo: 1 / 4 };
const MAX_FINDINGS = 8;
const SHARED_FIX =
  "let the pods reach each other on all ports, and check the interface and RDMA settings; if it is only slow to start, raise --round-timeout";
const NODE_FIX = "keep the job off that host, and have its cables, ports and firewall looked at";

interface NodeFinding extends Finding {
  culprits?: { nodes: readonly number[]; fault: BadNode["fault"] };
}

export function judge(
  evidence: Evidence,
  names: readonly string[],
  settings: Settings,
): ClusterResult {
  const { infos, together, kinds } = evidence;
  const { backend = "gloo", processes = 0 } = infos[kinds[0]?.ranks[0] ?? 0] ?? {};
  // A pair with a node that was then lost says nothing of the other.
  const pairs = evidence.pairs.filter(
    ({ nodes, speed }) => speed ?? !nodes.some((node) => evidence.lost.has(node)),
  );
  const findings: Record<(typeof CLUSTER_CHECKS)[number] | typeof AGREEMENT, NodeFinding[]> = {
    "cluster-nodes": judgeNodes(evidence),
    [AGREEMENT]: compareNodes(infos.map((node) => node?.facts ?? {})),
    "cluster-all-reduce": judgeAllReduce(evidence, processes),
    "cluster-pairs": judgePairs(pairs),
    "cluster-speed": judgeSpeed(pairs, together, SLOW_SHARE[backend]),
    "nccl-network": judgeNetwork(evidence),
  };

  const badNodes: BadNode[] = [];
  const checks = Object.entries(findings).flatMap(([id, all]) => {
    const results = all.map(({ culprits, ...finding }) => {
      const { nodes = [], fault = "unfit" } = culprits ?? {};
      const named = nodes.map((nodeRank) => ({ nodeRank, name: names[nodeRank] ?? "", fault }));
      const result = asResult({ id }, withNames(finding, named), settings);
      if (result.status === "fail") badNodes.push(...named);
      return result;
    });
    const failuresFirst = results.sort(
      (a, b) => Number(b.status === "fail") - Number(a.status === "fail"),
    );
    return failuresFirst.slice(0, MAX_FINDINGS).map((each) => ({
      ...each,
      message: safeLines(each.message),
      fix: each.fix === null ? null : safeLines(each.fix),
    }));
  });
  const best = bestBandwidths(pairs);
  const workers = (together?.nodes.length ?? 0) * processes;
  const speed = workers > 1 ? together?.speed : undefined;
  const cluster = {
    backend,
    workers,
    latencyMicroseconds: speed ? microseconds(speed.latency) : null,
    busGBps: speed ? gigabytes(speed.busBandwidth) : null,
    pairBusGBps: range(names.length)
      .map((node) => best.get(node))
      .map((bandwidth) => (bandwidth === undefined ? null : gigabytes(bandwidth))),
    badNodes: badNodes.slice(0, MAX_BAD_NODES),
  };
  return { checks, cluster };
}

function judgeNodes({ infos, kinds, lost, alone }: Evidence): NodeFinding[] {
  const findings: NodeFinding[] = [];
  const report = (fault: BadNode["fault"], nodes: number[], what: string, fix: string): void => {
    if (nodes.length > 0) findings.push({ ...fail(what, fix), culprits: { nodes, fault } });
  };

  const silent = [...lost].sort((a, b) => a - b);
  const fix = "see whether that pod still runs, and look at its host's link";
  const cutOff = "node 0 lost all other nodes, so it is likely the one that is cut off";
  if (silent.length > 1 && silent.length === infos.length - 1) report("lost", [0], cutOff, fix);
  else report("lost", silent, `${nameNodes(silent)} stopped answering node 0`, fix);

  const unlike = kinds.slice(1).flatMap(({ ranks }) => ranks);
  report("unfit", unlike, describeGroups(kinds), "give all nodes the same number of devices");

  const unfitReasons = infos.map((node) => node?.unfitReason);
  for (const { value, ranks } of groupRanks(unfitReasons.map((each) => each?.message))) {
    const ownFix = unfitReasons[ranks[0] ?? 0]?.fix ?? "";
    report("unfit", ranks, `${nameNodes(ranks)} can't take part: ${value}`, ownFix);
  }

  const errors = new Map(alone.flatMap((trial) => [...trial.errors]));
  for (const { value, ranks } of groupRanks(infos.map((_, node) => errors.get(node)))) {
    const ownFix =
      knownFix(value) ??
      "check the node's devices, that its PyTorch is built for them, and that it still reaches the master port";
    report("broken", ranks, `${nameNodes(ranks)} failed without any other node: ${value}`, ownFix);
  }
  if (findings.length > 0) return findings;
  return [ok(`${plural(infos.length, "node")} with ${kinds[0]?.value}`)];
}

function judgeAllReduce({ together, storeError, lost }: Evidence, processes: number): Finding[] {
  if (storeError !== undefined) {
    const fix = knownFix(storeError) ?? "repair node 0 first: the other nodes meet in its store";
    return [fail(`node 0 can't host PyTorch's store: ${storeError}`, fix)];
  }
  if (!together) return [skip("no node is left to run it")];
  const { nodes, speed } = together;
  if (nodes.length * processes === 1) return [ok("one worker has no link to measure")];
  const who = `${plural(nodes.length * processes, "worker")} on ${plural(nodes.length, "node")}`;
  if (speed) {
    const figures = `latency ${microseconds(speed.latency)} us, bus bandwidth ${showRate(speed.busBandwidth)}`;
    return [ok(`the sums of ${who} are right; ${figures}`)];
  }
  if (nodes.some((node) => lost.has(node)) && together.errors.size < nodes.length)
    return [skip("a node was lost during it")];
  const remark = nodes.length === 2 ? "\nit takes a third node to tell which is at fault" : "";
  return [failure(`it failed among ${who}`, [together], SHARED_FIX, remark)];
}

function judgePairs(pairs: readonly Trial[]): NodeFinding[] {
  if (pairs.length === 0) return [];
  const failed = pairs.filter(({ speed }) => !speed);
  if (failed.length === 0) return [ok(`all ${pairs.length} pairs work`)];
  if (failed.length === pairs.length)
    return [failure("no pair works, so the fault is not one node's", failed, SHARED_FIX)];

  const best = bestBandwidths(pairs);
  const broken = blame(pairs, (node) => best.has(node));
  const isExplained = ({ nodes }: Trial): boolean => nodes.some((node) => broken.includes(node));
  const unexplained = failed
    .filter((pair) => !isExplained(pair))
    .map((pair) =>
      failure(
        `nodes ${pair.nodes.join(" and ")} fail together, and neither is to blame alone`,
        [pair],
        "have the route between their hosts looked at",
      ),
    );
  if (broken.length === 0) return unexplained;
  const what = `${nameNodes(broken)} failed with every partner, while other pairs work`;
  const finding = failure(what, failed.filter(isExplained), NODE_FIX);
  return [{ ...finding, culprits: { nodes: broken, fault: "broken" } }, ...unexplained];
}

function judgeSpeed(
  pairs: readonly Trial[],
  together: Trial | undefined,
  share: number,
): NodeFinding[] {
  const worked = pairs.filter(({ speed }) => speed);
  if (worked.length === 0) {
    const isOnePair = together?.speed && together.nodes.length === 2;
    return isOnePair ? [skip("it takes a third node to tell whether one is slow")] : [];
  }
  const best = bestBandwidths(worked);
  const usual = quantile([...best.values()], 0.5);
  const slow = blame(worked, (node) => (best.get(node) ?? 0) >= share * usual);
  if (slow.length === 0) {
    const least = showRate(Math.min(...best.values()));
    return [ok(`in pairs the median node reaches ${showRate(usual)}, and the slowest ${least}`)];
  }
  const most = showRate(Math.max(...slow.map((node) => best.get(node) ?? 0)));
  const what = `${nameNodes(slow)} ${slow.length > 1 ? "are" : "is"} slow: at most ${most} with any partner, where the median node reaches ${showRate(usual)}`;
  return [{ ...fail(what, NODE_FIX), culprits: { nodes: slow, fault: "slow" } }];
}

function judgeNetwork({ networks }: Evidence): Finding[] {
  if (networks.size === 0) return [];
  const onSockets = [...networks.keys()].filter((node) => networks.get(node) === "Socket");
  if (onSockets.length === 0)
    return [ok(`NCCL used ${[...new Set(networks.values())].join(", ")}`)];
  return [
    warn(
      `NCCL used TCP sockets on ${nameNodes(onSockets.sort((a, b) => a - b))}, which is far slower than RDMA`,
      "see the nccl checks in those pods; if TCP is intended, use --skip-check nccl-network",
    ),
  ];
}

/** A failure that quotes the one error most likely to be the root cause. */
function failure(what: string, trials: readonly Trial[], fix: string, remark = ""): Finding {
  const errors = trials.flatMap((trial) => [...trial.errors].sort(([a], [b]) => a - b));
  const cause = errors.find(([, error]) => !isSecondary(error)) ?? errors[0];
  if (!cause) return fail(what + remark, fix);
  const [node, error] = cause;
  return fail(`${what}${remark}\nnode ${node}: ${error}`, knownFix(error) ?? fix);
}

/** Adds the nodes' names, since a rank means little to someone who has to find a pod. */
function withNames(finding: Finding, nodes: readonly BadNode[]): Finding {
  const names = nodes.slice(0, 4).map(({ nodeRank, name }) => `node ${nodeRank} is ${name}`);
  return nodes.length > 0
    ? { ...finding, message: `${finding.message}\n${names.join(", ")}` }
    : finding;
}

const signatureOf = (error: string): Signature | undefined =>
  findSignature(matchSignature([error]));
/** A worker that is "still" doing something at the deadline may only be waiting for another. */
function isSecondary(error: string): boolean {
  const signature = signatureOf(error);
  return signature ? signature.isSecondary === true : error.startsWith("still ");
}
const knownFix = (error: string): string | undefined =>
  isSecondary(error) ? undefined : signatureOf(error)?.fix;

const microseconds = (seconds: number): number => Math.round(seconds * 1e6);
const gigabytes = (bytes: number): number => Number((bytes / 1e9).toPrecision(3));
const showRate = (bytesPerSecond: number): string => `${gigabytes(bytesPerSecond)} GB/s`;
