// What each platform gives each pod of a job, written from its source or manual.
const POD = { KUBERNETES_SERVICE_HOST: "127.0.0.1" };
const HOST_NETWORK = { "etc/hosts": "# Kubernetes-managed hosts file (host network).\n" };

const each = (count, make) => Array.from({ length: count }, (_, index) => make(index));
const address = (index) => `192.0.2.${200 - index}`;
const masterOrWorker = (name, rank) => (rank ? `${name}-worker-${rank - 1}` : `${name}-master-0`);
const volcanoList = (name, task, count) =>
  each(count, (i) => `${name}-${task}-${i}.${name}`).join();

/** A pod behind a headless Service. On the host network, the machines count the other way. */
function named({ count, hostNetwork }, rank, name, service, env, suffix = "") {
  if (hostNetwork) {
    const own = { HOSTNAME: `gpu-${count - rank}`, POD_NAME: name + suffix };
    return { env: { ...POD, ...own, ...env }, files: HOST_NETWORK };
  }
  const fullName = service ? `${name}.${service}.ml.svc.cluster.local` : "";
  const files = { "etc/hosts": `${address(rank)}\t${fullName}\t${name}\n` };
  return { env: { ...POD, HOSTNAME: name, ...env }, files };
}

/** What the user adds where Kubernetes gives no count, and the host network hides the Service. */
const added = ({ count, hostNetwork }, service) => ({
  TRAINAGENT_NODES: count,
  ...(hostNetwork ? { TRAINAGENT_SERVICE: service } : {}),
});

