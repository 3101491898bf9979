import type { Duplex } from "node:stream";
import { WebSocket } from "ws";
import { errorCode } from "../base/errors.ts";
import { joinEndpoint } from "../base/text.ts";
import { decode, MAX_ANSWER_BYTES, parse } from "../rpc/schemas.ts";
import { isProven, makeNonce, NONCE_HEADER, prove, reception, type Key } from "./handshake.ts";
import type { Link } from "./listener.ts";
import { send, SOCKET_OPTIONS } from "./wire.ts";

/** The longest that a node pauses between two calls to an address that refuses it. */
export const RETRY_MS = 250;
/** PyTorch's store accepts a connection and never answers it. */
const HANDSHAKE_MS = 5000;
/** Node 0 greets one caller after another, and one that gave up would only queue again. */
const MS_PER_PEER = 2;
export const REFUSED = "refused the connection (its agent has not started)";

export interface DialOptions {
  address: string;
  port: number;
  key: Key;
  greeting: object;
  signal: AbortSignal;
  /** How many others may be calling too. */
  expectedPeers?: number;
}

/** A link on which both sides have proved themselves, or else why there is none. */
export function dial(options: DialOptions): Promise<Link | string> {
  const { address, port, key, greeting, signal, expectedPeers = 0 } = options;
  const endpoint = joinEndpoint(address, port);
  const socket = new WebSocket(`ws://${endpoint}/trainagent`, {
    ...SOCKET_OPTIONS,
    maxPayload: MAX_ANSWER_BYTES,
  });
  const nonces = { listener: "", caller: makeNonce() };
  let connection: Duplex | undefined;
  return new Promise((resolve) => {
    const finish = (result: Link | string): void => {
      clearTimeout(timer);
      signal.removeEventListener("abort", hangUp);
      socket.off("close", onClose);
      if (typeof result === "string") socket.terminate();
      resolve(typeof result === "string" ? `${endpoint} ${result}` : result);
    };
    const hangUp = (): void => finish("was not waited for");
    const onClose = (): void => finish("was here, and left");
    const timer = setTimeout(
      () => finish("does not answer (a firewall, or training that began without this node)"),
      HANDSHAKE_MS + expectedPeers * MS_PER_PEER,
    );
    signal.addEventListener("abort", hangUp);

    socket.on("close", onClose);
    socket.on("error", (error) => (connection ? onClose() : finish(describeError(error))));
    socket.once("upgrade", (response) => {
      connection = response.socket;
      nonces.listener = String(response.headers[NONCE_HEADER]);
    });
    socket.once("open", () =>
      send(socket, { ...greeting, nonce: nonces.caller, proof: prove(key, "caller", nonces) }),
    );
    socket.once("message", (data) => {
      const answer = parse(reception, decode(data as Buffer));
      if (!answer || !connection) return finish("answers, but not as trainagent");
      if (answer.type === "refused") return finish(describeRefusal(answer.hasKey, key));
      const isGenuine = isProven(answer.proof, key, "listener", nonces);
      finish(isGenuine ? { socket, connection, address } : describeRefusal(false, key));
    });
  });
}

function describeRefusal(hasKey: boolean, ownKey: Key): string {
  if (!hasKey) return "does not hold the token that this node has";
  return ownKey === null
    ? "asks for a token, and this node has none (set TRAINAGENT_TOKEN or --token-file)"
    : "has another token than this node";
}

function describeError(error: Error): string {
  const code = errorCode(error);
  if (code === "ECONNREFUSED") return REFUSED;
  if (code === undefined || code === "ECONNRESET" || code.startsWith("HPE_")) {
    return "answers, but not as trainagent (another program, or training that began without this node)";
  }
  return `can't be reached (${code})`;
}
