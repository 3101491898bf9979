// Scripts in the shapes that frameworks ship, unedited, on two nodes with the real launchers.
import { beforeEach, expect, test } from "vitest";
import { exitCodes, loopbackJob, runAgent } from "../support/agent.ts";
import { clusterWithDns } from "../support/dns.ts";
import { folder } from "../support/files.ts";
import { fixture, launcherEnv, needs } from "../support/machine.ts";
import { expectFinishedJob, resultsOf } from "../support/results.ts";

beforeEach((context) => needs(context, "pytorch"));

const TRAIN = fixture("train.py");
const BIN = launcherEnv("torch").PATH.split(":")[0];
const ALONE = "distributed_type: MULTI_GPU\nnum_machines: 1\nnum_processes: 1\n";

async function runScript(script, { flags = [], launchers = "torch", files = {} } = {}) {
  const { node } = await loopbackJob(2);
  const cwd = folder({ ...files, "run.sh": `#!/bin/bash\nset -e\n${script}\n` });
  return [0, 1].map((rank) =>
    node(rank, [...flags, "./run.sh"], { cwd, env: launcherEnv(launchers) }),
  );
}

test.for([
  [
    "a rendezvous on any port of localhost",
    `torchrun --rdzv_backend c10d --rdzv_endpoint=localhost:0 ${TRAIN}`,
  ],
  [
    "rank 0 on every node, with PYTHONPATH replaced",
    `PYTHONPATH=/nothing env torchrun --nnodes 2 --node_rank 0 ${TRAIN}`,
  ],
  [
    "the same by an absolute path, in bash -c",
    `PATH=/usr/bin:/bin bash -c '${BIN}/torchrun --nnodes 2 --node_rank 0 ${TRAIN}'`,
  ],
  ["the same as a module", `python -u -m torch.distributed.run --nnodes=2 --node_rank=0 ${TRAIN}`],
])("with no flags, %s becomes one job", async ([, script]) => {
  const nodes = await runScript(script);
  await expectFinishedJob(nodes, 2);
  expect(nodes[1].output()).not.toMatch(/alone|apart/);
});

test("--intercept makes one job of a line for one node, and logs what it replaces", async () => {
  const script = `ARGS=(--nproc_per_node 1 --nnodes 1 --master_addr localhost --master_port 6000)\ntorchrun "\${ARGS[@]}" ${TRAIN}`;
  const nodes = await runScript(script, { flags: ["--intercept", "--no-worker-hook"] });
  await expectFinishedJob(nodes, 2);
  expect(nodes[1].output()).toContain("node count: 2 replaces 1 (torchrun --nnodes)");
});

test("--intercept reaches the accelerate that a Python CLI starts", async () => {
  const cli = `import subprocess\nsubprocess.run(["accelerate", "launch", "--config_file", "a.yaml", "${TRAIN}", "--with", "accelerate"], check=True)`;
  const files = { "cli.py": cli, "a.yaml": ALONE };
  await expectFinishedJob(await runScript("python cli.py", { flags: ["--intercept"], files }), 2);
});

test("--intercept reaches DeepSpeed", async () => {
  const options = { flags: ["--intercept"], launchers: "deepspeed" };
  await expectFinishedJob(await runScript(`deepspeed --no_local_rank ${TRAIN}`, options), 2);
});

test("several launches in a row work, and a local one between them stays local", async () => {
  const whole = `torchrun --nnodes 2 --node_rank 0 ${TRAIN}`;
  const local = `TRAINAGENT_INTERCEPT=false torchrun --standalone --nnodes 1 --node_rank 0 ${TRAIN}`;
  const nodes = await runScript([whole, local, whole].join("\n"));
  expect(await exitCodes(nodes)).toEqual([0, 0]);
  expect(resultsOf(nodes).map(({ world }) => world)).toEqual([2, 1, 2, 2, 1, 2]);
  expect(nodes[1].output()).not.toContain("warning: the");
});

test("a launch that is right is not changed, even in the script's own order of the nodes", async () => {
  const nodes = await runScript(`torchrun --nnodes 2 --node_rank $((1 - NODE_RANK)) ${TRAIN}`);
  await expectFinishedJob(nodes, 2);
  expect(resultsOf(nodes).map(({ rank }) => rank)).toEqual([1, 0]);
});

