import { once } from "node:events";
import net from "node:net";
import * as v from "valibot";
import { expect, test } from "vitest";
import { STATUS } from "../../agent/job/status.ts";
import { Clients } from "../../agent/rpc/clients.ts";
import { Handlers } from "../../agent/rpc/requests.ts";
import { askAgent, askWithKey, servePrivate, servePublic } from "../../agent/rpc/sockets.ts";
import { start, startAgent } from "../support/agent.ts";
import { fixture, needs } from "../support/machine.ts";
import { privateName, publicName } from "../support/sockets.ts";

const DOUBLE = { name: "double", params: v.number(), result: v.number(), timeoutMs: 60_000 };
const clients = new Clients({ places: () => 100, isOwn: () => true });
const serve = (factor, { signal } = new AbortController()) =>
  servePrivate(
    new Handlers().on(DOUBLE, (number) => factor * number),
    clients,
    signal,
  );

test("only the holder of a job's key is answered, and by that job", async () => {
  const [key, otherKey] = [serve(2), serve(3)];
  expect([await askWithKey(key, DOUBLE, 1), await askWithKey(otherKey, DOUBLE, 1)]).toEqual([2, 3]);
  const [[name], [, otherSecret]] = [key.split("."), otherKey.split(".")];
  for (const wrong of [name, `${name}.${otherSecret}`, ""])
    expect(await askWithKey(wrong, DOUBLE, 1)).toBeUndefined();
});

test("a key is void once its attempt is over, also for a caller that waits", async () => {
  const attempt = new AbortController();
  const handlers = new Handlers().on(DOUBLE, () => new Promise(() => attempt.abort()));
  const key = servePrivate(handlers, clients, attempt.signal);
  expect(await askWithKey(key, { ...DOUBLE, timeoutMs: Infinity }, 1)).toBeUndefined();
  handlers.on(DOUBLE, () => 2);
  expect(await askWithKey(key, DOUBLE, 1)).toBeUndefined();
});

test.for([
  ["what is no request", "GET / HTTP/1.1\r\n"],
  ["a line without end", "x".repeat(2 ** 21)],
])("a client that sends %s is dropped", async ([, text]) => {
  const key = serve(2);
  const socket = net.connect(`\0${privateName(key)}`.padEnd(108, "."));
  await once(socket, "connect");
  socket
    .on("error", () => {})
    .resume()
    .write(`"${key}"\n${text}`);
  await new Promise((closed) => socket.on("close", closed));
  expect(await askWithKey(key, DOUBLE, 1)).toBe(2);
});

test("the public socket tells the status, but can't change the job", async () => {
  const agent = startAgent(["sh", "-c", "echo $TRAINAGENT_SOCKET_KEY; cat"]);
  const [key] = await agent.printed("^[\\w-]{36}\\.[\\w-]{36}$");
  const end = { name: "end-launch", result: v.unknown(), timeoutMs: 60_000 };
  const ending = { pid: 7, graceMs: 1000, signal: "SIGTERM" };
  expect(await askAgent(agent.child.pid, STATUS, null)).toMatchObject({ phase: "training" });
  expect(await askAgent(agent.child.pid, end, ending)).toBeUndefined();
  expect(await askWithKey(key, end, ending)).toEqual(143);
});

const ASK = ["python3", fixture("ask_socket.py")];

test.for([
  ["root", "0", "served"],
  ["another user", "65534", "refused"],
])("on both sockets, %s (uid %s) is %s", async ([, uid, result], context) => {
  needs(context, "root", "python");
  const agent = startAgent(["sh", "-c", "echo key $TRAINAGENT_SOCKET_KEY; cat"]);
  const [, key] = await agent.printed("^key (.+)");
  for (const words of [[publicName(agent.child.pid)], [privateName(key), key]])
    expect((await start([...ASK, uid, ...words]).done).stdout).toBe(`${result}\n`);
});

test("a process of the job that has become another user is still served", async (context) => {
  needs(context, "root", "python");
  const line = 'key=$TRAINAGENT_SOCKET_KEY; "$@" 65534 "trainagent-job-${key%.*}" $key; true';
  expect((await startAgent(["sh", "-c", line, "sh", ...ASK]).done).stdout).toBe("served\n");
});

test("where the user can't be told, the key alone admits", async () => {
  const blind = new Clients({ places: () => 100, isOwn: () => undefined });
  const handlers = new Handlers().on(DOUBLE, (number) => 2 * number);
  servePublic(handlers, blind);
  const key = servePrivate(handlers, blind, new AbortController().signal);
  expect(await askAgent(process.pid, DOUBLE, 1)).toBeUndefined();
  expect(await askWithKey(key, DOUBLE, 1)).toBe(2);
});
