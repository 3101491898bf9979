import { once } from "node:events";
import net from "node:net";
import { describe, expect, onTestFinished, test } from "vitest";
import { WebSocket } from "ws";
import { exitCodes, loopbackJob } from "../../support/agent.ts";
import { folder } from "../../support/files.ts";
import { needs, SYSTEM_PATH } from "../../support/machine.ts";
import { podNetwork } from "../../support/pods.ts";
import { nvidiaSmi, tool } from "../../support/tools.ts";

const TRAIN = ["sh", "-c", "echo trained $NODE_RANK"];

async function expectAllTrain(nodes) {
  expect(await exitCodes(nodes)).toEqual(nodes.map(() => 0));
  for (const node of nodes) expect(node.output()).toMatch(/^trained \d/m);
}

async function expectAllEnd(nodes, code, message) {
  expect(await exitCodes(nodes)).toEqual(nodes.map(() => code));
  for (const node of nodes) {
    expect(node.output()).toMatch(message);
    expect(node.output()).not.toMatch(/^trained/m);
  }
}

async function connectAsPeer(port, hello) {
  const socket = new WebSocket(`ws://127.0.0.1:${port}`);
  onTestFinished(() => socket.terminate());
  await once(socket, "open");
  socket.send(
    typeof hello === "string" ? hello : JSON.stringify({ type: "hello", job: null, ...hello }),
  );
  return socket;
}

test.for([[[0, 1, 2]], [[2, 1, 0]], [[1, 0, 2]]])(
  "nodes that come in the order %j all wait, then train",
  async ([order]) => {
    const { node } = await loopbackJob(3);
    const nodes = [];
    for (const rank of order) {
      expect(nodes.map((each) => each.output()).join("")).not.toContain("starting");
      nodes.push(node(rank, TRAIN));
      if (nodes.length < 3) await nodes.at(-1).printed("waiting");
    }
    await expectAllTrain(nodes);
  },
);

test("the command can bind the master port at once", async () => {
  const { node } = await loopbackJob(2);
  const bind =
    'require("net").createServer().listen(process.env.MASTER_PORT, () => process.exit(7))';
  expect(await exitCodes([node(0, ["node", "-e", bind]), node(1, ["true"])])).toEqual([7, 202]);
});

test("one node opens no port, and node 0 waits for a port that is still held", async () => {
  const { node, port } = await loopbackJob(2);
  const holder = net.createServer((socket) => socket.destroy()).listen(port);
  await once(holder, "listening");
  await expectAllTrain([node(0, TRAIN, { env: { WORLD_SIZE: 1 } })]);

  const nodes = [node(0, TRAIN), node(1, TRAIN)];
  await nodes[0].printed(`port ${port} is held by another process`);
  await nodes[1].printed("answers, but not as trainagent");
  holder.close();
  await expectAllTrain(nodes);
});

describe("who is missing", () => {
  test("is said by every node, while waiting and at the time-out", async () => {
    const { node } = await loopbackJob(5);
    const nodes = [node(2, TRAIN)];
    await nodes[0].printed("missing: node 0 \\(127.0.0.1\\): .* refused");
    nodes.push(node(0, ["--barrier-timeout", "4", ...TRAIN]));
    await nodes[0].printed("waiting .* 2 of 5 nodes are here; missing: nodes 1, 3-4");
    await expectAllEnd(
      nodes,
      201,
      /gave up after 4s: 2 of 5 nodes are here; missing: nodes 1, 3-4\n/,
    );
  });

  test("is node 0, when a node times out alone", async () => {
    const { node } = await loopbackJob(2);
    await expectAllEnd(
      [node(1, ["--barrier-timeout", "1", ...TRAIN])],
      201,
      /gave up after 1s: missing: node 0 .* refused/,
    );
  });

  test("comes with the likely causes, which differ with what each node saw", async () => {
    const [called, deserted] = [await loopbackJob(3), await loopbackJob(3)];
    const impatient = ["--barrier-timeout", "1", ...TRAIN];
    const [master, caller] = [called.node(0, impatient), deserted.node(1, impatient)];
    await expectAllEnd(
      [master],
      201,
      /maybe: WORLD_SIZE=3 is read as nodes[^]*maybe: some nodes may not/,
    );
    await expectAllEnd(
      [caller],
      201,
      /maybe: the master .* is loopback[^]*maybe: node 0 may not have/,
    );
    expect(caller.output()).not.toContain("maybe: WORLD_SIZE");
  });

  test("comes with what DNS knows of them", async (context) => {
    needs(context, "root");
    const network = await podNetwork();
    network.publish(["head", "slow"]);
    const pod = network.pod({ hostname: "head", hostsFile: "" }, [
      "--hosts",
      "head,slow,pending",
      "--barrier-timeout",
      "1",
      "true",
    ]);
    await expectAllEnd(
      [pod],
      201,
      /node 1 \(slow\): has the address 127.0.0.1, but its agent has not connected\n {2}node 2 \(pending\): no DNS record/,
    );
  });

  test("includes a node that was stopped, whose replacement is welcome", async () => {
    const { node } = await loopbackJob(3);
    const [master, stopped] = [node(0, TRAIN), node(1, TRAIN)];
    await Promise.all([master, stopped].map((each) => each.printed("2 of 3 nodes are here")));
    stopped.signal("SIGTERM");
    await expectAllEnd([stopped], 143, /waiting/);
    await master.printed("node 1: was here, and left");
    await expectAllTrain([master, node(1, TRAIN), node(2, TRAIN)]);
  });

  test("includes a node 0 that was stopped, whose replacement is found", async () => {
    const { node } = await loopbackJob(3);
    const [stopped, patient] = [node(0, TRAIN), node(1, TRAIN)];
    await stopped.printed("2 of 3 nodes are here");
    stopped.signal("SIGTERM");
    await expectAllEnd([stopped], 143, /waiting/);
    await expectAllTrain([node(0, TRAIN), patient, node(2, TRAIN)]);
  });
});

