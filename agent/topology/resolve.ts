import { AgentError, withFix } from "../base/errors.ts";
import { warning, type Note } from "../base/log.ts";
import { byDefault, claim, describe, sourced, type Sourced } from "../base/sourced.ts";
import type { Command } from "../launchers/command.ts";
import type { Container } from "../probe/container.ts";
import { badValue } from "../settings/bad-value.ts";
import type { Loaded } from "../settings/load.ts";
import * as types from "../settings/values.ts";
import { ClaimResolver, type RawClaim } from "./claims.ts";
import { readCounts } from "./elastic.ts";
import { describeGaps } from "./gaps.ts";
import { explainLoneRank } from "./platforms/mpirun.ts";
import { Pod } from "./pod.ts";
import {
  choosePlatform,
  claimsOf,
  claimsOfConventions,
  claimsOfHosts,
  claimsOfLine,
  claimsOfSettings,
  type Claims,
  type FieldName,
} from "./sources.ts";
import type { Topology } from "./topology.ts";
import { checkSingleNode, checkMasterReachable, checkRankInRange } from "./validate.ts";
import { explainWorldSize, fixForQuotient } from "./world-size.ts";

const DEFAULT_PORT = 29_500;

export interface TopologyInput extends Pick<Loaded, "settings" | "places" | "problems"> {
  container: Container;
  command: Command;
}

export const FIELDS = {
  nodeCount: { title: "node count", type: types.nodeCount, platformDecides: true },
  nodeRank: { title: "node rank", type: types.nodeRank, platformDecides: true },
  masterAddr: { title: "master address", type: types.host },
  masterPort: { title: "master port", type: types.port },
  processesPerNode: { title: "number of processes per node", type: types.processCount },
};

