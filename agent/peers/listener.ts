import { once } from "node:events";
import { createServer, type IncomingMessage } from "node:http";
import type { AddressInfo, Socket } from "node:net";
import type { Duplex } from "node:stream";
import { WebSocketServer, type WebSocket } from "ws";
import { errorCode } from "../base/errors.ts";
import { decode, parse } from "../rpc/schemas.ts";
import { credentials, isProven, makeNonce, NONCE_HEADER, prove, type Key } from "./handshake.ts";
import { send, sendLast, SOCKET_OPTIONS } from "./wire.ts";

const GREETING_MS = 10_000;
/** Beyond them the oldest goes, so that idle connections can't use up the agent's files. */
const MAX_UNAUTHENTICATED = 200;
const BACKLOG = 16_384;

export interface Listener {
  port: number;
  /** Frees the port at once and drops the strangers. The peers' links stay open. */
  close(): void;
}

export interface ListenOptions<Greeting> {
  key: Key;
  /** How many callers may rightly come at once. */
  expectedPeers: number;
  read(firstMessage: unknown): Greeting | undefined;
  admit(greeting: Greeting, link: Link): void;
  /** A well-formed greeting, from someone who lacks the key. */
  refused?(greeting: Greeting, address: string | undefined): void;
}

export interface Link {
  socket: WebSocket;
  /** The TCP connection under it, which knows why it ended. */
  connection: Duplex;
  address: string | undefined;
  /** On the listener's side, the address that was called. */
  ownAddress?: string;
}

/** Undefined while something else holds the port. Only those who greet with the key get through. */
export async function listen<Greeting>(
  port: number,
  options: ListenOptions<Greeting>,
): Promise<Listener | undefined> {
  const unauthenticated = new Set<Duplex>();
  const nonces = new WeakMap<IncomingMessage, string>();
  const upgrader = new WebSocketServer({
    ...SOCKET_OPTIONS,
    noServer: true,
    clientTracking: false,
  });
  upgrader.on("headers", (headers, request) =>
    headers.push(`${NONCE_HEADER}: ${nonces.get(request)}`),
  );
  const server = createServer((_, response) => {
    response.writeHead(426, { connection: "close" }).end("trainagent is waiting for its peers\n");
  });

  server.on("connection", (connection: Socket) => {
    const [oldest] = unauthenticated.add(connection);
    if (oldest && unauthenticated.size > options.expectedPeers + MAX_UNAUTHENTICATED)
      unauthenticated.delete(oldest.destroy());
    const timer = setTimeout(
      () => unauthenticated.has(connection) && connection.destroy(),
      GREETING_MS,
    );
    connection.on("close", () => {
      clearTimeout(timer);
      unauthenticated.delete(connection);
    });
  });
  server.on("upgrade", (request, connection, head) => {
    const nonce = makeNonce();
    nonces.set(request, nonce);
    const address = unmapped(request.socket.remoteAddress);
    const ownAddress = unmapped(request.socket.localAddress);
    upgrader.handleUpgrade(request, connection, head, (socket) => {
      socket.on("error", () => socket.terminate());
      // The answers would pile up behind a stranger that reads none.
      socket.on("ping", () => unauthenticated.has(connection) && socket.terminate());
      socket.once("message", (data) => {
        const link = { socket, connection, address, ownAddress };
        const isAdmitted = receive(decode(data as Buffer), nonce, link, options);
        if (isAdmitted) unauthenticated.delete(connection);
      });
    });
  });

  try {
    // Without a host, Node listens on :: where there is IPv6, and else on 0.0.0.0.
    await once(server.listen({ port, backlog: BACKLOG }), "listening");
  } catch (error) {
    if (errorCode(error) === "EADDRINUSE") return undefined;
    throw error;
  }
  // A failed accept costs one caller one try.
  server.on("error", () => undefined);
  return {
    port: (server.address() as AddressInfo).port,
    close() {
      server.close();
      for (const connection of unauthenticated) connection.destroy();
    },
  };
}

/** A listener on :: shows an IPv4 address in IPv6's form. */
const unmapped = (address?: string): string | undefined => address?.replace(/^::ffff:/, "");

function receive<Greeting>(
  message: unknown,
  nonce: string,
  link: Link,
  door: ListenOptions<Greeting>,
): boolean {
  const [greeting, shown] = [door.read(message), parse(credentials, message)];
  if (greeting === undefined || !shown) {
    link.socket.terminate();
    return false;
  }
  const nonces = { listener: nonce, caller: shown.nonce };
  if (!isProven(shown.proof, door.key, "caller", nonces)) {
    door.refused?.(greeting, link.address);
    sendLast(link.socket, { type: "refused", hasKey: door.key !== null });
    return false;
  }
  // The welcome and the first answer then take one packet.
  link.connection.cork();
  process.nextTick(() => link.connection.uncork());
  send(link.socket, { type: "welcome", proof: prove(door.key, "listener", nonces) });
  door.admit(greeting, link);
  return true;
}
