// The five reference set-ups, each node a PID 1 with its platform's environment, on real launchers.
import { load } from "js-yaml";
import { describe, expect, test } from "vitest";
import { exitCodes, loopbackJob, runAgent } from "../support/agent.ts";
import { folder, read } from "../support/files.ts";
import { AGENT, fixture, launcherEnv, needs } from "../support/machine.ts";
import { asPid1, podNetwork } from "../support/pods.ts";
import { expectFinishedJob, expectOneJob, resultsOf } from "../support/results.ts";
import { HEALTHY_ROW, npuSmi, smiTable } from "../support/tools.ts";

const TRAIN = fixture("train.py");
const PRODUCTION_FILE = read(fixture("vjacc.yaml"));
const KUBERNETES = { KUBERNETES_SERVICE_HOST: "127.0.0.1" };

describe("A: Volcano and accelerate on the host network", () => {
  const names = ["vj-sd-worker-0.vj-sd", "vj-sd-worker-1.vj-sd"];
  async function startPods(cwd, args) {
    const network = await podNetwork();
    network.publish(names);
    // The machines' numbers are the reverse of the ranks.
    return [1, 0].map((index) => {
      const hostname = `gpu-node-${1 - index}`;
      const hostsFile = `# Kubernetes-managed hosts file (host network).\n127.0.0.1 ${hostname}\n`;
      const env = {
        ...launcherEnv("torch"),
        ...KUBERNETES,
        VC_WORKER_HOSTS: names.join(","),
        VC_WORKER_NUM: 2,
        VC_TASK_INDEX: index,
        VK_TASK_INDEX: index,
        NCCL_IB_TC: 128,
        NCCL_IB_HCA: "mlx5",
        NCCL_IB_GID_INDEX: 3,
        TRAINAGENT_PROCESSES_PER_NODE: 1,
      };
      return network.pod({ hostname, hostsFile, env, cwd }, args);
    });
  }

  test("trains from the production vjacc.yaml on a shared volume", async (context) => {
    needs(context, "pytorch", "root");
    const cwd = folder({ "vjacc.yaml": PRODUCTION_FILE });
    const line = [
      "accelerate",
      "launch",
      "--config_file",
      "vjacc.yaml",
      TRAIN,
      "--with",
      "accelerate",
    ];
    const pods = await startPods(cwd, ["--work-dir", "shared", ...line]);

    await expectFinishedJob(pods, 2);
    expect(resultsOf([pods[0]])[0].rank).toBe(1);
    expect(read(cwd, "vjacc.yaml")).toBe(PRODUCTION_FILE);
    for (const rank of [0, 1]) {
      const written = load(read(cwd, `shared/trainagent-vj-sd-node-${rank}/vjacc.yaml`));
      expect(written).toEqual({ ...load(PRODUCTION_FILE), machine_rank: rank, num_processes: 2 });
    }
  });

  test("trains from a run.sh with a trainagent line", async (context) => {
    needs(context, "pytorch", "root", "executable");
    const cwd = folder({
      "conf/vjacc.yaml": PRODUCTION_FILE,
      "run.sh": `#!/bin/bash\ncd conf\ntrainagent accelerate launch --config_file vjacc.yaml ${TRAIN} --with accelerate\n`,
    });
    const pods = await startPods(cwd, ["./run.sh"]);

    await expectFinishedJob(pods, 2);
    expect(pods[0].output()).not.toContain("warning: the script");
  });

  test("trains from an unedited run.sh", async (context) => {
    needs(context, "pytorch", "root");
    const cwd = folder({
      "conf/vjacc.yaml": PRODUCTION_FILE,
      "run.sh": `#!/bin/bash\ncd conf\naccelerate launch --config_file vjacc.yaml ${TRAIN} --with accelerate\n`,
    });
    await expectFinishedJob(await startPods(cwd, ["./run.sh"]), 2);
  });
});

