// What becomes of a launcher that a script starts. Only a launch that states the job's node count is
// sure to be meant for the whole job: any other may be an evaluation or a data step, and stays as typed.
import path from "node:path";
import { withFix } from "../base/errors.ts";
import { claim, describe, isSetting, type Sourced } from "../base/sourced.ts";
import type { Command, TypedLaunch } from "../launchers/command.ts";
import { readLauncherLine } from "../launchers/index.ts";
import { isShell, withoutOptions } from "../launchers/line.ts";
import { deviceCount } from "../plan/accelerator.ts";
import type { Plan } from "../plan/plan.ts";
import { shellSplit } from "../settings/shell-split.ts";
import type { Topology } from "../topology/topology.ts";
import { masterOf, type TypedMaster } from "./master.ts";

const LOOPBACK = /^(localhost|127\.[\d.]+|::1|0\.0\.0\.0)$/i;

/** What a node tells the others of a launch that is meant for the whole job. */
export interface LaunchFacts {
  script: string;
  /** The rank that it would take as typed. Null if its rendezvous hands out the ranks. */
  rank: number | null;
  /** True if it looks for node 0 where that can't be. */
  canOnlyHang: boolean;
  /** Where it looks for node 0, as typed and as resolved. */
  master: string;
  addresses: string[];
  /** These two tell it from a launch that runs beside it. */
  port: string;
  rendezvousId: string | null;
}

/** How many nodes it expects as typed. NaN for a range. */
export function typedNodeCount({ command, fallbacks }: TypedLaunch): number {
  const count = (command.stated.nodeCount ?? fallbacks.nodeCount)?.value ?? "1";
  return fallbacks.isOneProcess ? 1 : Number(count.replace(/^(\d+):\1$/, "$1"));
}

export function factsOfLaunch(
  launch: TypedLaunch,
  topology: Topology,
  { addresses, isUnknown }: TypedMaster,
): LaunchFacts {
  const { command, fallbacks } = launch;
  const rank = Number((command.stated.nodeRank ?? fallbacks.nodeRank)?.value ?? 0);
  const typedMaster = masterOf(launch)?.value ?? "localhost";
  const hostsMaster = fallbacks.assignsRanks ? topology.nodeRank.value === 0 : rank === 0;
  const isMasterElsewhere = !hostsMaster && !LOOPBACK.test(topology.masterAddr.value);
  return {
    script: path.basename(command.line.script[0] ?? ""),
    rank: fallbacks.assignsRanks ? null : Number.isSafeInteger(rank) && rank >= 0 ? rank : 0,
    canOnlyHang:
      isUnknown ||
      fallbacks.usesAnyPort === true ||
      (isMasterElsewhere && LOOPBACK.test(typedMaster)),
    master: typedMaster,
    addresses,
    port: typedPort(command)?.value ?? String(topology.masterPort.value),
    rendezvousId: fallbacks.rendezvousId ?? null,
  };
}

const typedPort = ({ stated, preferences }: Command): Sourced<string> | undefined =>
  stated.masterPort ?? preferences.stated?.masterPort;

/** A script may number the nodes in its own order, which works as long as no rank comes twice. */
export function needCompletion(all: readonly LaunchFacts[]): boolean {
  const ranks = all.flatMap(({ rank }) => rank ?? []);
  return all.some(({ canOnlyHang }) => canOnlyHang) || new Set(ranks).size < ranks.length;
}

/** Nodes may call one master by different names, so only its addresses and its port count. */
export function haveOtherMasters(all: readonly LaunchFacts[]): boolean {
  const kept = all.filter(({ canOnlyHang }) => !canOnlyHang);
  const [first, ...others] = kept.flatMap(({ addresses }) => (addresses.length ? [addresses] : []));
  const isShared = (address: string): boolean => others.every((each) => each.includes(address));
  return new Set(kept.map(({ port }) => port)).size > 1 || first?.some(isShared) === false;
}

/**
 * The launch without its own word on the job, and the topology to complete it with. Unless it is
 * forced, it keeps a master that can work, since a node whose line is right keeps that master too.
 */
export function replacePlacement(
  launch: TypedLaunch,
  { topology, processesPerNode, accelerator }: Plan,
  isForced: boolean,
  isMasterUnknown = false,
): { command: Command; topology: Topology; replaced: string[] } {
  const { command, fallbacks } = launch;
  const { line, stated, preferences } = command;
  const address = masterOf(launch);
  const port = typedPort(command);
  const canWork = !isMasterUnknown && !LOOPBACK.test(address?.value ?? "");
  const keptAddress = canWork && !isForced ? address : undefined;
  const keptPort = isForced ? undefined : port;

  const total = stated.totalProcesses ?? preferences.stated?.totalProcesses;
  const perNode = stated.processesPerNode ?? total;
  const typedCount =
    Number(perNode?.value) / (stated.processesPerNode ? 1 : typedNodeCount(launch));
  const isOnLine = (stated.processesPerNode ?? stated.totalProcesses) !== undefined;
  const isSet = topology.processesPerNode !== undefined && isSetting(topology.processesPerNode);
  const isTooMany = typedCount > (deviceCount(accelerator) || Infinity);
  const givesWay = isForced ? isSet || isTooMany : isSet && !isOnLine;
  const keepsCount = Number.isInteger(typedCount) && typedCount > 0 && !givesWay;

  const settled: Topology = {
    ...topology,
    masterAddr: claim("line", keptAddress) ?? topology.masterAddr,
    masterIp:
      keptAddress && keptAddress.value !== topology.masterAddr.value
        ? undefined
        : topology.masterIp,
    masterPort:
      claim("line", keptPort && { ...keptPort, value: Number(keptPort.value) }) ??
      topology.masterPort,
    processesPerNode:
      perNode && keepsCount
        ? claim("line", { ...perNode, value: typedCount })
        : topology.processesPerNode,
  };
  const changes: [string, Sourced<string> | undefined, string | number][] = [
    ["node count", stated.nodeCount ?? fallbacks.nodeCount, topology.nodeCount.value],
    ["node rank", stated.nodeRank ?? fallbacks.nodeRank, topology.nodeRank.value],
    ["master address", address, settled.masterAddr.value],
    ["master port", port, settled.masterPort.value],
    [
      "processes per node",
      keepsCount ? undefined : stated.processesPerNode,
      processesPerNode.value,
    ],
  ];
  const { placement = [] } = line.launcher;
  return {
    command: {
      ...command,
      line: withoutOptions(line, ({ name }) => placement.includes(name)),
      stated: {},
    },
    topology: settled,
    replaced: changes.flatMap(([name, typed, value]) =>
      typed && typed.value !== String(value) ? `${name}: ${value} replaces ${describe(typed)}` : [],
    ),
  };
}

export function whyApart(launcher: string, nodeCount: number): string {
  return withFix(
    `the script started ${launcher}, which will train alone, although the job has ${nodeCount} nodes`,
    "add --intercept to make it one job; if it is meant to stay on this node, put TRAINAGENT_INTERCEPT=false before it",
  );
}

/** A shell line's launch can be read before it runs, unless the shell has yet to fill it in. */
export function foreseeLaunch([program = "", option = "", text = ""]: readonly string[]):
  string[] | undefined {
  const commands = isShell(program) && /^-\w*c$/.test(option) ? text.split(/&&|\|\||[;|\n]/) : [];
  return commands
    .map((each) => shellSplit(each.replace(/^\s*(exec\s+|env\s+|\w+=\S*\s+)*/, "").trim()) ?? [])
    .find((argv) => readLauncherLine(argv)?.script.length);
}
