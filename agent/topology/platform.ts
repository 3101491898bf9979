import type { Sourced } from "../base/sourced.ts";
import type { Command } from "../launchers/command.ts";
import type { Settings } from "../settings/declaration.ts";
import type { Pod } from "./pod.ts";

/** Left unparsed, so that a bad value matters only if nothing stronger replaces it. */
export type Fact = Sourced<string | number> | undefined;

export interface PlatformFacts {
  nodeRank?: Fact;
  nodeCount?: Fact;
  /** The node count where no other source states one. */
  defaultNodeCount?: Fact;
  processesPerNode?: Fact;
  /** True if `processesPerNode` is the number of devices that the node was given. */
  countsDevices?: boolean;
  masterAddr?: Fact;
  masterPort?: Fact;
  jobId?: Sourced<string>;
  /** Every node's name in rank order. */
  hosts?: (nodeCount: number) => Sourced<string[]> | undefined;
  /** What the platform says in a second place. The two must agree. */
  again?: Pick<PlatformFacts, "nodeRank" | "nodeCount">;
  /** How to give this platform a value that it lacks, besides the setting for it. */
  hints?: { nodeRank?: string; nodeCount?: string; masterAddr?: string };
  /** Reasons why the job can't run as it was started. */
  problems?: string[];
  /** Those that show only beside the settled node count, which is NaN if there is none. */
  problemsAt?: (nodeCount: number) => string[];
  /** Reasons to doubt the settled node count. */
  warningsAt?: (nodeCount: Sourced<number>) => string[];
}

export interface Platform {
  name: string;
  /** What shows that the pod is on this platform, in words for the user. Undefined if it is not. */
  sign(pod: Pod): string | undefined;
  /** True if, despite the sign, what the user typed shows that the job is not this platform's. */
  isPassedOver?(pod: Pod, settings: Settings, command: Command): boolean;
  read(pod: Pod): PlatformFacts;
}

/** The facts of a platform that lists its nodes, and may also count them. */
export function listedHosts(hosts: Sourced<string[]> | undefined, count?: Fact): PlatformFacts {
  const length = hosts && { ...hosts, value: hosts.value.length };
  return { hosts: () => hosts, nodeCount: count ?? length, again: { nodeCount: length } };
}

/** The facts of a platform that speaks to torchrun through its PET_ variables. */
export function torchrunVariables(pod: Pod): PlatformFacts {
  return {
    nodeRank: pod.variable("PET_NODE_RANK"),
    nodeCount: pod.variable("PET_NNODES"),
    // Kubeflow 1.4 misspells the name.
    processesPerNode: pod.variable("PET_NPROC_PER_NODE") ?? pod.variable("PET_N_PROC_PER_NODE"),
    masterAddr: pod.variable("PET_MASTER_ADDR"),
    masterPort: pod.variable("PET_MASTER_PORT"),
  };
}
