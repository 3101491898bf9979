import { once } from "node:events";
import net from "node:net";
import * as v from "valibot";
import { expect, test } from "vitest";
import { STATUS } from "../../agent/job/status.ts";
import { Handlers } from "../../agent/rpc/requests.ts";
import { askAgent, askWithKey, servePrivate } from "../../agent/rpc/sockets.ts";
import { startAgent } from "../support/agent.ts";

const DOUBLE = { name: "double", params: v.number(), result: v.number(), timeoutMs: 60_000 };
const serve = (factor, { signal } = new AbortController()) =>
  servePrivate(
    new Handlers().on(DOUBLE, (number) => factor * number),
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
  const key = servePrivate(handlers, attempt.signal);
  expect(await askWithKey(key, { ...DOUBLE, timeoutMs: Infinity }, 1)).toBeUndefined();
  handlers.on(DOUBLE, () => 2);
  expect(await askWithKey(key, DOUBLE, 1)).toBeUndefined();
});

test.for([
  ["what is no request", "GET / HTTP/1.1\r\n"],
  ["a line without end", "x".repeat(2 ** 21)],
])("a client that sends %s is dropped", async ([, text]) => {
  const key = serve(2);
  const socket = net.connect(`\0trainagent-job-${key.split(".")[0]}`.padEnd(108, "."));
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
  expect(await askAgent(agent.child.pid, STATUS, null)).toMatchObject({ phase: "training" });
  expect(await askAgent(agent.child.pid, end, { pid: 7 })).toBeUndefined();
  expect(await askWithKey(key, end, { pid: 7 })).toEqual(143);
});