/** By platform, then by flavour: the container that must become node `rank` of `job`. */
export const JOBS = {
  ascendjob: {
    "with a master": (job, rank) =>
      named(job, rank, masterOrWorker(job.name, rank), "", {
        MINDX_TASK_ID: job.name,
        RANK: rank,
        WORLD_SIZE: job.count * job.devices,
        LOCAL_WORLD_SIZE: job.devices,
        LOCAL_RANK: each(job.devices, String).join(),
        MASTER_ADDR: address(99),
        MASTER_PORT: 2222,
      }),
  },
  modelarts: {
    "on Volcano": (job, rank) =>
      named(job, rank, `${job.name}-worker-${rank}`, job.name, {
        MA_NUM_HOSTS: job.count,
        MA_NUM_GPUS: job.devices,
        VC_TASK_INDEX: rank,
        VC_WORKER_HOSTS: volcanoList(job.name, "worker", job.count),
      }),
  },
  volcengine: {
    workers: (job, rank) =>
      named(job, rank, `${job.name}-worker-${rank}`, "", {
        MLP_ROLE_INDEX: rank,
        MLP_WORKER_NUM: job.count,
        MLP_WORKER_GPU: job.devices,
        MLP_WORKER_0_HOST: address(0),
        MLP_WORKER_0_PORT: 2222,
        MLP_WORKER_ALL_HOSTS: each(job.count, address).join(),
      }),
  },
  sagemaker: {
    "as the entrypoint": ({ count }, rank) => {
      const hosts = each(count, (i) => `algo-${i + 1}`).sort();
      const text = JSON.stringify({ current_host: hosts[rank], hosts });
      return { files: { "opt/ml/input/config/resourceconfig.json": text } };
    },
    "under the toolkit": ({ count, devices }, rank) => {
      const hosts = each(count, (i) => `algo-${i + 1}`).sort();
      const SM_HOSTS = JSON.stringify(hosts);
      return { env: { SM_HOSTS, SM_CURRENT_HOST: hosts[rank], SM_NUM_GPUS: devices } };
    },
  },
  vertex: {
    "two pools and a server": ({ name, count }, rank) => {
      const pool = (number, size) => each(size, (i) => `${name}-pool${number}-${i}:2222`);
      const cluster = {
        workerpool2: pool(2, 1),
        workerpool1: pool(1, count - 1),
        workerpool0: pool(0, 1),
      };
      const task = { type: rank ? "workerpool1" : "workerpool0", index: Math.max(0, rank - 1) };
      return { env: { CLUSTER_SPEC: JSON.stringify({ cluster, task }) } };
    },
  },
  azureml: {
    "one process per instance": ({ name, count }, rank) => ({
      env: {
        AZUREML_RUN_ID: name,
        NODE_RANK: rank,
        RANK: rank,
        LOCAL_RANK: 0,
        WORLD_SIZE: count,
        MASTER_ADDR: address(0),
        MASTER_PORT: 6105,
      },
    }),
  },
  "aws-batch": {
    // Only the others are told the main node's address, so here it is also named by it.
    "with any node as the main one": ({ name, count, devices }, rank) => {
      const main = devices % count;
      const index = rank === 0 ? main : rank === main ? 0 : rank;
      const env = {
        HOSTNAME: address(index),
        AWS_BATCH_JOB_ID: `${name}#${index}`,
        AWS_BATCH_JOB_NODE_INDEX: index,
        AWS_BATCH_JOB_NUM_NODES: count,
        AWS_BATCH_JOB_MAIN_NODE_INDEX: main,
        AWS_BATCH_JOB_MAIN_NODE_PRIVATE_IPV4_ADDRESS: rank ? address(main) : "",
      };
      return { env };
    },
  },
  skypilot: {
    "on pods": (job, rank) =>
      named(job, rank, `${job.name}-${job.count - rank}`, job.name, {
        SKYPILOT_NODE_RANK: rank,
        SKYPILOT_NODE_IPS: each(job.count, address).join("\n"),
        SKYPILOT_NUM_GPUS_PER_NODE: job.devices,
      }),
  },
  slurm: {
    "a step on a part of the job": ({ name, count }, rank) => ({
      env: {
        HOSTNAME: `${name}007`,
        SLURMD_NODENAME: rank ? name + String(8 + rank).padStart(3, "0") : `${name}007`,
        SLURM_JOB_ID: 7,
        SLURM_JOB_NODELIST: `${name}[001-099]`,
        SLURM_STEP_NODELIST: `${name}[007,009-${String(7 + count).padStart(3, "0")}]`,
        SLURM_NODEID: rank,
      },
    }),
  },
  lws: {
    "group 3, before LWS_WORKER_INDEX": (job, rank) =>
      named(job, rank, `${job.name}-3${rank ? `-${rank}` : ""}`, job.name, {
        LWS_LEADER_ADDRESS: `${job.name}-3.${job.name}.ml`,
        LWS_GROUP_SIZE: job.count,
      }),
  },
  volcano: {
    "one task": (job, rank) =>
      named(job, rank, `${job.name}-train-er-${rank}`, job.name, {
        POD_NAME: "",
        VC_TASK_INDEX: rank,
        VC_TRAIN_ER_HOSTS: volcanoList(job.name, "train-er", job.count),
      }),
    "a master and workers": (job, rank) =>
      named(job, rank, masterOrWorker(job.name, rank), job.name, {
        VC_TASK_INDEX: Math.max(0, rank - 1),
        VC_WORKER_HOSTS: volcanoList(job.name, "worker", job.count - 1),
        VC_MASTER_HOSTS: volcanoList(job.name, "master", 1),
      }),
  },
  trainer: {
    "the torch runtime": (job, rank) =>
      named(job, rank, `${job.name}-node-0-${rank}`, job.name, {
        JOB_COMPLETION_INDEX: rank,
        PET_NNODES: job.count,
        PET_NODE_RANK: rank,
        PET_NPROC_PER_NODE: "auto",
        PET_MASTER_ADDR: `${job.name}-node-0-0.${job.name}`,
      }),
    "the JAX runtime": (job, rank) =>
      named(job, rank, `${job.name}-node-0-${rank}`, job.name, {
        JOB_COMPLETION_INDEX: rank,
        JAX_NUM_PROCESSES: job.count,
        JAX_PROCESS_ID: rank,
        JAX_COORDINATOR_ADDRESS: `${job.name}-node-0-0.${job.name}:29500`,
      }),
  },
  pytorchjob: {
    "1.3": (job, rank) =>
      named(job, rank, masterOrWorker(job.name, rank), "", {
        PYTHONUNBUFFERED: 0,
        RANK: rank,
        WORLD_SIZE: job.count,
        MASTER_ADDR: rank ? `${job.name}-master-0` : "localhost",
      }),
    "1.8": (job, rank) =>
      named(job, rank, masterOrWorker(job.name, rank), "", {
        PET_NNODES: job.count,
        PET_NODE_RANK: rank,
        PET_NPROC_PER_NODE: job.devices,
        PET_MASTER_ADDR: `${job.name}-master-0`,
        WORLD_SIZE: job.count * job.devices,
        RANK: rank,
      }),
    "workers only": (job, rank) =>
      named(job, rank, `${job.name}-worker-${rank}`, "", { PET_NNODES: job.count }),
    elastic: (job, rank) =>
      named(job, rank, `${job.name}-worker-${rank}`, "", {
        PET_NNODES: `${job.count}:${job.count + 2}`,
        PET_RDZV_BACKEND: "c10d",
        PET_RDZV_ENDPOINT: `${job.name}-worker-0:23456`,
      }),
  },
  jobset: {
    "one child Job": (job, rank) => {
      const env = { JOB_COMPLETION_INDEX: rank, ...added(job, job.name) };
      return named(job, rank, `${job.name}-w-0-${rank}`, job.name, env, "-x7k2p");
    },
    "child Jobs of two pods": (job, rank) => {
      const nameOf = (i) => `${job.name}-w-${Math.floor(i / 2)}-${i % 2}`;
      const TRAINAGENT_HOSTS = each(job.count, (i) => `${nameOf(i)}.${job.name}`).join();
      const env = { JOB_COMPLETION_INDEX: rank % 2, TRAINAGENT_HOSTS, ...added(job, job.name) };
      return named(job, rank, nameOf(rank), job.name, env, "-24567");
    },
  },
  "indexed-job": {
    "with a subdomain": (job, rank) => {
      const env = { JOB_COMPLETION_INDEX: rank, ...added(job, "headless") };
      return named(job, rank, `${job.name}-${rank}`, "headless", env, "-x7k2p");
    },
  },
  statefulset: {
    "with a Service of another name": (job, rank) =>
      named(job, rank, `${job.name}-${rank}`, "headless", added(job, "headless")),
  },
  mpirun: {
    "Open MPI": ({ count }, rank) => ({
      env: {
        OMPI_COMM_WORLD_RANK: rank,
        OMPI_COMM_WORLD_SIZE: count,
        OMPI_COMM_WORLD_LOCAL_SIZE: 1,
        MASTER_ADDR: address(0),
      },
    }),
    MPICH: ({ count }, rank) => ({
      env: { PMI_RANK: rank, PMI_SIZE: count, MPI_LOCALNRANKS: 1, MASTER_ADDR: address(0) },
    }),
  },
  generic: {
    "PAI-DLC": ({ count, devices }, rank) => ({
      env: { RANK: rank, WORLD_SIZE: count, NPROC_PER_NODE: devices, MASTER_ADDR: "fd00::1" },
    }),
    Compose: ({ name, count }, rank) => {
      const hosts = each(count, (i) => `${name}${count - i}`);
      return { env: { HOSTNAME: hosts[rank], TRAINAGENT_HOSTS: hosts.join() } };
    },
  },
};
