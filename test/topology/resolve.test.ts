import { describe, expect, test } from "vitest";
import { inContainer, twoNodes } from "../support/container.ts";
import cases from "./cases.json";

const POD = { KUBERNETES_SERVICE_HOST: "127.0.0.1" };
const HOST_NETWORK = { "etc/hosts": "# Kubernetes-managed hosts file (host network).\n" };

const values = (topology) =>
  Object.fromEntries(Object.entries(topology).map(([key, field]) => [key, field?.value ?? field]));
const resolve = async (args, container) => values(await inContainer(args, container).topology());
const template = (text) => ({ "t.yaml": `distributed_type: MULTI_GPU\n${text}` });
const withTemplate = ["--accelerate-config", "ROOT/t.yaml", "train.py"];

// The cases are model-labelled, from the platforms' sources and manuals.
describe("platform cases", () => {
  test.for(cases.filter((each) => each.expect))("$name", async (each) => {
    expect(await resolve([], each)).toMatchObject({ ...each.expect, platform: each.platform });
  });

  test.for(cases.filter((each) => each.expectError))("$name is refused", async (each) => {
    for (const word of each.expectError.mentions)
      await expect(resolve([], each)).rejects.toThrow(word);
  });
});

test.for([
  ["PET_NODE_RANK", "0"],
  ["PET_MASTER_ADDR", "head"],
  ["PET_RDZV_ENDPOINT", "head:29400"],
])("a node that has only %s does not train alone", async ([name, value]) => {
  await expect(resolve([], { env: { [name]: value } })).rejects.toThrow("must not train alone");
});

