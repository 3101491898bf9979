// The budget of the sockets' clients, with real sockets that this process serves.
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import net from "node:net";
import * as v from "valibot";
import { expect, onTestFinished, test } from "vitest";
import { placesForClients } from "../../agent/prepare/open-files.ts";
import { Clients } from "../../agent/rpc/clients.ts";
import { Connection } from "../../agent/rpc/connection.ts";
import { Handlers } from "../../agent/rpc/requests.ts";

const method = (name) => ({ name, params: v.any(), result: v.any(), timeoutMs: Infinity });
const [ECHO, WAIT, HELLO] = ["echo", "wait", "hello"].map(method);
const line = ({ name }, id, params = null) =>
  `${JSON.stringify({ type: "request", id, method: name, params })}\n`;

/** `join` gives a client once the server has taken it, with the server's end as `served`. */
async function serve({ places = 100, deadlineMs = 600_000, handlers = new Handlers() } = {}) {
  const clients = new Clients({ places: () => places, isOwn: () => true }, deadlineMs);
  handlers
    .on(ECHO, (params) => params)
    .on(WAIT, () => new Promise(() => {}))
    .on(HELLO, (_, caller) => void caller.request(WAIT, null));
  const path = `\0trainagent-test-${randomUUID()}`;
  const server = net.createServer().listen(path);
  onTestFinished(() => void server.close());
  return async ({ hasKey = true, first = ECHO } = {}) => {
    const socket = net.connect(path);
    onTestFinished(() => void socket.destroy());
    const [accepted] = await once(server, "connection");
    const served = new Connection(accepted, { handlers, clients, key: "key" });
    clients.add(served);
    const { endpoint } = new Connection(socket);
    const closed = new Promise((resolve) => accepted.on("close", resolve));
    const isServed = async () => (await endpoint.request(ECHO, 1)) === 1;
    if (hasKey) {
      socket.write(`"key"\n${line(first, 0)}`);
      await isServed();
    }
    return { socket, served, endpoint, closed, isServed };
  };
}

test.for([
  [256, 1, 63],
  [1024, 800, 56],
  [2 ** 20, 1000, 512],
  [Infinity, 1, 512],
])("%d files and %i links leave %i places", ([files, links, places]) => {
  expect(placesForClients(files, links)).toBe(places);
});

test("idle clients make room, oldest first, but a rank and a waiting launch stay", async () => {
  const join = await serve({ places: 4 });
  const all = [await join({ first: HELLO }), await join({ first: WAIT })];
  for (let count = 0; count < 4; count++) all.push(await join());
  const served = await Promise.all(all.map((each) => each.isServed()));
  expect(served).toEqual([true, true, false, false, true, true]);
});

test("a crowd without the key pushes out only its own kind", async () => {
  const join = await serve({ places: 4 });
  const [hook, stranger] = [await join(), await join({ hasKey: false })];
  for (let count = 0; count < 20; count++) await join({ hasKey: false });
  await stranger.closed;
  expect([await hook.isServed(), await (await join()).isServed()]).toEqual([true, true]);
});

test("the deadline for the key is not put off by sending", async () => {
  const join = await serve({ deadlineMs: 300 });
  const [hook, stranger] = [await join(), await join({ hasKey: false })];
  const drip = setInterval(() => stranger.socket.write(" "), 10);
  await stranger.closed;
  clearInterval(drip);
  expect(await hook.isServed()).toBe(true);
});

test("unfinished lines share one budget of memory, and a client that holds none stays", async () => {
  const join = await serve();
  const hook = await join();
  const hoarders = [];
  for (let count = 0; count < 8; count++) hoarders.push(await join());
  for (const { socket } of hoarders) socket.write("x".repeat(1_000_000));
  await Promise.race(hoarders.map(({ closed }) => closed));
  const kept = hoarders.filter(({ served }) => !served.socket.destroyed);
  expect(kept.reduce((sum, { served }) => sum + served.heldBytes, 0)).toBeLessThan(5 * 2 ** 20);
  expect(await hook.isServed()).toBe(true);
});

test("answers that nobody reads count too, and one of many megabytes still arrives", async () => {
  const [LARGE, text] = [method("large"), "é".repeat(3_000_000)];
  const join = await serve({ handlers: new Handlers().on(LARGE, () => text) });
  const [deaf, reader] = [await join(), await join()];
  deaf.socket.read = () => null;
  deaf.socket.write(line(LARGE, 9));
  await expect.poll(() => deaf.served.heldBytes, { timeout: 30_000 }).toBeGreaterThan(5_000_000);
  expect((await reader.endpoint.request(LARGE, null)) === text).toBe(true);
  await deaf.closed;
});

test("a client's thousand requests don't come before another's one", async () => {
  const COUNT = method("count");
  let count = 0;
  const join = await serve({ handlers: new Handlers().on(COUNT, () => ++count) });
  const [flooder, other] = [await join(), await join()];
  flooder.socket.write(Array.from({ length: 1000 }, (_, id) => line(COUNT, id + 9)).join(""));
  expect(await other.endpoint.request(COUNT, null)).toBeLessThan(100);
});
