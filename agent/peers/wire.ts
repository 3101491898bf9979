// Messages on a WebSocket between two agents.
import type { WebSocket } from "ws";
import { deferred, within } from "../base/waiting.ts";

const PONG_MS = 3000;

export const SOCKET_OPTIONS = {
  maxPayload: 128 * 1024,
  perMessageDeflate: false,
  // One message a tick, so that a link can change hands between two of them without losing one.
  allowSynchronousEvents: false,
} as const;

/** Node 0 sends one message to thousands. */
const encoded = new WeakMap<object, Buffer>();

export function send(socket: WebSocket, message: object): void {
  const json = encoded.get(message) ?? Buffer.from(JSON.stringify(message));
  encoded.set(message, json);
  // A failed send shows as a closed link, which is handled there.
  socket.send(json, { binary: false }, () => undefined);
}

export function sendLast(socket: WebSocket, message: object): void {
  send(socket, message);
  socket.close();
}

export async function answersPing(socket: WebSocket): Promise<boolean> {
  const { promise, resolve } = deferred<boolean>();
  const [yes, no] = [(): void => resolve(true), (): void => resolve(false)];
  socket.on("pong", yes).on("close", no);
  socket.ping(undefined, undefined, (error?: Error | null) => error && no());
  const hasAnswered = await within(PONG_MS, promise);
  socket.off("pong", yes).off("close", no);
  return hasAnswered ?? false;
}