test("a launch for one node stays as typed, and is told so at once", async () => {
  const nodes = await runScript(`torchrun --standalone --nnodes 1 --node_rank 0 ${TRAIN}`);
  await nodes[0].printed("will train alone.*\\n.*--intercept");
  await exitCodes(nodes);
  expect(nodes[0].output()).not.toContain("--nnodes=2");
});

test.for(["", "trainagent"])(
  "nodes with different rendezvous ids are told so: %s",
  async (before) => {
    const line = `${before} torchrun --rdzv_id $$ --rdzv_backend c10d --rdzv_endpoint $MASTER_ADDR:$MASTER_PORT ${TRAIN}`;
    const nodes = await runScript(line);
    expect(await exitCodes(nodes)).toContain(65);
    for (const node of nodes) expect(node.output()).toContain("different rendezvous ids");
  },
);

test("nodes with different scripts are told so", async () => {
  const nodes = await runScript("torchrun $NODE_RANK.py", { files: { "0.py": "", "1.py": "" } });
  await Promise.all(nodes.map((node) => node.printed("launch different scripts: node 1 has 1.py")));
  for (const node of nodes) expect(node.output()).toMatch(/warning: .*launch different scripts/);
});

/** Two pods with a real DNS, which knows them as `job-0.train` and `job-1.train`. */
async function runInCluster(script, files = {}) {
  const cluster = await clusterWithDns();
  const addresses = { "job-0": "10.0.0.10", "job-1": "10.0.0.11" };
  await cluster.publish(addresses);
  const cwd = folder({ ...files, "run.sh": `#!/bin/bash\n${script}\n` });
  const job = { WORLD_SIZE: 2, MASTER_ADDR: "job-0.train", GLOO_SOCKET_IFNAME: "eth0" };
  return Promise.all(
    Object.entries(addresses).map(async ([name, address], RANK) => {
      const pod = await cluster.pod(name, address);
      return pod.agent(["./run.sh"], { cwd, env: { ...launcherEnv("torch"), ...job, RANK } });
    }),
  );
}

test("a file that names the master of a job's old name gets the job's own", async (context) => {
  needs(context, "root", "coredns");
  const file = `distributed_type: MULTI_GPU\nnum_machines: 2\nnum_processes: 2\nmachine_rank: 0\nmain_process_ip: old-0.old\n`;
  const script = `accelerate launch --config_file a.yaml ${TRAIN} --with accelerate`;
  const nodes = await runInCluster(script, { "a.yaml": file });
  await expectFinishedJob(nodes, 2);
  expect(nodes[1].output()).toMatch(/warning: .* master old-0\.old .* does not resolve/);
});

test("nodes with different masters are told so", async (context) => {
  needs(context, "root", "coredns");
  const nodes = await runInCluster(`torchrun --master_addr job-$NODE_RANK.train ${TRAIN}`);
  await Promise.all(nodes.map((node) => node.printed("have different masters.*\n")));
  for (const node of nodes) expect(node.output()).toContain("job-1.train:29500 (10.0.0.11)");
});

test("a launch that another node never starts fails, and does not hang", async () => {
  const nodes = await runScript(`[ $NODE_RANK = 0 ] || torchrun --nnodes 2 --node_rank 0 ${TRAIN}`);
  expect(await exitCodes(nodes)).toEqual([202, 201]);
  expect(nodes[1].output()).toContain("node 0 did not start this launch");
});

test("print-config foresees a shell line that would train alone", async () => {
  const options = {
    cwd: folder({ "a.yaml": ALONE }),
    env: { RANK: 1, WORLD_SIZE: 2, MASTER_ADDR: "head" },
  };
  const line = ["bash", "-c", "cd . && X=1 accelerate launch --config_file a.yaml train.py"];
  expect((await runAgent(["print-config", ...line], options)).stderr).toMatch(
    /train alone\n.*--intercept/,
  );
  expect((await runAgent(["print-config", "--intercept", ...line], options)).stderr).not.toContain(
    "alone",
  );
});