export function resolveTopology(input: TopologyInput): { topology: Topology; notes: Note[] } {
  const { container, settings, command } = input;
  const pod = new Pod(container, settings.service, input.places);
  const chosen = choosePlatform(pod, settings, command);
  const platform = { ...chosen, value: chosen.value.name };
  const facts = chosen.value.read(pod);
  const gaps = describeGaps(platform, facts.hints, pod, input);
  const resolver = new ClaimResolver();
  resolver.problems.push(...(facts.problems ?? []));

  const sources: Claims[] = [
    ...claimsOfSettings(settings, pod),
    claimsOfLine(command, pod),
    claimsOf("platform", facts),
    claimsOf("platform", facts.again ?? {}),
    ...claimsOfConventions(pod, command),
    claimsOf("template", command.preferences.stated ?? {}),
    claimsOfHosts(claim("template", command.stated.hosts), pod),
  ];
  const claimsFor = (name: FieldName, ...more: RawClaim[]): RawClaim[] => [
    ...sources.map((source) => source[name]),
    ...more,
  ];

  const countFallback = claim("default", facts.defaultNodeCount);
  const hasRank = claimsFor("nodeRank").some(Boolean);
  const counts = readCounts(claimsFor("nodeCount", countFallback), command.line, pod, hasRank);
  const { elastic } = counts;
  resolver.problems.push(...counts.problems);
  if (counts.warning) resolver.notes.push(warning(counts.warning));
  const nodeCount = resolver.resolve(
    { ...FIELDS.nodeCount, fixFor: (count) => fixForQuotient(pod, count) },
    counts.claims,
    gaps.nodeCount,
  );
  const isAlone = nodeCount?.value === 1;

  const allHosts = settings.hosts ?? facts.hosts?.(nodeCount?.value ?? 1);
  const hosts = checkedHosts(allHosts ?? command.stated.hosts, resolver);
  const firstHost = claim("convention", hosts && sourced(hosts.value[0], hosts.source));

  const rankFallback = isAlone || elastic ? byDefault(0) : undefined;
  const nodeRank = resolver.resolve(
    FIELDS.nodeRank,
    claimsFor("nodeRank", rankFallback),
    gaps.nodeRank,
  );
  // An elastic job has no node 0 to call, so its rendezvous server may stand for the master.
  const server = elastic ? claimsOf("line", command.stated.server ?? {}) : {};
  const masters = claimsFor("masterAddr", server.masterAddr);
  if (!masters.some((each) => each && each.precedence !== "template")) masters.push(firstHost);
  if (isAlone) masters.push(byDefault("127.0.0.1"));
  const masterAddr = resolver.resolve(FIELDS.masterAddr, masters, gaps.masterAddr);
  const masterPort = resolver.resolve(
    FIELDS.masterPort,
    claimsFor("masterPort", server.masterPort, byDefault(DEFAULT_PORT)),
  );
  const shares = nodeCount ? sharesOfTotals(command, nodeCount.value, resolver) : [];
  const processesPerNode = resolver.resolve(FIELDS.processesPerNode, [
    ...shares,
    ...claimsFor("processesPerNode"),
  ]);

  resolver.problems.push(...(facts.problemsAt?.(nodeCount?.value ?? NaN) ?? []));
  if (nodeRank && nodeCount && !elastic) checkRankInRange(nodeRank, nodeCount, pod, resolver);
  if (masterAddr && nodeCount && !isAlone) checkMasterReachable(masterAddr, masters, pod, resolver);
  if (isAlone && !nodeRank?.value) checkSingleNode(nodeCount, pod, resolver);
  if (resolver.problems.length > 0 || !nodeCount || !nodeRank || !masterAddr || !masterPort) {
    throw new AgentError(resolver.problems.join("\n"));
  }
  const loneRank = isAlone && !settings.platform ? explainLoneRank(pod) : undefined;
  if (loneRank !== undefined) resolver.notes.push(warning(loneRank));
  resolver.notes.push(...(facts.warningsAt?.(nodeCount) ?? []).map(warning));

  const namesAll = hosts && hosts.value.length >= nodeCount.value;
  const topology: Topology = {
    platform,
    nodeRank,
    nodeCount,
    worldSizeReading: explainWorldSize(pod, nodeCount),
    masterAddr,
    masterPort,
    processesPerNode,
    countsDevices: processesPerNode?.precedence === "platform" && facts.countsDevices === true,
    hosts: namesAll
      ? { value: hosts.value.slice(0, nodeCount.value), source: hosts.source }
      : undefined,
    jobId: settings.jobId ?? facts.jobId,
    elastic,
    nodeName: pod.name?.value ?? pod.variable("HOSTNAME")?.value ?? container.hostname ?? "unnamed",
  };
  return { topology, notes: resolver.notes };
}

function checkedHosts(
  hosts: Sourced<string[]> | undefined,
  resolver: ClaimResolver,
): Sourced<string[]> | undefined {
  if (!hosts) return undefined;
  const value = types.hostList.parseList(hosts.value);
  if (!value) resolver.problems.push(badValue(hosts, types.hostList.expected));
  return sourced(value, hosts.source);
}

/** accelerate counts the whole job's processes. A template's count fits only its own job size. */
export function sharesOfTotals(
  { stated, preferences: { stated: template } }: Command,
  nodeCount: number,
  resolver: ClaimResolver,
): RawClaim[] {
  const share = (total: Sourced<string> | undefined): Sourced<string | number> | undefined => {
    if (!total || !/^\d+$/.test(total.value)) return total;
    if (Number(total.value) % nodeCount === 0)
      return { ...total, value: Number(total.value) / nodeCount };
    const problem = `num_processes is ${describe(total)}, which counts the processes of all ${nodeCount} nodes`;
    resolver.problems.push(withFix(problem, `make it a multiple of ${nodeCount}`));
    return undefined;
  };
  const templateTotal =
    Number(template?.nodeCount?.value ?? 1) === nodeCount ? template?.totalProcesses : undefined;
  return [claim("line", share(stated.totalProcesses)), claim("template", share(templateTotal))];
}
