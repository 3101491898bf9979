// Rules of single platforms that depend on the command, the devices or the settings.
import { describe, expect, test } from "vitest";
import { likelyCauses } from "../../agent/checks/barrier-hints.ts";
import { plan, probe } from "../../agent/prepare/context.ts";
import { topologyOfLaunch } from "../../agent/topology/launch.ts";
import { inContainer, twoNodes } from "../support/container.ts";
import { nvidiaSmi } from "../support/tools.ts";

async function resolve(line, env) {
  const container = inContainer(line.split(" ").filter(Boolean), { env });
  const { platform, nodeRank, nodeCount } = await container.topology();
  const job = `${platform.value} ${nodeRank.value}/${nodeCount.value}`;
  return { job, notes: container.notes.join("\n") };
}

describe("mpirun", () => {
  const openMpi = (local = 1) => ({
    OMPI_COMM_WORLD_RANK: 1,
    OMPI_COMM_WORLD_SIZE: 2,
    OMPI_COMM_WORLD_LOCAL_SIZE: local,
  });
  const hydra = (local = 1) => ({ PMI_RANK: 1, PMI_SIZE: 2, MPI_LOCALNRANKS: local });
  const master = { MASTER_ADDR: "head" };

  test.for([
    ["train.py", { ...openMpi(), ...master }, "mpirun 1/2"],
    ["./run.sh", { ...hydra(), ...master }, "mpirun 1/2"],
    ["torchrun --master_addr head train.py", openMpi(), "mpirun 1/2"],
    ["--hosts 192.0.2.1,192.0.2.2 ./run.sh", openMpi(), "mpirun 1/2"],
    ["train.py", { ...openMpi(2), ...twoNodes }, "generic 1/2"],
    ["--nodes 2 --node-rank 0 train.py", { ...openMpi(2), ...master }, "generic 0/2"],
    ["train.py", { ...openMpi(), OMPI_COMM_WORLD_RANK: 0, OMPI_COMM_WORLD_SIZE: 1 }, "single 0/1"],
    ["train.py", { PMI_RANK: 1, PMI_SIZE: 2 }, "single 0/1"],
    ["--platform single train.py", openMpi(2), "single 0/1"],
  ])("%s with %j is %s", async ([line, env, expected]) => {
    const { job, notes } = await resolve(line, env);
    expect(job).toBe(expected);
    expect(notes).not.toContain("trains alone");
  });

  test.for([
    [openMpi(), "-x MASTER_ADDR=HOST"],
    [hydra(), "-genv MASTER_ADDR HOST"],
    [{ ...openMpi(2), ...master }, "--map-by ppr:1:node"],
    [{ ...hydra(2), ...master }, "-ppn 1"],
  ])("%j is refused, with the advice %s", async ([env, advice]) => {
    await expect(resolve("train.py", env)).rejects.toThrow(advice);
  });

  test.for(["python uses_mpi.py", "torchrun --standalone train.py", "--nodes 1 train.py"])(
    "%s runs alone, with a warning",
    async (line) => {
      const { job, notes } = await resolve(line, openMpi(2));
      expect(job).toContain("0/1");
      expect(notes).toContain("each rank trains alone");
    },
  );
});

test("an AscendJob without sizes is one node, unless something says otherwise", async () => {
  const env = { MINDX_TASK_ID: "id", RANK: 0, MASTER_ADDR: "192.0.2.1" };
  expect((await resolve("", env)).job).toBe("ascendjob 0/1");
  expect((await resolve("", { ...env, NNODES: 2 })).job).toBe("ascendjob 0/2");
  expect((await resolve("torchrun --nnodes 2 train.py", env)).job).toBe("ascendjob 0/2");
  await expect(resolve("", { ...env, RANK: 1 })).rejects.toThrow("TRAINAGENT_NODES");
});

test("Volcano's other tasks are named, and the advice leaves them out", async () => {
  const env = {
    KUBERNETES_SERVICE_HOST: "127.0.0.1",
    HOSTNAME: "j-worker-0",
    VC_MASTER_HOSTS: "j-master-0.j",
    VC_WORKER_HOSTS: "j-worker-0.j",
    VC_EXTRAS_HOSTS: "j-extras-0.j,j-extras-1.j",
    ...{ RANK: 1, WORLD_SIZE: 4, MASTER_ADDR: "j-master-0.j" },
  };
  const { job, notes } = await resolve("", env);
  expect(job).toBe("volcano 1/4");
  expect(notes).toContain("master x1, worker x1, extras x2");

  const pod = inContainer([], { env });
  const causes = likelyCauses("absent", await pod.topology(), (await pod.readContext()).container);
  expect(causes[0]).toContain("--hosts");
  expect(causes.join()).not.toContain("svc plugin");

  const advised = await resolve(`--hosts ${/their pods: (\S+)/.exec(notes)[1]}`, env);
  expect(advised.job).toBe("volcano 1/2");
  expect(advised.notes).not.toContain("other tasks");
});

describe.each([
  { SLURM_JOB_ID: 1, SLURM_NODEID: 0, SLURM_STEP_NODELIST: "a", SLURM_GPUS_ON_NODE: 4 },
  { MA_NUM_HOSTS: 1, MA_NUM_GPUS: 4 },
  { SKYPILOT_NODE_RANK: 0, SKYPILOT_NUM_NODES: 1, SKYPILOT_NUM_GPUS_PER_NODE: 4 },
  { SM_HOSTS: '["a"]', SM_CURRENT_HOST: "a", SM_NUM_GPUS: 4 },
  { MLP_WORKER_NUM: 1, MLP_WORKER_GPU: 4 },
])("the count of devices in %j", (platform) => {
  const node = (gpus, env, args = [], files = {}) =>
    inContainer(args, { files: { ...nvidiaSmi(gpus), ...files }, env: { ...platform, ...env } });
  const processes = async (...given) => (await node(...given).plan()).processesPerNode.value;
  const two = { CUDA_VISIBLE_DEVICES: "0,1" };

  test("gives way to a choice of fewer, also in a script's line", async () => {
    expect(await processes(4, two)).toBe(2);
    const { topology: job } = await node(4, {}).plan();
    const line = await node(4, two).readContext();
    const { topology } = topologyOfLaunch(job, line, two);
    const planned = plan(line, topology, await probe(line), "/work");
    expect(planned.processesPerNode.value).toBe(2);
  });

  test("does not hide a lost device, or overrule a setting", async () => {
    expect(await processes(3, {})).toBe(4);
    expect(await processes(3, { CUDA_VISIBLE_DEVICES: "0,1,2,3" })).toBe(4);
    expect(await processes(4, two, ["--processes-per-node", "3"])).toBe(3);
  });
});

test.for([
  ["eth1", {}, {}, "eth1"],
  ["eth1", { NCCL_SOCKET_IFNAME: "eth0" }, {}, "eth0"],
  ["eth1", {}, { "etc/nccl.conf": "NCCL_SOCKET_IFNAME=eth0" }, undefined],
  ["gone0", {}, {}, undefined],
])(
  "SageMaker's interface %s, with %j and %j, gives NCCL %s",
  async ([name, env, own, expected]) => {
    const config = { current_host: "a", hosts: ["a", "b"], network_interface_name: name };
    const files = {
      "opt/ml/input/config/resourceconfig.json": JSON.stringify(config),
      "sys/class/net/eth1/operstate": "up\n",
      ...own,
    };
    expect((await inContainer([], { env, files }).plan()).env.NCCL_SOCKET_IFNAME).toBe(expected);
  },
);
