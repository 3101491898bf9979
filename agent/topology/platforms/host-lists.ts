// Platforms that state everything in variables of their own, with a list of the hosts among them.
import { listedHosts, type Platform } from "../platform.ts";

export const modelarts: Platform = {
  name: "modelarts",
  sign: (pod) => pod.firstOf("MA_NUM_HOSTS"),
  read: (pod) => ({
    ...listedHosts(pod.list("VC_WORKER_HOSTS"), pod.variable("MA_NUM_HOSTS")),
    nodeRank: pod.variable("VC_TASK_INDEX"),
    processesPerNode: pod.variable("MA_NUM_GPUS"),
    countsDevices: true,
    jobId: pod.variable("MA_VJ_NAME"),
  }),
};

export const volcengine: Platform = {
  name: "volcengine",
  sign: (pod) => pod.firstOf("MLP_WORKER_NUM"),
  read: (pod) => ({
    ...listedHosts(pod.list("MLP_WORKER_ALL_HOSTS"), pod.variable("MLP_WORKER_NUM")),
    nodeRank: pod.variable("MLP_ROLE_INDEX"),
    processesPerNode: pod.variable("MLP_WORKER_GPU"),
    countsDevices: true,
    masterAddr: pod.variable("MLP_WORKER_0_HOST"),
    masterPort: pod.variable("MLP_WORKER_0_PORT"),
    jobId: pod.variable("MLP_TASK_ID"),
  }),
};

export const skypilot: Platform = {
  name: "skypilot",
  sign: (pod) => pod.firstOf("SKYPILOT_NODE_RANK"),
  read: (pod) => ({
    ...listedHosts(pod.list("SKYPILOT_NODE_IPS"), pod.variable("SKYPILOT_NUM_NODES")),
    nodeRank: pod.variable("SKYPILOT_NODE_RANK"),
    processesPerNode: pod.variable("SKYPILOT_NUM_GPUS_PER_NODE"),
    countsDevices: true,
    jobId: pod.variable("SKYPILOT_TASK_ID"),
  }),
};