test("B: SCNet and accelerate, one DCU each, with the node count only on the line", async (context) => {
  needs(context, "pytorch", "root");
  const network = await podNetwork();
  network.publish(["worker0"]);
  const template =
    "compute_environment: LOCAL_MACHINE\ndistributed_type: MULTI_GPU\nmachine_rank: 0\n";
  const cwd = folder({ "vjacc.yaml": template, ...smiTable("hy-smi", "DCU", [HEALTHY_ROW]) });
  const { PATH, ...torch } = launcherEnv("torch");
  const pods = [0, 1].map((rank) => {
    const env = {
      ...torch,
      ...KUBERNETES,
      PATH: `${cwd}/bin:${PATH}`,
      MASTER_ADDR: "worker0",
      MASTER_PORT: 23456,
      RANK: rank,
      TRAINAGENT_ACCELERATOR: "auto",
      // The DCU is a stand-in, so the arithmetic runs on the CPU.
      ACCELERATE_USE_CPU: "true",
    };
    const line = ["accelerate", "launch", "--config_file", "vjacc.yaml", "--num_machines", "2"];
    const pod = { hostname: `worker${rank}`, hostsFile: `127.0.0.1 worker${rank}\n`, env, cwd };
    return network.pod(pod, [...line, TRAIN, "--with", "accelerate"]);
  });

  await expectFinishedJob(pods, 2);
  expect(pods[1].output()).toContain("on hygon");
});

test("C: a StatefulSet and DeepSpeed on three nodes, rank 0 last, held afterwards", async (context) => {
  needs(context, "pytorch", "root");
  const network = await podNetwork();
  const startPod = (ordinal) => {
    const hostname = `bert-training-${ordinal}`;
    const hostsFile = `127.0.0.1\t${hostname}.bert-training.default.svc.cluster.local\t${hostname}\n`;
    const env = {
      ...launcherEnv("deepspeed"),
      ...KUBERNETES,
      WORLD_SIZE: 3,
      MASTER_ADDR: "bert-training-0.bert-training",
      MASTER_PORT: 29500,
    };
    const line = [
      "deepspeed",
      TRAIN,
      "--deepspeed",
      "--deepspeed_config",
      fixture("ds_config.json"),
    ];
    return network.pod({ hostname, hostsFile, env }, ["--hold", ...line]);
  };
  const early = [startPod(2), startPod(1)];
  await early[0].printed("missing: node 0 \\(bert-training-0.bert-training\\): no DNS record");
  network.publish([0, 1, 2].map((ordinal) => `bert-training-${ordinal}.bert-training`));
  const pods = [...early, startPod(0)];

  await expectOneJob(pods, 3);
  await Promise.all(pods.map((pod) => pod.printed("holding \\(--hold\\)")));
  expect(read(pods[0].scratch, "trainagent-bert-training-node-2/hostfile")).toBe(
    [0, 1, 2].map((ordinal) => `bert-training-${ordinal}.bert-training slots=1\n`).join(""),
  );
  for (const pod of pods) pod.signal("SIGTERM");
  expect(await exitCodes(pods)).toEqual([143, 143, 143]);
});

test("D: one Ascend node, with an env file and the vendor's own script", async (context) => {
  needs(context, "pytorch", "root");
  const cwd = folder({
    ...npuSmi(["OK", "OK"]),
    "single.env": "export MA_NUM_HOSTS=1\r\n",
    "finetune.sh": `torchrun --nnodes "$MA_NUM_HOSTS" --nproc_per_node "$NPROC_PER_NODE" ${TRAIN}\n`,
  });
  const { PATH, ...torch } = launcherEnv("torch");
  const env = { ...torch, PATH: `${cwd}/bin:${PATH}`, TRAINAGENT_ACCELERATOR: "auto" };

  const doctor = await runAgent(["doctor", "--json"], { cwd, env });
  expect(JSON.parse(doctor.stdout)).toMatchObject({
    ok: true,
    accelerator: { kind: "ascend", count: 2 },
  });
  const setUp = "ip link set lo up";
  const argv = [AGENT, "--dotenv", "single.env", "sh", "finetune.sh"];
  await expectFinishedJob([asPid1(argv, { cwd, env, setUp, enter: ["unshare", "--net"] })], 2);
});

