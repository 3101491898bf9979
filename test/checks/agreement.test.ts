import fc from "fast-check";
import { expect, test } from "vitest";
import { compareNodes } from "../../agent/checks/agreement.ts";
import { checkAgreement } from "../../agent/prepare/preflight.ts";
import { inContainer, twoNodes } from "../support/container.ts";
import { npuSmi, nvidiaSmi, pythonWith, rdmaAdapter } from "../support/tools.ts";

const USUAL = { ...nvidiaSmi(8), ...pythonWith(["torch-2.5.1"]), ...rdmaAdapter(0) };

function factsOfNode(rank, { files = {}, env = {}, args = "train.py --lr 1" } = {}) {
  const own = { ...twoNodes, RANK: rank, HOSTNAME: `pod-${rank}`, ...env };
  return inContainer(args.split(" "), { files: { ...USUAL, ...files }, env: own }).facts();
}

async function compareTwo(first, second) {
  const findings = compareNodes([await factsOfNode(0, first), await factsOfNode(1, second)]);
  return findings.map(({ status, message }) => `${status}: ${message}`);
}

test("the odd node out is named", async () => {
  const facts = Array(16).fill(await factsOfNode(0));
  expect(compareNodes(facts)).toEqual([]);
  facts[5] = await factsOfNode(1, { files: nvidiaSmi(7) });
  expect(compareNodes(facts)).toMatchObject([
    { status: "warn", message: "node 5 has 7 GPUs, the other 15 have 8 GPUs" },
  ]);
});

const NO_RDMA = { files: { "sys/class/infiniband/mlx5_0/ports/1/state": "1: DOWN" } };
const [SCRIPT, algo] = [{ args: "./run.sh" }, (name) => ({ env: { NCCL_ALGO: name } })];

test.for([
  [
    /^warn: node 1 has driver 550.2, node 0 has driver 535.1$/,
    {},
    { files: nvidiaSmi(8, { usage: "Default, 0, 1, 550.2" }) },
  ],
  [/^warn: node 1 has PyTorch 2.4.0/, {}, { files: pythonWith(["torch-2.4.0"]) }],
  [/^warn: node 1 has the command train.py #\w{8}, node 0/, {}, { args: "train.py --lr 2" }],
  [/^warn: node 1 has NCCL_IB_TC=128, node 0 has no NCCL_IB_TC/, {}, { env: { NCCL_IB_TC: 128 } }],
  [/^warn: node 1 has NCCL_ALGO=RING,TREE/, algo("Ring"), algo("Ring,Tree")],
  [
    /^fail: node 1 has the launcher torchrun, node 0 has the launcher direct/,
    {},
    { env: { PET_TEE: 3 } },
  ],
  [/^fail: node 1 has NCCL_ALGO=TREE/, algo("Ring"), algo("Tree")],
  [/^fail: node 1 has NCCL over RoCE/, {}, { files: rdmaAdapter(0, { link: "Ethernet" }) }],
  [/^fail: node 1 has NCCL over TCP/, {}, NO_RDMA],
  [/^warn: node 1 has NCCL over TCP/, SCRIPT, { ...SCRIPT, ...NO_RDMA }],
])("a difference gives %s", async ([expected, first, second]) => {
  expect(await compareTwo(first, second)).toEqual([expect.stringMatching(expected)]);
});

test("NPU nodes compare HCCL's settings, and not NCCL's", async () => {
  const node = (size) => ({
    files: npuSmi(["OK"]),
    env: { TRAINAGENT_ACCELERATOR: "ascend", HCCL_BUFFSIZE: size, NCCL_BUFFSIZE: size },
  });
  expect(await compareTwo(node(200), node(400))).toEqual([
    "warn: node 1 has HCCL_BUFFSIZE=400, node 0 has HCCL_BUFFSIZE=200",
  ]);
});

test.for([
  ["a typed rank", (rank) => ({ args: `torchrun --node_rank ${rank} train.py --epochs 1` })],
  [
    "a script's rank",
    (rank) => ({ args: `python x.py --node-rank=${rank} --rank ${rank} --epochs 1` }),
  ],
  ["a bare rank", (rank) => ({ args: `./run.sh ${rank} --epochs 1` })],
  ["the pod's name", (rank) => ({ args: `train.py --log /logs/pod-${rank}.txt` })],
  ["a token", (rank) => ({ args: `train.py --hub_token t${rank}` })],
  [
    "the adapters",
    (rank) => ({ env: { NCCL_IB_HCA: ["mlx5", "mlx5_0"][rank], NCCL_IB_GID_INDEX: rank } }),
  ],
  [
    "a spelling",
    (rank) => ({ env: [{ NCCL_ALGO: "ring", NCCL_IB_DISABLE: 0 }, { NCCL_ALGO: "Ring" }][rank] }),
  ],
])("%s may differ", async ([, node]) => {
  expect(await compareTwo(node(0), node(1))).toEqual([]);
});

test("a command that names one of the pods is still the same on all", async () => {
  const node = { args: "train.py --init tcp://pod-0:23456" };
  expect(await compareTwo(node, node)).toEqual([]);
});

test("commands that all differ are meant to", async () => {
  const nodes = ["a", "b", "c"].map((shard) =>
    factsOfNode(0, { args: `train.py --shard ${shard}` }),
  );
  expect(compareNodes(await Promise.all(nodes))).toEqual([]);
});

test("the facts are few and short, and hold no secret", async () => {
  const facts = await factsOfNode(0, {
    args: `train.py --unusual hunter2 ${"x".repeat(500)}`,
    env: {
      NCCL_SOCKET_MAGIC: "hunter2",
      NCCL_NET_PLUGIN: "https://me:hunter2@host/x",
      HF_TOKEN: "hunter2",
    },
  });
  expect(JSON.stringify(facts)).not.toMatch(/hunter2/i);
  expect(Object.keys(facts).length).toBeLessThanOrEqual(40);
  expect(Math.max(...Object.values(facts).map(({ length }) => length))).toBeLessThanOrEqual(200);
});

test("--strict and --skip-check apply", async () => {
  const facts = [await factsOfNode(0), await factsOfNode(1, { files: nvidiaSmi(7) })];
  const verdict = async (...args) =>
    checkAgreement(facts, (await inContainer(args).readContext()).settings);
  const finding = [expect.stringContaining("node 1 has 7 GPUs")];
  expect(await verdict()).toEqual({ warnings: finding, failures: [] });
  expect(await verdict("--strict")).toEqual({ warnings: [], failures: finding });
  expect(await verdict("--skip-check", "agreement")).toEqual({ warnings: [], failures: [] });
  const silent = await factsOfNode(1, { args: "--skip-check agreement other.py" });
  expect(compareNodes([facts[0], silent])).toEqual([]);
});

test("whatever 16,384 nodes say, each finding is one short line", async () => {
  const keys = Object.keys(await factsOfNode(0));
  const values = fc.array(fc.string({ unit: "binary-ascii", maxLength: 200, size: "max" }), {
    minLength: 1,
    maxLength: 20,
  });
  const property = fc.property(values, (some) => {
    const kinds = some.map((value) => Object.fromEntries(keys.map((key) => [key, value])));
    const facts = Array.from({ length: 16_384 }, (_, rank) => kinds[rank % kinds.length]);
    for (const { message } of compareNodes(facts)) expect(message).toMatch(/^\P{Cc}{1,800}$/u);
  });
  fc.assert(property, { seed: 7, numRuns: 10 });
});
