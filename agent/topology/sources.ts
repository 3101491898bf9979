// Each source of topology, brought into one shape, so that `resolve` only has to rank them.
import { usageError } from "../base/errors.ts";
import { claim, sourced, type Claim, type Sourced, type Precedence } from "../base/sourced.ts";
import type { Command } from "../launchers/command.ts";
import { splitEndpoint, statedProcesses } from "../launchers/endpoint.ts";
import { meetsAtServer } from "../launchers/torchrun/elastic.ts";
import type { Settings } from "../settings/declaration.ts";
import { didYouMean, nearestName } from "../settings/nearest.ts";
import type { RawClaim } from "./claims.ts";
import { hasRendezvous } from "./elastic.ts";
import { torchrunVariables, type PlatformFacts, type Platform } from "./platform.ts";
import { conventions, generic, single } from "./platforms/generic.ts";
import { PLATFORMS } from "./platforms/index.ts";
import type { Pod } from "./pod.ts";
import { countsProcessesOf } from "./world-size.ts";

export type FieldName = "nodeRank" | "nodeCount" | "processesPerNode" | "masterAddr" | "masterPort";
export type Claims = Partial<Record<FieldName, RawClaim>>;

export function choosePlatform(pod: Pod, settings: Settings, command?: Command): Sourced<Platform> {
  const named = settings.platform;
  if (named) {
    const platform = PLATFORMS.find(({ name }) => name === named.value.toLowerCase());
    if (platform) return { value: platform, source: named.source };
    const names = PLATFORMS.map(({ name }) => name);
    throw usageError(
      `${named.at ?? named.source} is "${named.value}"${didYouMean(nearestName(named.value, names))}`,
      `make it one of ${names.join(", ")}`,
    );
  }
  const fits = (platform: Platform): boolean =>
    platform.sign(pod) !== undefined &&
    !(command && platform.isPassedOver?.(pod, settings, command));
  const detected = PLATFORMS.find(fits) ?? single;
  const setting = settings.nodes ?? settings.nodeRank ?? settings.hosts ?? settings.masterAddr;
  return detected === single && setting
    ? { value: generic, source: setting.source }
    : { value: detected, source: detected.sign(pod) ?? "" };
}

export function claimsOf(precedence: Precedence, facts: Pick<PlatformFacts, FieldName>): Claims {
  const processes = facts.processesPerNode;
  const count = statedProcesses(processes && { ...processes, value: String(processes.value) });
  return {
    nodeRank: claim(precedence, facts.nodeRank),
    nodeCount: claim(precedence, facts.nodeCount),
    processesPerNode: claim(precedence, count),
    masterAddr: claim(precedence, facts.masterAddr),
    masterPort: claim(precedence, facts.masterPort),
  };
}

/** A rendezvous ignores the line's rank, so that counts only where nothing else gives one. */
export function claimsOfLine({ line, stated }: Command, pod: Pod): Claims {
  const precedence = hasRendezvous(line, pod) ? "template" : "line";
  return { ...claimsOf("line", stated), nodeRank: claim(precedence, stated.nodeRank) };
}

/** A list of all nodes gives the count, this node's rank and the master. */
export function claimsOfHosts(hosts: Claim<string[]> | undefined, pod: Pod): Claims {
  if (!hosts) return {};
  return claimsOf(hosts.precedence, {
    nodeCount: sourced(hosts.value.length, hosts.source),
    nodeRank: pod.placeIn(hosts),
    masterAddr: sourced(hosts.value[0], hosts.source),
  });
}

export function claimsOfSettings(settings: Settings, pod: Pod): Claims[] {
  const { nodes, nodeRank, processesPerNode, masterAddr, masterPort } = settings;
  const listed = claimsOfHosts(settings.hosts, pod);
  return [
    {
      nodeCount: nodes,
      nodeRank: nodeRank ?? listed.nodeRank,
      masterAddr: masterAddr ?? listed.masterAddr,
      masterPort,
      processesPerNode,
    },
    // The count must agree with the list. The rank may differ, which is only logged.
    { nodeCount: listed.nodeCount, nodeRank: claim("convention", listed.nodeRank) },
  ];
}

/** Strongest first. RANK stands twice, so that it is logged when it loses to NODE_RANK. */
export function claimsOfConventions(pod: Pod, { line, stated }: Command): Claims[] {
  const isRange = [stated.nodeCount, pod.variable("PET_NNODES")].some((each) =>
    each?.value.includes(":"),
  );
  const isServer = !isRange && meetsAtServer(line, pod.container.env);
  const facts = conventions(pod);
  return [
    claimsOf(
      "convention",
      countsProcessesOf(stated, facts.nodeCount) ? { ...facts, nodeCount: undefined } : facts,
    ),
    claimsOf("convention", { nodeRank: pod.variable("RANK") }),
    claimsOf("convention", torchrunVariables(pod)),
    claimsOf("convention", isServer ? {} : splitEndpoint(pod.variable("PET_RDZV_ENDPOINT"))),
  ];
}
