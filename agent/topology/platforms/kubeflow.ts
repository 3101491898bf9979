import { sourced } from "../../base/sourced.ts";
import { range } from "../../base/text.ts";
import { splitEndpoint } from "../../launchers/endpoint.ts";
import { torchrunVariables, type Platform, type PlatformFacts } from "../platform.ts";
import { secondLabel, type Pod } from "../pod.ts";

const POD_NAME = /^(.+)-(master|worker)-(\d+)$/;

export const pytorchjob: Platform = {
  name: "pytorchjob",

  sign(pod) {
    if (!pod.inKubernetes) return undefined;
    if (pod.has("PET_NNODES")) return "PET_NNODES in a pod";
    // Up to 1.6 the operator's only mark is its odd PYTHONUNBUFFERED=0.
    const isOld =
      pod.variable("PYTHONUNBUFFERED")?.value === "0" && pod.matchName(POD_NAME) && !pod.subdomain;
    return isOld ? `PYTHONUNBUFFERED=0 and the pod name ${pod.name?.value}` : undefined;
  },

  read(pod) {
    const facts = torchrunVariables(pod);
    const [ownJob, role, number] = pod.matchName(POD_NAME) ?? [];
    const workerNumber = role === "worker" ? pod.fromName(number) : undefined;

    const endpoint = pod.variable("PET_RDZV_ENDPOINT");
    if (endpoint) {
      const jobId = pod.variable("PET_RDZV_ID") ?? pod.fromName(ownJob);
      return {
        ...facts,
        ...splitEndpoint(endpoint),
        nodeRank: facts.nodeRank ?? workerNumber,
        jobId,
      };
    }

    const given = pod.variable("PET_MASTER_ADDR") ?? pod.variable("MASTER_ADDR");
    // Up to 1.3 the master alone is told "localhost". All nodes must write the same files.
    const masterAddr = given?.value === "localhost" && role === "master" ? pod.name : given;
    const masterJob = /^([^.]+)-master-0$/.exec(masterAddr?.value ?? "")?.[1];
    const job = (masterAddr && sourced(masterJob, masterAddr.source)) ?? pod.fromName(ownJob);
    const isLedByWorker = /^[^.]+-worker-0\b/.test(masterAddr?.value ?? "");
    const hasMaster =
      role === "master" || masterJob !== undefined || (pod.has("RANK") && !isLedByWorker);
    const names = (count: number): string[] =>
      range(count).map((rank) => {
        if (!hasMaster) return `${job?.value}-worker-${rank}`;
        return rank === 0 ? `${job?.value}-master-0` : `${job?.value}-worker-${rank - 1}`;
      });
    return {
      ...facts,
      nodeRank: facts.nodeRank ?? (hasMaster ? pod.variable("RANK") : workerNumber),
      // Before PET_NNODES, the operator's WORLD_SIZE counted pods. Without a master it set none.
      nodeCount: facts.nodeCount ?? (hasMaster ? pod.variable("WORLD_SIZE") : undefined),
      masterAddr,
      jobId: job,
      hosts: (count) => job && { ...job, value: names(count) },
    };
  },
};

/** Trainer's JAX runtime sets these three, and none of torchrun's. */
function jaxVariables(pod: Pod): PlatformFacts | undefined {
  const nodeCount = pod.variable("JAX_NUM_PROCESSES");
  const nodeRank = pod.variable("JAX_PROCESS_ID");
  const coordinator = pod.variable("JAX_COORDINATOR_ADDRESS");
  return (
    nodeCount && nodeRank && coordinator && { nodeCount, nodeRank, ...splitEndpoint(coordinator) }
  );
}

const runtimeFacts = (pod: Pod): PlatformFacts | undefined =>
  pod.has("PET_NNODES") ? torchrunVariables(pod) : jaxVariables(pod);

/** Kubeflow Trainer v2. */
export const trainer: Platform = {
  name: "trainer",

  sign(pod) {
    const count = pod.has("JOB_COMPLETION_INDEX") ? runtimeFacts(pod)?.nodeCount : undefined;
    return count && `${count.source} and JOB_COMPLETION_INDEX`;
  },

  read(pod) {
    const facts = runtimeFacts(pod) ?? torchrunVariables(pod);
    const master = facts.masterAddr && {
      ...facts.masterAddr,
      value: String(facts.masterAddr.value),
    };
    const [, prefix, domain] = /^([^.]+)-0(\..+)$/.exec(master?.value ?? "") ?? [];
    const names = (count: number): string[] => range(count).map((n) => `${prefix}-${n}${domain}`);
    return {
      ...facts,
      nodeRank: facts.nodeRank ?? pod.variable("JOB_COMPLETION_INDEX"),
      jobId: secondLabel(master),
      hosts: (count) => (master && prefix ? { ...master, value: names(count) } : undefined),
    };
  },
};
