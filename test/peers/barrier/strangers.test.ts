// What someone who is not of the job can do to it: nothing.
import { once } from "node:events";
import net from "node:net";
import fc from "fast-check";
import { expect, onTestFinished, test } from "vitest";
import { WebSocket, WebSocketServer } from "ws";
import { readJobState, readNodeReport } from "../../../agent/job/state/messages.ts";
import {
  makeHello,
  EMPTY_IDENTITY,
  readServerMessage,
  readHello,
} from "../../../agent/peers/barrier/messages.ts";
import { exitCodes, loopbackJob } from "../../support/agent.ts";
import { fileWith } from "../../support/files.ts";

const TRAIN = ["sh", "-c", 'echo "trained [$TRAINAGENT_TOKEN]"'];
const WITH_TOKEN = { env: { TRAINAGENT_TOKEN: "open sesame" } };
const HELLO = makeHello(
  { ...EMPTY_IDENTITY, name: "guest", nodeRank: 1, nodeCount: 2, processesPerNode: 1 },
  "i",
);
const REPORT = { type: "report", stage: "ended", canReconnect: true };
const FAILURE = {
  kind: "failed",
  nodeRank: 1,
  nodeName: "guest",
  rank: 1,
  status: 1,
  signature: null,
};

async function call(port, ...messages) {
  const socket = new WebSocket(`ws://127.0.0.1:${port}`).on("error", () => {});
  onTestFinished(() => socket.terminate());
  const heard = [];
  socket.on("message", (data) => heard.push(JSON.parse(data)));
  await once(socket, "open");
  const say = (message) => socket.send(JSON.stringify(message));
  messages.forEach(say);
  const next = async (type) => {
    while (!heard.some((each) => each.type === type)) await once(socket, "message");
    return heard.find((each) => each.type === type);
  };
  return { socket, say, next, heard };
}

test("with a token, nobody without it can end the wait or join", async () => {
  const { node, port } = await loopbackJob(2);
  const master = node(0, TRAIN, WITH_TOKEN);
  await master.printed("waiting");
  for (const trick of [
    { failure: "boo" },
    { nodeRank: 0 },
    { protocol: 99 },
    { proof: "0".repeat(64) },
  ]) {
    const { socket, heard } = await call(port, { ...HELLO, ...trick });
    await once(socket, "close");
    expect(heard).toEqual([{ type: "refused", hasKey: true }]);
  }
  await node(1, TRAIN).printed("asks for a token, and this node has none");
  await node(1, TRAIN, { env: { TRAINAGENT_TOKEN: "wrong" } }).printed("has another token");
  await master.printed("turned away box-1 at 127.0.0.1: its token is not this job's");

  const nodes = [master, node(1, ["--token-file", fileWith("\ufeffopen sesame\r\n"), ...TRAIN])];
  expect(await exitCodes(nodes)).toEqual([0, 0]);
  expect(master.output()).toMatch(/^trained \[\]$/m);
});

test("a barrier that gives up names the node whose token is wrong", async () => {
  const { node } = await loopbackJob(2);
  const stranger = node(1, TRAIN, { env: { TRAINAGENT_TOKEN: "wrong" } });
  await stranger.printed("waiting");
  const master = node(0, ["--barrier-timeout=3", ...TRAIN], WITH_TOKEN);
  await master.printed("gave up after");
  await exitCodes([master]);
  expect(master.output()).toMatch(/gave up after[^]*node 1.*: was turned away, since its token/);
});

test("the token never crosses the network, and a recorded greeting is no use", async () => {
  const [{ node, port }, tap] = [await loopbackJob(3), await loopbackJob(3)];
  let greeting;
  const impostor = new WebSocketServer({ port: tap.port }).on("connection", (socket) =>
    socket.on("message", (data) => {
      greeting = JSON.parse(data);
      socket.send(JSON.stringify({ type: "welcome", proof: greeting.proof }));
      socket.send(JSON.stringify({ type: "end", reason: "disagreement", text: "boo" }));
    }),
  );
  onTestFinished(() => impostor.close());
  await tap.node(1, TRAIN, WITH_TOKEN).printed("does not hold the token");
  expect(JSON.stringify(greeting)).not.toContain("sesame");

  await node(0, TRAIN, WITH_TOKEN).printed("waiting");
  expect(await (await call(port, greeting)).next("refused")).toBeDefined();
});

test("the reconnect port admits only holders of the barrier's secret", async () => {
  const { node, port } = await loopbackJob(2);
  const master = node(0, ["cat"]);
  await master.printed("waiting");
  const peer = await call(port, HELLO);
  const { reconnect } = await peer.next("go");

  const failed = { ...REPORT, cause: { ...FAILURE, lines: [] } };
  await once((await call(reconnect.port, { type: "back", nodeRank: 1 }, failed)).socket, "close");
  await once(net.connect(reconnect.port, "127.0.0.1").end(Buffer.alloc(99, 255)).resume(), "close");
  peer.say({ ...REPORT, cause: null, stage: "leaving" });
  master.child.stdin.end();
  expect(await exitCodes([master])).toEqual([0]);
});

test("a stranger that pings instead of greeting is dropped at the first ping", async () => {
  const { node, port } = await loopbackJob(2);
  await node(0, TRAIN).printed("waiting");
  const { socket } = await call(port);
  let pongs = 0;
  socket.on("pong", () => ++pongs < 5 && socket.ping()).ping();
  await once(socket, "close");
  expect(pongs).toBeLessThanOrEqual(1);
});

test("a peer's text can't carry escapes or forged lines into the log", async () => {
  const { node, port } = await loopbackJob(2);
  const master = node(0, ["cat"]);
  await master.printed("waiting");
  const peer = await call(port, HELLO);
  await peer.next("go");
  peer.say({ ...REPORT, cause: "malformed" });
  const lines = ["\u001b[2Jwiped\u009b0m\n[trainagent] forged $(touch x)", "y".repeat(9000)];
  peer.say({ ...REPORT, stage: "leaving", cause: { ...FAILURE, lines } });
  const { code, stderr } = await master.done;
  expect(code).toBe(202);
  expect(stderr).toContain("  |  [2Jwiped 0m [trainagent] forged $(touch x)\n");
  expect(stderr).not.toMatch(/y{500}/);
});

test("any JSON is read or refused, and never throws", () => {
  const valid = [HELLO, { ...REPORT, cause: { ...FAILURE, lines: [] } }];
  const mutated = fc
    .tuple(fc.constantFrom(...valid), fc.nat(), fc.jsonValue())
    .map(([message, at, value]) => {
      const keys = Object.keys(message);
      return { ...message, [keys[at % keys.length]]: value };
    });
  const property = fc.property(fc.oneof(fc.jsonValue(), mutated), (message) => {
    for (const read of [readHello, readServerMessage, readNodeReport, readJobState])
      expect(JSON.stringify(read(message) ?? "")).not.toMatch(/\\u00[01]/);
  });
  fc.assert(property, { seed: 3, numRuns: 2000 });
  expect([readHello(valid[0]), readNodeReport(valid[1])]).toEqual(valid);
});