describe("a disagreement ends every node, and names both sides", () => {
  test.for([
    ["a duplicate rank", 1, {}, /two nodes claim rank 1: box-1 at 127.0.0.1 and odd at 127.0.0.1/],
    ["a duplicate rank 0", 0, {}, /two nodes claim rank 0: box-0 and odd at 127.0.0.1/],
    [
      "another node count",
      2,
      { WORLD_SIZE: 4 },
      /node 2 \(odd .*\) counts 4 nodes, but node 0 \(box-0\) counts 3/,
    ],
    [
      "another process count",
      2,
      { NPROC_PER_NODE: 2 },
      /node 2 has 2 processes, the other 2 have 1 process\n {2}node 2 is odd at 127.0.0.1/,
    ],
  ])("%s", async ([, rank, env, message]) => {
    const { node } = await loopbackJob(3);
    const nodes = [node(0, TRAIN), node(1, TRAIN)];
    await nodes[0].printed("2 of 3 nodes are here");
    nodes.push(node(rank, TRAIN, { env: { HOSTNAME: "odd", ...env } }));
    await expectAllEnd(nodes, 65, message);
  });

  test("a surplus node that was waiting before node 0 came", async () => {
    const { node } = await loopbackJob(2);
    const nodes = [node(1, TRAIN), node(1, TRAIN)];
    await Promise.all(nodes.map((each) => each.printed("refused")));
    await expectAllEnd([...nodes, node(0, TRAIN)], 65, /two nodes claim rank 1/);
  });

  test("a duplicate rank 0 on another machine, which nobody calls", async (context) => {
    needs(context, "root");
    const [here, there] = [await podNetwork(), await podNetwork()];
    await here.linkTo(there, "192.0.2.1", "192.0.2.2");
    const env = { RANK: 0, WORLD_SIZE: 2, MASTER_ADDR: "192.0.2.1" };
    const nodes = [
      here.pod({ hostname: "real", hostsFile: "", env }, TRAIN),
      there.pod({ hostname: "odd", hostsFile: "", env }, TRAIN),
    ];
    await expectAllEnd(nodes, 65, /two nodes claim rank 0: real and odd at 192.0.2.2/);
  });

  test("another protocol version", async () => {
    const { node, port } = await loopbackJob(2);
    const master = node(0, TRAIN);
    await master.printed("waiting");
    await connectAsPeer(port, { protocol: 99, name: "future\u001b[2J" });
    await expectAllEnd([master], 65, /future \[2J at 127.0.0.1 speaks protocol 99/);
  });
});

describe("the odd node out", () => {
  const withGpus = (count, env = {}) => ({
    env: {
      PATH: `${folder(nvidiaSmi(count))}/bin:${SYSTEM_PATH}`,
      TRAINAGENT_ACCELERATOR: "nvidia",
      ...env,
    },
  });

  /** Node 0 comes last, and so finds the others waiting. */
  async function startNodes(nodeCount, gpusByRank, args = TRAIN) {
    const { node } = await loopbackJob(nodeCount);
    const [first, ...rest] = gpusByRank;
    const others = rest.map((gpus, place) => node(place + 1, args, withGpus(gpus)));
    await Promise.all(others.map((each) => each.printed("refused")));
    return [node(0, args, withGpus(first)), ...others];
  }

  test.for([0, 2])("is node %i, which lacks a GPU", async (odd) => {
    const nodes = await startNodes(4, [8, 8, 8, 8].with(odd, 7));
    const named = `error: node ${odd} has 7 GPUs, the other 3 have 8 GPUs\n  node ${odd} is box-${odd}`;
    await expectAllEnd(nodes, 65, named);
  });

  test("is named without waiting for the nodes that are missing", async () => {
    const named = "node 0 has 7 GPUs, the other 2 have 8 GPUs (13 nodes not yet here)";
    await expectAllEnd(await startNodes(16, [7, 8, 8]), 65, named);
  });

  test.for([
    ["warning: check agreement", [], 0],
    ["error: check agreement failed", ["--strict"], 65],
  ])("with enough GPUs for its processes gets: %s", async ([verdict, strictness, code]) => {
    const { node } = await loopbackJob(3);
    // Only the agreement is of interest, and this machine may fail the other checks.
    const options = ["--skip-check", "accelerator,nccl,shm,cpus,memlock,pytorch", ...strictness];
    const args = ["--processes-per-node", "4", ...options, ...TRAIN];
    const nodes = [8, 7, 8].map((gpus, rank) => node(rank, args, withGpus(gpus)));
    expect(await exitCodes(nodes)).toEqual([code, code, code]);
    for (const each of nodes)
      expect(each.output()).toContain(`${verdict}: node 1 has 7 GPUs, the other 2 have 8 GPUs`);
  });

  test("is not there among nodes that are alike", async () => {
    const nodes = await startNodes(2, [8, 8]);
    await expectAllTrain(nodes);
    for (const each of nodes) expect(each.output()).not.toContain("agreement");
  });
});

describe("a node that froze while it waited", () => {
  async function withFrozenNode() {
    const { node } = await loopbackJob(3);
    const [master, frozen] = [node(0, TRAIN), node(1, TRAIN)];
    await master.printed("2 of 3 nodes are here");
    frozen.signal("SIGSTOP");
    return { node, master, frozen };
  }

  test("is replaced by a second claim to its rank", async () => {
    const { node, master } = await withFrozenNode();
    await expectAllTrain([master, node(1, TRAIN), node(2, TRAIN)]);
  });

  test("holds the others back until it answers again", async () => {
    const { node, master, frozen } = await withFrozenNode();
    const last = node(2, TRAIN);
    await last.printed("node 1: was here, and left");
    expect(master.output()).not.toContain("starting");
    frozen.signal("SIGCONT");
    await expectAllTrain([master, frozen, last]);
  });
});

test("strangers and another job's nodes don't disturb the wait", async () => {
  const { node, port } = await loopbackJob(2);
  const master = node(0, ["--job-id", "ours", ...TRAIN]);
  await master.printed("waiting");

  const idle = net.connect(port, "127.0.0.1").on("error", () => {});
  await once(net.connect(port, "127.0.0.1").end(Buffer.alloc(100, 0xff)).resume(), "close");
  expect((await fetch(`http://127.0.0.1:${port}/healthz`)).status).toBe(426);
  for (const nonsense of [
    "null",
    "x".repeat(100_000),
    { protocol: 2, job: "ours", name: "x", nodeRank: "1" },
  ]) {
    await once(await connectAsPeer(port, nonsense), "close");
  }
  const foreigner = node(1, ["--job-id", "theirs", ...TRAIN]);
  await foreigner.printed('serves job "ours", and this is job "theirs"');
  await master.printed('turned away box-1 at 127.0.0.1 of job "theirs"');
  expect(master.output()).not.toContain("starting");

  await expectAllTrain([master, node(1, ["--job-id", "ours", ...TRAIN])]);
  await expectAllTrain([node(0, ["--job-id", "theirs", ...TRAIN]), foreigner]);
  idle.destroy();
});

describe("a node that can't train tells the others", () => {
  test.for([0, 1])("when node %i fails a check, also those that come after it", async (rank) => {
    const { node } = await loopbackJob(2);
    const bin = `${folder(tool("nvidia-smi", "No devices were found", 6))}/bin`;
    const sick = node(rank, TRAIN, {
      env: { PATH: `${bin}:${SYSTEM_PATH}`, TRAINAGENT_ACCELERATOR: "nvidia" },
    });
    await sick.printed("check accelerator-devices failed");
    const healthy = node(1 - rank, ["--processes-per-node", "8", ...TRAIN]);
    await expectAllEnd(
      [healthy],
      202,
      new RegExp(`node ${rank} \\(box-${rank}.*No devices were found`),
    );
    await expectAllEnd([sick], 200, /fix: request GPUs/);
  });

  test("when its env script fails, for as long as it holds", async () => {
    const { node } = await loopbackJob(2);
    const args = ["--hold-on-failure", "--env-script", "missing.sh", ...TRAIN];
    const failed = node(1, args);
    await failed.printed("holding");
    await failed.printed("telling the other nodes, for up to 30m");
    await expectAllEnd([node(0, TRAIN)], 202, /node 1 .* can't train: missing.sh/);
  });

  test("when its script is missing", async () => {
    const { node } = await loopbackJob(2);
    const master = node(0, TRAIN);
    await master.printed("waiting");
    await expectAllEnd([node(1, ["./run.sh"])], 127, /run.sh does not exist/);
    await expectAllEnd([master], 202, /node 1 .* can't train: .\/run.sh does not exist/);
  });
});
