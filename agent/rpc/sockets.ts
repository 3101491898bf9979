// The pod's local socket: requests and responses, one JSON object a line. It is an abstract Unix
// socket, which needs no writable folder and leaves nothing behind. Anyone in the network namespace
// can connect, so what changes a job is served on a second one, where the first line must be a key.
import { randomUUID } from "node:crypto";
import { readFileSync, readlinkSync } from "node:fs";
import { connect, createServer, type Socket } from "node:net";
import { orUndefined } from "../base/errors.ts";
import { Endpoint, type Handlers, type Method } from "./requests.ts";
import { decode, MAX_ANSWER_BYTES } from "./schemas.ts";

/** Node 20 pads an abstract name to this length, and other programs don't. So we fill it ourselves. */
const NAME_LENGTH = 107;
const MAX_LINE_LENGTH = 2 ** 20;
const MAX_CONNECTIONS = 2048;
const KEY_MS = 5000;

const addressOf = (name: string): string => `\0${name.padEnd(NAME_LENGTH, ".")}`;
const addressFor = (key: string): string => addressOf(`trainagent-job-${key.split(".")[0]}`);

/** Pods on the host network share these names, so each carries its container's mount namespace. */
function publicPrefix(): string {
  const namespace = orUndefined(() => readlinkSync("/proc/self/ns/mnt")) ?? "";
  return `trainagent-${namespace.replace(/\D/g, "")}-`;
}

/** For `trainagent status` and its kin, which `kubectl exec` starts without the job's variables. */
export function servePublic(handlers: Handlers): void {
  listenOn(addressOf(publicPrefix() + String(process.pid)), (socket) => attach(socket, handlers));
}

/** For one attempt's processes. Gives the key, which is the socket's name, a dot and a secret. */
export function servePrivate(handlers: Handlers, signal: AbortSignal): string {
  const key = `${randomUUID()}.${randomUUID()}`;
  const sockets = new Set<Socket>();
  const onConnection = (socket: Socket): void => {
    sockets.add(socket.on("close", () => sockets.delete(socket)));
    attach(socket, handlers, key);
  };
  listenOn(addressFor(key), onConnection, signal);
  signal.addEventListener("abort", () => sockets.forEach((each) => each.destroy()));
  return key;
}

/** One request to the agent that gave out this key. */
export function askWithKey<P, R>(
  key: string,
  method: Method<P, R>,
  params: P,
): Promise<R | undefined> {
  const socket = connect(addressFor(key));
  socket.write(`${JSON.stringify(key)}\n`);
  return askOnce(socket, method, params);
}

export function askAgent<P, R>(
  pid: number,
  method: Method<P, R>,
  params: P,
): Promise<R | undefined> {
  return askOnce(connect(addressOf(publicPrefix() + String(pid))), method, params);
}

/** The pids of the agents in this container. Some sandboxes list no sockets, so PID 1 is a guess. */
export function listAgents(): { listed: number[]; candidates: number[] } {
  const sockets = orUndefined(() => readFileSync("/proc/net/unix", "latin1")) ?? "";
  const names = sockets.matchAll(new RegExp(`@${publicPrefix()}(\\d+)`, "g"));
  const listed = [...names].map(([, pid]) => Number(pid));
  return { listed, candidates: [...new Set([1, ...listed])] };
}

function listenOn(
  path: string,
  onConnection: (socket: Socket) => void,
  signal?: AbortSignal,
): void {
  const server = createServer(onConnection).on("error", () => undefined);
  server.maxConnections = MAX_CONNECTIONS;
  server.listen({ path, signal });
}

function askOnce<P, R>(socket: Socket, method: Method<P, R>, params: P): Promise<R | undefined> {
  return attach(socket)
    .request(method, params)
    .finally(() => socket.destroy());
}

/** Whoever breaks the format, sends too long a line or reads no responses is dropped. */
function attach(socket: Socket, handlers?: Handlers, key?: string): Endpoint {
  const endpoint = new Endpoint((message) => {
    if (socket.writableLength > MAX_LINE_LENGTH) socket.destroy();
    else socket.write(`${JSON.stringify(message)}\n`);
  }, handlers);
  let awaitsKey = key !== undefined;
  const accept = (message: unknown): boolean => {
    if (!awaitsKey) return endpoint.receive(message);
    awaitsKey = message !== key;
    return !awaitsKey;
  };
  // Only an agent's answer can be as large as a job, and an agent is the side that has handlers.
  const maxLength = handlers ? MAX_LINE_LENGTH : MAX_ANSWER_BYTES;
  let rest = "";
  socket.setEncoding("utf8").on("data", (text: string) => {
    const [first = "", ...others] = text.split("\n");
    const lines = [rest + first, ...others];
    rest = lines.pop() ?? "";
    if (rest.length > maxLength || !lines.every((line) => accept(decode(line)))) socket.destroy();
  });
  if (awaitsKey) socket.setTimeout(KEY_MS, () => awaitsKey && socket.destroy());
  socket.on("error", () => undefined).on("close", () => endpoint.close());
  return endpoint;
}