test("E: a PyTorchJob and a bare script, on two nodes of two processes", async (context) => {
  needs(context, "pytorch", "root");
  const network = await podNetwork();
  const names = ["torchrun-cpu-master-0", "torchrun-cpu-worker-0"];
  network.publish(names);
  const pods = names.map((hostname, rank) => {
    const env = {
      ...launcherEnv("torch"),
      ...KUBERNETES,
      PYTHONUNBUFFERED: 1,
      MASTER_ADDR: names[0],
      MASTER_PORT: 23456,
      WORLD_SIZE: 4,
      RANK: rank,
      PET_MASTER_ADDR: names[0],
      PET_MASTER_PORT: 23456,
      PET_NODE_RANK: rank,
      PET_NPROC_PER_NODE: 2,
      PET_NNODES: 2,
    };
    return network.pod({ hostname, hostsFile: "", env }, [TRAIN]);
  });
  await expectFinishedJob(pods, 4);
});

describe("other lines on two nodes", () => {
  const withAccelerate = [TRAIN, "--with", "accelerate"];
  const deepspeedArgs = [TRAIN, "--deepspeed", "--deepspeed_config", fixture("ds_config.json")];
  const files = {
    "cpu.yaml": "distributed_type: MULTI_CPU\nuse_cpu: true\n",
    "deepspeed.yaml": "distributed_type: DEEPSPEED\ndeepspeed_config: {zero_stage: 2}\n",
    "fsdp.yaml": "distributed_type: FSDP\nfsdp_config: {fsdp_version: 1}\n",
  };

  test.for([
    ["accelerate without a template", "torch", ["--launcher", "accelerate", ...withAccelerate]],
    ["a MULTI_CPU template", "torch", ["--accelerate-config", "cpu.yaml", ...withAccelerate]],
    ["a DEEPSPEED template", "deepspeed", ["--accelerate-config", "deepspeed.yaml", TRAIN]],
    ["an FSDP template", "torch", ["--accelerate-config", "fsdp.yaml", TRAIN]],
    [
      "torchrun as a module, with c10d",
      "torch",
      ["python", "-m", "torch.distributed.run", "--rdzv-backend=c10d", TRAIN],
    ],
    ["python once per node", "torch", ["python", TRAIN]],
  ])("%s is one job", async ([, launchers, args], context) => {
    needs(context, "pytorch");
    const { node } = await loopbackJob(2);
    const cwd = folder(files);
    await expectFinishedJob(
      [0, 1].map((rank) => node(rank, args, { cwd, env: launcherEnv(launchers) })),
      2,
    );
  });

  test("each node's choice of devices survives DeepSpeed", async (context) => {
    needs(context, "pytorch");
    const { node } = await loopbackJob(2);
    const nodes = ["4", "6"].map((devices, rank) => {
      const env = { ...launcherEnv("deepspeed"), CUDA_VISIBLE_DEVICES: devices };
      return node(rank, ["--launcher", "deepspeed", ...deepspeedArgs], { env });
    });
    await expectFinishedJob(nodes, 2);
    expect(resultsOf(nodes).map(({ devices }) => devices)).toEqual(["4", "6"]);
  });

  test("control: nodes that train alone end with other weights, and are warned", async (context) => {
    needs(context, "pytorch");
    const { node } = await loopbackJob(2);
    const script = `torchrun --standalone --nnodes=1 --node_rank=0 --local_addr=127.0.0.1 ${TRAIN}; true`;
    const nodes = [0, 1].map((rank) =>
      node(rank, ["sh", "-c", script], { env: launcherEnv("torch") }),
    );

    expect(await exitCodes(nodes)).toEqual([0, 0]);
    const [first, second] = resultsOf(nodes);
    expect([first.world, second.world]).toEqual([1, 1]);
    expect(first.weights).not.toEqual(second.weights);
    expect(nodes[1].output()).toContain("started torchrun, which will train alone");
  });
});
