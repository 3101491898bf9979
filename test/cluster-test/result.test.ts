// Node 0's rounds and verdict, for more kinds of cluster than could be built from namespaces.
import fc from "fast-check";
import { expect, test } from "vitest";
import { range } from "../../agent/base/text.ts";
import { RESULT } from "../../agent/cluster-test/messages.ts";
import { judge } from "../../agent/cluster-test/result.ts";
import { Rounds } from "../../agent/cluster-test/rounds.ts";
import { Channel } from "../../agent/peers/gather.ts";
import { SOCKET_OPTIONS } from "../../agent/peers/wire.ts";
import { parse } from "../../agent/rpc/schemas.ts";
import { byId, inContainer } from "../support/container.ts";

/** `bandwidth` gives a group's result, where 0 is a failure. A silent node never answers a round. */
async function simulate(nodeCount, bandwidth, { own = {}, silent = [], args = [] } = {}) {
  const groups = new Map();

  async function ask(node, { name }, params) {
    const usual = { backend: "nccl", processes: 8, facts: {}, unfitReason: null };
    if (name === "node-info") return { ...usual, ...own[node] };
    const { group } = params;
    if (!groups.has(group)) groups.set(group, { nodes: [] });
    const trial = groups.get(group);
    trial.nodes.push(node);
    // By the next turn the whole group has been asked.
    await Promise.resolve();
    if (silent.includes(node)) return undefined;
    const busBandwidth = (trial.result ??= trial.nodes.length > 1 ? bandwidth(trial.nodes) : 1);
    return busBandwidth ? { speed: { latency: 1e-5, busBandwidth } } : { error: "no route" };
  }
  const rounds = [];
  const log = { info: (text) => rounds.push(text) };
  const channel = new Channel({ nodeRank: 0, nodeCount, ask });
  const evidence = await new Rounds(channel, nodeCount, 1, log).run(async () => ({ port: 1 }));
  const names = range(nodeCount).map((rank) => `pod-${rank}`);
  const verdict = judge(evidence, names, (await inContainer(args).readContext()).settings);
  const bad = verdict.cluster.badNodes.map(({ nodeRank, fault }) => `${nodeRank} ${fault}`);
  return { verdict, checks: byId(verdict.checks), bad, rounds };
}

const FAST = 40e9;
const limitedBy = (limits) => (nodes) => Math.min(...nodes.map((node) => limits[node] ?? FAST));

test("one broken or slow node is named in five rounds, wherever it is and whatever the noise", async () => {
  const noise = fc.infiniteStream(fc.double({ min: 0.8, max: 1, noNaN: true }));
  const faults = fc.constantFrom(["broken", 0], ["slow", FAST / 2], [undefined, FAST]);
  const holds = async (nodeCount, place, [fault, limit], shares) => {
    const odd = place % nodeCount;
    const noisy = (nodes) => limitedBy({ [odd]: limit })(nodes) * shares.next().value;
    const { bad, rounds } = await simulate(nodeCount, noisy);
    expect(bad).toEqual(fault ? [`${odd} ${fault}`] : []);
    expect(rounds).toHaveLength(5);
  };
  const sizes = fc.integer({ min: 3, max: 40 });
  await fc.assert(fc.asyncProperty(sizes, fc.nat(), faults, noise, holds), {
    seed: 4,
    numRuns: 200,
  });
});

test("among many bad nodes, a good one is never blamed", async () => {
  const limits = fc.array(fc.constantFrom(0, FAST / 10, FAST), { minLength: 3, maxLength: 20 });
  const holds = async (limitsByRank) => {
    const { verdict } = await simulate(limitsByRank.length, limitedBy(limitsByRank));
    for (const { nodeRank, fault } of verdict.cluster.badNodes)
      expect(limitsByRank[nodeRank]).toBe(fault === "broken" ? 0 : FAST / 10);
  };
  await fc.assert(fc.asyncProperty(limits, holds), { seed: 4, numRuns: 300 });
});

test("a pair that was slow once makes no node slow", async () => {
  const { bad, checks } = await simulate(4, (nodes) => (nodes.join() === "1,2" ? 1e6 : FAST));
  expect([bad, checks["cluster-speed"].status]).toEqual([[], "ok"]);
});

test.for([
  ["two nodes", 2, () => 0, "cluster-all-reduce", "it takes a third node to tell which"],
  ["a fault of all", 5, () => 0, "cluster-pairs", "no pair works"],
  [
    "one bad route",
    4,
    (nodes) => (nodes.join() === "1,2" ? 0 : FAST),
    "cluster-pairs",
    "nodes 1 and 2 fail together",
  ],
  [
    "a fault at full size only",
    4,
    (nodes) => (nodes.length > 2 ? 0 : FAST),
    "cluster-all-reduce",
    "node 0: no route",
  ],
])("with %s it fails, and blames no node", async ([, nodeCount, bandwidth, id, text]) => {
  const { bad, checks } = await simulate(nodeCount, bandwidth);
  expect(bad).toEqual([]);
  expect(checks[id]).toMatchObject({ status: "fail", message: expect.stringContaining(text) });
});

test("a node 0 that loses all others suspects itself", async () => {
  expect((await simulate(4, () => FAST, { silent: [1, 2, 3] })).bad).toEqual(["0 lost"]);
});

test("a node with fewer devices is left out", async () => {
  const { checks, verdict } = await simulate(4, () => FAST, { own: { 0: { processes: 7 } } });
  expect(checks["cluster-nodes"].message).toMatch(
    /^node 0 has 7 workers on nccl, the other 3 have 8/,
  );
  expect(verdict.cluster).toMatchObject({ workers: 24, pairBusGBps: [null, 40, 40, 40] });
});

test("--skip-check lets a slow node pass", async () => {
  const { bad, checks } = await simulate(4, limitedBy({ 1: 1e6 }), {
    args: ["--skip-check", "cluster-speed"],
  });
  expect([bad, checks["cluster-speed"].status]).toEqual([[], "skip"]);
});

test("the verdict on 4096 nodes, of which many are bad, fits into one message", async () => {
  const limits = range(4096).map((rank) => (rank % 8 === 0 ? 0 : FAST + rank * 1e6));
  const { verdict } = await simulate(4096, limitedBy(limits));
  const message = { type: "request", id: 1, method: RESULT.name, params: verdict };
  expect(parse(RESULT.params, verdict)).toEqual(verdict);
  expect(JSON.stringify(message).length).toBeLessThan(SOCKET_OPTIONS.maxPayload);
});