describe("sources", () => {
  test("each value names its own, and a loser is logged", async () => {
    const container = inContainer(["--master-port", "7000"], {
      env: { ...twoNodes, MASTER_PORT: 6000 },
    });
    expect(await container.topology()).toMatchObject({
      nodeRank: { source: "RANK" },
      nodeCount: { source: "WORLD_SIZE" },
      masterPort: { value: 7000, source: "--master-port" },
    });
    expect(container.notes).toContain(
      "master port: 7000 (--master-port) wins over 6000 (MASTER_PORT)",
    );
  });

  test("a node that is not among the hosts is told so", async () => {
    await expect(resolve(["--hosts", "a,b"], { env: { HOSTNAME: "c" } })).rejects.toThrow(
      "its name, c, is not in --hosts",
    );
  });

  test("leftover variables can't make a node train alone", async () => {
    const env = { ...twoNodes, NNODES: 1, NODE_RANK: 0 };
    await expect(resolve([], { env })).rejects.toThrow(
      "the node count is 1 (NNODES), but RANK is 1",
    );
    const first = inContainer([], { env: { ...env, RANK: 0 } });
    await first.topology();
    expect(first.notes.join()).toContain("but WORLD_SIZE is 2");
  });

  test("torchrun's own variables count outside Kubernetes too", async () => {
    const env = { PET_NNODES: 2, PET_NODE_RANK: 1, PET_MASTER_ADDR: "head" };
    expect(await resolve([], { env })).toMatchObject({
      nodeRank: 1,
      nodeCount: 2,
      masterAddr: "head",
    });
  });

  test("a service link is no port", async () => {
    expect(
      (await resolve([], { env: { ...twoNodes, MASTER_PORT: "tcp://192.0.2.5:80" } })).masterPort,
    ).toBe(29500);
  });

  test("a bad variable is harmless once a setting replaces it", async () => {
    expect(
      (await resolve(["--node-rank", "1"], { env: { ...twoNodes, RANK: "$(INDEX)" } })).nodeRank,
    ).toBe(1);
  });

  test("all problems are told at once, each with its variable and value", async () => {
    const env = {
      RANK: "$(INDEX)",
      WORLD_SIZE: 16,
      LOCAL_WORLD_SIZE: 3,
      MASTER_ADDR: "http://head",
    };
    await expect(resolve([], { env })).rejects.toThrow(
      /WORLD_SIZE=16 \/ LOCAL_WORLD_SIZE=3[^]*RANK is "\$\(INDEX\)"[^]*MASTER_ADDR is "http:\/\/head"/,
    );
  });

  test("a count and a host list of equal standing must agree", async () => {
    const env = { TRAINAGENT_NODES: 3, TRAINAGENT_HOSTS: "a,b", HOSTNAME: "a" };
    await expect(resolve([], { env })).rejects.toThrow(
      "both 3 (TRAINAGENT_NODES) and 2 (TRAINAGENT_HOSTS)",
    );
  });

  test("on the host network, the machine's place in a host list is no rank", async () => {
    const env = { ...POD, HOSTNAME: "gpu-1", TRAINAGENT_HOSTS: "gpu-0,gpu-1" };
    await expect(resolve([], { env, files: HOST_NETWORK })).rejects.toThrow("POD_NAME");
  });

  test("a host name can't carry a hostfile line", async () => {
    const env = { SM_HOSTS: '["a slots=9\\nb", "c"]', SM_CURRENT_HOST: "c" };
    await expect(resolve([], { env })).rejects.toThrow("SM_HOSTS");
  });

  test("a Slurm range past the limit is refused without being expanded", async () => {
    const env = {
      SLURM_JOB_ID: 1,
      SLURM_NODEID: 0,
      SLURM_STEP_NODELIST: "n[1-999999999]x[1-999999999]",
    };
    await expect(resolve([], { env })).rejects.toThrow("up to 16384 nodes");
  });

  test.for([
    [
      "MA_NUM_HOSTS",
      "VC_WORKER_HOSTS",
      { MA_NUM_HOSTS: 1, VC_TASK_INDEX: 0, VC_WORKER_HOSTS: "a,b" },
    ],
    ["MLP_WORKER_NUM", "MLP_WORKER_ALL_HOSTS", { MLP_WORKER_NUM: 3, MLP_WORKER_ALL_HOSTS: "a,b" }],
    [
      "SKYPILOT_NUM_NODES",
      "SKYPILOT_NODE_IPS",
      { SKYPILOT_NODE_RANK: 0, SKYPILOT_NUM_NODES: 2, SKYPILOT_NODE_IPS: "a" },
    ],
    ["VC_TASK_INDEX", "VK_TASK_INDEX", { VC_TASK_INDEX: 0, VK_TASK_INDEX: 1, VC_W_HOSTS: "a,b" }],
    [
      "VC_W_HOSTS",
      "/etc/volcano/w.host",
      { VC_TASK_INDEX: 0, VC_W_HOSTS: "a,b" },
      { "etc/volcano/w.host": "a\nb\nc" },
    ],
  ])("%s and %s are both the platform's word, and must agree", async ([one, other, env, files]) => {
    await expect(resolve([], { env, files })).rejects.toThrow(
      new RegExp(`both .*${one}.* and .*${other}`),
    );
  });

  test.for(["localhost", "127.0.1.1", "[::1]", "0.0.0.0"])(
    "the master %s is refused in a pod that is one of several, and only there",
    async (MASTER_ADDR) => {
      const env = { ...twoNodes, MASTER_ADDR };
      await expect(resolve([], { env: { ...POD, ...env } })).rejects.toThrow(
        "(MASTER_ADDR), a loopback",
      );
      expect((await resolve([], { env })).nodeCount).toBe(2);
      expect(
        (await resolve([], { env: { ...POD, ...env, RANK: 0, WORLD_SIZE: 1 } })).nodeCount,
      ).toBe(1);
    },
  );

  test.for(["tcp://head:29500", "head:29500", "[fd00::1]:29500"])(
    "the master %s is refused by its variable",
    async (MASTER_ADDR) => {
      const env = { ...twoNodes, MASTER_ADDR };
      await expect(resolve([], { env })).rejects.toThrow(`MASTER_ADDR is "${MASTER_ADDR}"`);
    },
  );

  test("on Slurm, a node finds itself in a list by its own name, not by the batch host's", async () => {
    const env = { SLURM_JOB_ID: 1, HOSTNAME: "a", SLURMD_NODENAME: "b", TRAINAGENT_HOSTS: "a,b" };
    expect(await resolve([], { env })).toMatchObject({ nodeRank: 1, nodeName: "b" });
  });

  test("Azure ML's launch per process is seen on a node's first process too", async () => {
    const job = { AZUREML_RUN_ID: "r", MASTER_ADDR: "head", WORLD_SIZE: 16, LOCAL_RANK: 0 };
    const refused = "process_count_per_instance";
    await expect(resolve([], { env: { ...job, NODE_RANK: 1, RANK: 8 } })).rejects.toThrow(refused);
    await expect(resolve(["--nodes", "2"], { env: { ...job, NODE_RANK: 0 } })).rejects.toThrow(
      refused,
    );
  });

  test("a bad variable from an env file is told with its line", async () => {
    const files = { "job.env": "WORLD_SIZE=2\nRANK=one" };
    await expect(resolve(["--dotenv", "ROOT/job.env"], { files })).rejects.toThrow(
      'job.env, line 2 is "one"',
    );
  });

  test("--platform replaces the detection", async () => {
    expect(await resolve(["--platform", "single"], { env: { VC_TASK_INDEX: 0 } })).toMatchObject({
      nodeCount: 1,
    });
    expect((await resolve(["--platform", "single"], { env: twoNodes })).nodeCount).toBe(1);
    await expect(resolve(["--platform", "mesos"], {})).rejects.toThrow("one of ascendjob");
  });
});

