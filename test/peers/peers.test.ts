// Requests between nodes, over real links that a real barrier has left open.
import * as v from "valibot";
import { expect, onTestFinished, test } from "vitest";
import { deferred } from "../../agent/base/waiting.ts";
import { EMPTY_IDENTITY } from "../../agent/peers/barrier/messages.ts";
import { Channel } from "../../agent/peers/gather.ts";
import { Peers } from "../../agent/peers/peers.ts";
import { freePort } from "../support/agent.ts";

const NAMES = {
  name: "names",
  params: v.string(),
  result: v.array(v.string()),
  timeoutMs: 60_000,
  whole: v.array(v.string()),
  merge: (results) => results.flat(),
};

async function linkedNodes(nodeCount) {
  const masterPort = await freePort();
  const nodes = Array.from({ length: nodeCount }, () => new Peers());
  onTestFinished(() => Promise.all(nodes.map((node) => node.close())));
  const join = (node, nodeRank) =>
    node.join({
      identity: { ...EMPTY_IDENTITY, name: `box-${nodeRank}`, nodeRank, nodeCount },
      masterAddr: "127.0.0.1",
      masterPort,
      token: null,
      handlers: node.handlers,
      policy: { maxRestarts: 0, peerTimeoutMs: 1, hangTimeoutMs: 1, restartResetMs: 1 },
      compare: () => ({ failures: [], warnings: [] }),
      timeoutMs: 60_000,
      signal: new AbortController().signal,
      log: { info() {} },
    });
  await Promise.all(nodes.map(join));
  return nodes;
}

test("any node can ask the whole job", async () => {
  const nodes = await linkedNodes(3);
  const askers = nodes.map((node, rank) =>
    new Channel(node).answer(NAMES, (prefix) => [prefix + rank]),
  );
  for (const ask of askers)
    expect(await ask("box-")).toEqual({ result: ["box-0", "box-1", "box-2"], silentNodes: [] });
});

test.for([
  ["never answers", () => new Promise(() => {})],
  ["answers nonsense", () => [7]],
])("a node that %s is named as silent", async ([, handler]) => {
  const nodes = await linkedNodes(2);
  const query = { ...NAMES, timeoutMs: 50 };
  new Channel(nodes[1]).answer(query, handler);
  expect(await new Channel(nodes[0]).answer(query, () => ["a"])("")).toEqual({
    result: ["a"],
    silentNodes: [1],
  });
});

test("a handler that never answers on node 0 itself is silent too", async () => {
  const channel = new Channel(new Peers()).on(NAMES, () => new Promise(() => {}));
  expect((await channel.gather({ ...NAMES, timeoutMs: 50 }, "")).silentNodes).toEqual([0]);
});

test("a request is answered only by its own attempt, and only while that lasts", async () => {
  const [leader, follower] = await linkedNodes(2);
  const attempts = [new AbortController(), new AbortController()];
  const channelOf = (node, number) =>
    new Channel(node, { number, signal: attempts[number].signal });
  const askIn = (number) => channelOf(follower, number).ask(0, NAMES, "");
  channelOf(leader, 0).on(NAMES, () => ["first"]);
  expect([await askIn(0), await askIn(1)]).toEqual([["first"], undefined]);
  attempts[0].abort();
  channelOf(leader, 1).on(NAMES, () => ["second"]);
  expect([await askIn(0), await askIn(1)]).toEqual([undefined, ["second"]]);
});

test("a question that needs a link does not wait for a node whose link has closed", async () => {
  const [leader, follower] = await linkedNodes(2);
  const closed = deferred();
  leader.links.listen(({ type }) => type === "link-closed" && closed.resolve());
  await Promise.all([follower.close(), closed.promise]);
  const urgent = { ...NAMES, timeoutMs: Infinity, needsLink: true };
  expect(await new Channel(leader).on(NAMES, () => ["a"]).gather(urgent, "")).toEqual({
    answers: new Map([[0, ["a"]]]),
    silentNodes: [1],
  });
});

test("an unknown method and bad parameters are refused at once", async () => {
  const [leader, follower] = await linkedNodes(2);
  const forever = { ...NAMES, timeoutMs: 2 ** 30 };
  expect(await leader.ask(1, forever, "")).toBeUndefined();
  follower.handlers.on(NAMES, () => ["ran"]);
  expect(await leader.ask(1, forever, 7)).toBeUndefined();
  expect(await leader.ask(1, forever, "")).toEqual(["ran"]);
});

test("a request outlasts a broken link, and is carried out once", async () => {
  const [leader, follower] = await linkedNodes(2);
  const reopened = deferred();
  leader.links.listen(({ type }) => type === "link-opened" && reopened.resolve());
  let calls = 0;
  follower.handlers.on(NAMES, async () => {
    calls++;
    follower.links.first.socket.terminate();
    await reopened.promise;
    return ["late"];
  });
  expect(await leader.ask(1, NAMES, "")).toEqual(["late"]);
  expect(calls).toBe(1);
});
