// The pod's local sockets. They are abstract, so they need no writable folder and leave nothing
// behind. But they have no permissions either, so the kernel is asked who each client is. What
// changes a job is served on the private one, where the first line must be a key.
import { randomUUID } from "node:crypto";
import { readFileSync, readlinkSync } from "node:fs";
import { connect, createServer, type Socket } from "node:net";
import { orUndefined } from "../base/errors.ts";
import type { Clients } from "./clients.ts";
import { Connection, type Service } from "./connection.ts";
import type { Handlers, Method } from "./requests.ts";

/** Node 20 pads an abstract name to this length, and other programs don't. So we fill it ourselves. */
const NAME_LENGTH = 107;

const addressOf = (name: string): string => `\0${name.padEnd(NAME_LENGTH, ".")}`;
const addressFor = (key: string): string => addressOf(`trainagent-job-${key.split(".")[0]}`);

/** Pods on the host network share these names, so each carries its container's mount namespace. */
function publicPrefix(): string {
  const namespace = orUndefined(() => readlinkSync("/proc/self/ns/mnt")) ?? "";
  return `trainagent-${namespace.replace(/\D/g, "")}-`;
}

/** For `trainagent status` and its kin, which `kubectl exec` starts without the job's variables. */
export function servePublic(handlers: Handlers, clients: Clients): void {
  serve(addressOf(publicPrefix() + String(process.pid)), { handlers, clients });
}

/** For one attempt's processes. Gives the key, which is the socket's name, a dot and a secret. */
export function servePrivate(handlers: Handlers, clients: Clients, signal: AbortSignal): string {
  const key = `${randomUUID()}.${randomUUID()}`;
  serve(addressFor(key), { handlers, clients, key }, signal);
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

function serve(path: string, service: Service, signal?: AbortSignal): void {
  const { clients, key } = service;
  const sockets = new Set<Socket>();
  const server = createServer((socket) => {
    // Where the user can't be told, only the key is proof: no other user can read it.
    if (!(clients.isOwn(socket) ?? key !== undefined)) return void socket.destroy();
    sockets.add(socket.on("close", () => sockets.delete(socket)));
    clients.add(new Connection(socket, service));
  });
  server.on("error", () => undefined).listen({ path, signal });
  signal?.addEventListener("abort", () => sockets.forEach((each) => each.destroy()));
}

function askOnce<P, R>(socket: Socket, method: Method<P, R>, params: P): Promise<R | undefined> {
  return new Connection(socket).endpoint.request(method, params).finally(() => socket.destroy());
}