describe("the launcher's line", () => {
  const noCount = { RANK: 1, MASTER_ADDR: "head" };

  test.for([
    [["accelerate", "launch", "--num_machines", "2"]],
    [["torchrun", "--nnode=2"]],
    [["deepspeed", "--num_nodes=2"]],
  ])("%j fills the platform's gap", async ([line]) => {
    expect((await resolve([...line, "train.py"], { env: noCount })).nodeCount).toBe(2);
  });

  test.for([
    [["torchrun", "--node-rank", "0"], "both 0 (torchrun --node_rank) and 1 (RANK)"],
    [["torchrun", "--standalone"], "both 1 (torchrun --standalone) and 2 (WORLD_SIZE)"],
    [
      ["accelerate", "launch", "--machine_rank=0"],
      "both 0 (accelerate --machine_rank) and 1 (RANK)",
    ],
    [["deepspeed", "--include", "node-0:0"], "both 1 (deepspeed --include) and 2 (WORLD_SIZE)"],
    [
      ["--master-port", "1", "torchrun", "--master_port=2"],
      "both 1 (--master-port) and 2 (torchrun --master_port)",
    ],
    [["accelerate", "launch", "--num_processes=3"], "a multiple of 2"],
    [["torchrun", "--nnodes=1:1"], "both 1 (torchrun --nnodes) and 2 (WORLD_SIZE)"],
    [["torchrun", "--nnodes=1:4"], "needs a rendezvous"],
    [
      ["torchrun", "--nnodes=1:4", "--rdzv_backend=c10d", "--rdzv_endpoint=localhost:0"],
      "needs a rendezvous",
    ],
    [["torchrun", "--nnodes=3:4", "--rdzv_backend=c10d", "--rdzv_endpoint=head"], "both 3:4"],
    [["torchrun", "--nnodes=1:1", "--rdzv_backend=c10d", "--rdzv_endpoint=head"], "both 1:1"],
  ])("%j is refused", async ([line, message]) => {
    await expect(resolve([...line, "train.py"], { env: twoNodes })).rejects.toThrow(message);
  });

  test("may choose another port and fewer processes than the platform", async () => {
    const env = { ...twoNodes, MASTER_PORT: 23456, NPROC_PER_NODE: 8 };
    const line = [
      "torchrun",
      "--rdzv_endpoint",
      "[fd00::1]:400",
      "--nproc_per_node",
      "2",
      "train.py",
    ];
    expect(await resolve(line, { env })).toMatchObject({
      masterAddr: "fd00::1",
      masterPort: 400,
      processesPerNode: 2,
    });
  });

  test("is not read past the script", async () => {
    expect(
      (await resolve(["torchrun", "train.py", "--nnodes", "9"], { env: twoNodes })).nodeCount,
    ).toBe(2);
  });
});

describe("the template", () => {
  const keys =
    "num_machines: 2\nnum_processes: 16\nmachine_rank: 0\nmain_process_ip: boss\nmain_process_port: 10086";

  test("fills the count, the address, the port and the processes", async () => {
    expect(await resolve(withTemplate, { env: { RANK: 1 }, files: template(keys) })).toMatchObject({
      nodeRank: 1,
      nodeCount: 2,
      masterAddr: "boss",
      masterPort: 10086,
      processesPerNode: 8,
    });
  });

  test("never gives the rank, nor lets one of its nodes train alone", async () => {
    await expect(resolve(withTemplate, { files: template(keys) })).rejects.toThrow(
      "TRAINAGENT_NODE_RANK",
    );
  });

  test("loses to the platform, and its process count fits only its own size", async () => {
    const env = { ...POD, VC_TASK_INDEX: 2, VC_WORKER_HOSTS: "a.j,b.j,c.j" };
    expect(await resolve(withTemplate, { env, files: template(keys) })).toMatchObject({
      nodeCount: 3,
      masterAddr: "a.j",
      processesPerNode: undefined,
    });
  });

  test("of one machine gives no count", async () => {
    const container = { env: { RANK: 0, MASTER_ADDR: "head" }, files: template("num_machines: 1") };
    await expect(resolve(withTemplate, container)).rejects.toThrow("TRAINAGENT_NODES");
  });
});
