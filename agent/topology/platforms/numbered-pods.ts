// Kubernetes' own workloads, whose pods are named `<prefix>-<n>` behind a headless Service.
import { describe } from "../../base/sourced.ts";
import { range } from "../../base/text.ts";
import type { Platform, PlatformFacts } from "../platform.ts";
import { firstLabel, type Pod } from "../pod.ts";

const NUMBERED = /^(.+)-(\d+)$/;

export const jobset: Platform = {
  name: "jobset",

  sign(pod) {
    const job = jobName(pod) ?? "";
    const service = pod.serviceOf(job)?.value;
    const group = NUMBERED.exec(job)?.[1];
    const isNamedSo = service !== undefined && group?.startsWith(`${firstLabel(service)}-`);
    return isNamedSo ? `JOB_COMPLETION_INDEX and the pod name ${pod.name?.value}` : undefined;
  },

  read(pod) {
    const job = jobName(pod);
    const [, group, child = "0"] = NUMBERED.exec(job ?? "") ?? [];
    const jobId = pod.fromName(group);
    if (child === "0") {
      return { ...numberedPods(pod, job), jobId, nodeRank: pod.variable("JOB_COMPLETION_INDEX") };
    }
    // The index restarts in each child Job, and no pod is told how large the others are.
    const hint = "set TRAINAGENT_HOSTS to the pods of all child Jobs";
    return { jobId, hints: { nodeRank: hint, nodeCount: hint, masterAddr: hint } };
  },
};

export const indexedJob: Platform = {
  name: "indexed-job",
  sign: (pod) => pod.firstOf("JOB_COMPLETION_INDEX"),
  read: (pod) => ({
    ...numberedPods(pod, jobName(pod)),
    nodeRank: pod.variable("JOB_COMPLETION_INDEX"),
  }),
};

export const statefulset: Platform = {
  name: "statefulset",

  sign(pod) {
    if (!pod.inKubernetes) return undefined;
    if (pod.serviceSetting) return `${pod.serviceSetting.source} in a pod`;
    // A number at the end is not enough: a Deployment's random suffix can be all digits.
    const [set] = pod.matchName(NUMBERED) ?? [];
    if (set === undefined) return undefined;
    const name = `the pod name ${pod.name?.value}`;
    if (pod.onHostNetwork) return `${name} on the host network`;
    const service = pod.subdomain ?? (pod.has("RANK") ? undefined : pod.masterServiceOf(set));
    return service && `${name} and the Service ${describe(service)}`;
  },

  read(pod) {
    const [set, ordinal] = pod.matchName(NUMBERED) ?? [];
    return { ...numberedPods(pod, set), nodeRank: pod.fromName(ordinal) };
  },
};

/** The pod's name less its index. */
function jobName(pod: Pod): string | undefined {
  const [job, index] = pod.matchName(NUMBERED) ?? [];
  return index === pod.variable("JOB_COMPLETION_INDEX")?.value ? job : undefined;
}

function numberedPods(pod: Pod, prefix: string | undefined): PlatformFacts {
  const service = prefix === undefined ? undefined : pod.serviceOf(prefix);
  const names = (count: number): string[] =>
    range(count).map((n) => `${prefix}-${n}.${service?.value}`);
  const hint = "TRAINAGENT_SERVICE to the name of the pods' headless Service";
  return {
    jobId: pod.fromName(prefix),
    hosts: (count) =>
      service && { value: names(count), source: `${pod.name?.source} and ${service.source}` },
    hints: { masterAddr: `set ${pod.name ? hint : `POD_NAME, and ${hint}`}` },
  };
}
