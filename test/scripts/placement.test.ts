import { expect, test } from "vitest";
import { readTypedLaunch } from "../../agent/launchers/command.ts";
import { lookUpMaster } from "../../agent/scripts/master.ts";
import * as placement from "../../agent/scripts/placement.ts";
import { inContainer } from "../support/container.ts";
import { nvidiaSmi } from "../support/tools.ts";

const JOB = { RANK: 1, WORLD_SIZE: 2, MASTER_ADDR: "head", MASTER_PORT: 2222 };

/** A line that a script runs on node 1 of 2, which has four GPUs. */
async function launched(line, flags = []) {
  const container = inContainer([...flags, "bash", "run.sh"], { env: JOB, files: nvidiaSmi(4) });
  const argv = [...line.split(" "), "tools/train.py"];
  const { settings } = await container.readContext();
  const launch = await readTypedLaunch(argv, settings, {}, container.root);
  return { launch, plan: await container.plan() };
}

test.for([
  ["torchrun", 1],
  ["torchrun --nnodes 2", 2],
  ["torchrun --nnodes 2:2", 2],
  ["torchrun --nnodes 1:2", NaN],
  ["accelerate launch --multi_gpu --num_machines 2", 2],
  ["deepspeed --num_nodes 3", 3],
])("the node count of %s is %d", async ([line, count]) => {
  expect(placement.typedNodeCount((await launched(line)).launch)).toBe(count);
});

test.for([
  ["--node_rank 1 --master_addr head", { rank: 1, canOnlyHang: false, script: "train.py" }],
  ["--node_rank 1", { rank: 1, canOnlyHang: true }],
  ["--node_rank 1 --master_addr 127.0.0.1", { canOnlyHang: true }],
  ["--master_addr localhost", { rank: 0, canOnlyHang: false }],
  [
    "--rdzv_backend c10d --rdzv_endpoint head:1 --rdzv_id a",
    { rank: null, canOnlyHang: false, rendezvousId: "a" },
  ],
  ["--rdzv_backend c10d --rdzv_endpoint localhost:1", { canOnlyHang: true }],
  ["--rdzv_backend c10d --rdzv_endpoint localhost:0", { canOnlyHang: true }],
])("what node 1 tells of torchrun %s", async ([options, facts]) => {
  const { launch, plan } = await launched(`torchrun --nnodes 2 ${options}`);
  const master = await lookUpMaster(launch, plan.topology, async () => ["192.0.2.1"]);
  expect(placement.factsOfLaunch(launch, plan.topology, master)).toMatchObject(facts);
});

test.for([
  ["other", async () => ["192.0.2.7"], "other", undefined],
  ["other", async () => [], "head", "other (torchrun --master_addr) does not resolve"],
  ["other", () => Promise.reject(new Error("EAI_AGAIN")), "other", "could not be looked up"],
  ["head", async () => [], "head", undefined],
])("the master %s, looked up as in row %#", async ([name, lookUp, used, warning]) => {
  const { launch, plan } = await launched(
    `torchrun --nnodes 2 --node_rank 1 --master_addr ${name}`,
  );
  const master = await lookUpMaster(launch, plan.topology, lookUp);
  expect(master.warning).toEqual(warning && expect.stringContaining(warning));
  expect(placement.factsOfLaunch(launch, plan.topology, master).canOnlyHang).toBe(used !== name);
  const { topology } = placement.replacePlacement(launch, plan, false, master.isUnknown);
  expect(topology.masterAddr.value).toBe(used);
});

test.for([
  ["in the job's order", [0, 1], false, false],
  ["in an order of their own", [1, 0], false, false],
  ["that leave their ranks to a rendezvous", [null, null], false, false],
  ["with one rank twice", [0, 0], false, true],
  ["of which one can only hang", [0, 1], true, true],
])("whether launches %s are completed", ([, [first, second], canOnlyHang, expected]) => {
  const facts = [{ rank: first }, { rank: second, canOnlyHang }];
  expect(placement.needCompletion(facts)).toBe(expected);
});

const SET = ["--processes-per-node", "3"];

test.for([
  ["a master that can work stays", "--master_addr other --master_port 1", false, [], "other:1"],
  ["but not when it is forced", "--master_addr other --master_port 1", true, [], "head:2222"],
  ["localhost never stays", "--master_addr localhost --master_port 1", false, [], "head:1"],
  ["a count stays", "--nproc_per_node 2", true, [], "head:2222 2"],
  ["also beside a setting", "--nproc_per_node 2", false, SET, "head:2222 2"],
  ["unless it is forced", "--nproc_per_node 2", true, SET, "head:2222 3"],
  ["which also drops more than the GPUs", "--nproc_per_node 8", true, [], "head:2222"],
])("in a completed launch, %s", async ([, options, isForced, flags, expected]) => {
  const { launch, plan } = await launched(`torchrun --nnodes 2 ${options}`, flags);
  const { topology } = placement.replacePlacement(launch, plan, isForced);
  const { masterAddr, masterPort, processesPerNode } = topology;
  const settled = `${masterAddr.value}:${masterPort.value} ${processesPerNode?.value ?? ""}`;
  expect(settled.trim()).toBe(expected);
});

test("it keeps its other options, and says only what has changed", async () => {
  const { launch, plan } = await launched("torchrun --nnodes 2 --node_rank 0 --tee 3");
  const { command, replaced } = placement.replacePlacement(launch, plan, false);
  expect(command.line.options.map(({ name }) => name)).toEqual(["tee"]);
  expect(replaced).toEqual(["node rank: 1 replaces 0 (torchrun --node_rank)"]);
});

test.for([
  ["torchrun a.py", "torchrun a.py"],
  ["cd /work && exec env A=1 torchrun a.py | tee log", "torchrun a.py"],
  ["torchrun --help; deepspeed a.py", "deepspeed a.py"],
  ["torchrun --nnodes $N a.py", undefined],
  ["echo torchrun a.py", undefined],
])("the launch that is foreseen in bash -ec '%s'", ([line, expected]) => {
  expect(placement.foreseeLaunch(["bash", "-ec", line])?.join(" ")).toBe(expected);
});
