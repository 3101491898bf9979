// The links that the barrier leaves open: node 0 has one to every other node. They carry messages
// and are made anew when they break. What a message or a break means is for the listener to say.
import * as v from "valibot";
import { errorCode } from "../base/errors.ts";
import { pause, within } from "../base/waiting.ts";
import { Endpoint, type Handlers, type Method } from "../rpc/requests.ts";
import { count, decode, parse } from "../rpc/schemas.ts";
import { dial, RETRY_MS } from "./dial.ts";
import { makeNonce, reconnectKey, type Key } from "./handshake.ts";
import { listen, type Link, type Listener } from "./listener.ts";
import { answersPing, send } from "./wire.ts";

const GOODBYE_MS = 1000;
/** So that a thousand nodes don't all call node 0 just as it starts its workers. */
export const TRIAL_SPACING_MS = 5;
/** A port that can't be reached is tried again and again, since the fault may pass. */
const MAX_TRIAL_PAUSE_MS = 60_000;
/** The kernel gave up on a silent link. Unlike a reset, that says nothing of the other agent. */
const GAVE_UP = ["ETIMEDOUT", "EHOSTUNREACH", "ENETUNREACH"];

/** Where a broken link is made anew, and the secret that admits a node there. */
export type Reconnect = { port: number; secret: string } | null;

export type LinkEvent =
  | { type: "message"; nodeRank: number; message: unknown }
  | { type: "link-opened"; nodeRank: number }
  | { type: "link-closed"; nodeRank: number; isReset?: boolean }
  | { type: "port-tried"; canReconnect: boolean };

export abstract class Links {
  private readonly byRank = new Map<number, Link>();
  protected readonly over = new AbortController();
  private onEvent: ((event: LinkEvent) => void) | undefined;
  private readonly early: LinkEvent[] = [];
  private readonly endpoints = new Map<number, Endpoint>();

  constructor(private readonly handlers: Handlers) {}

  /** The listener also gets the events that came before it. */
  listen(onEvent: (event: LinkEvent) => void): void {
    this.onEvent = onEvent;
    for (const event of this.early.splice(0)) onEvent(event);
  }

  /** A request outlasts a break of the link, up to its deadline. */
  request<P, R>(nodeRank: number, method: Method<P, R>, params: P): Promise<R | undefined> {
    if (method.needsLink && !this.byRank.has(nodeRank)) return Promise.resolve(undefined);
    return this.endpointFor(nodeRank).request(method, params);
  }

  /** To one node, or to all that this one has a link to. */
  send(message: object, to?: number): void {
    const links = to === undefined ? this.byRank.values() : [this.byRank.get(to)];
    for (const link of links) {
      // Nothing may pile up behind a silent link. A state is sent again, and a request times out.
      if (link?.connection.writable && link.socket.bufferedAmount < 2 ** 20)
        send(link.socket, message);
    }
  }

  /** Tries a new link beside one that has gone silent. */
  redial(): void {
    // Only the side that called can call again.
  }

  async close(): Promise<void> {
    this.over.abort();
    for (const endpoint of this.endpoints.values()) endpoint.close();
    const links = [...this.byRank.values()];
    const closed = links.map(({ socket }) => new Promise((done) => socket.once("close", done)));
    // TCP's own goodbye delivers the last message too, and costs node 0 less than WebSocket's.
    for (const { connection } of links) connection.end();
    await within(GOODBYE_MS, Promise.all(closed));
    for (const { socket } of links) socket.terminate();
  }

  private endpointFor(nodeRank: number): Endpoint {
    const endpoint =
      this.endpoints.get(nodeRank) ??
      new Endpoint((message) => this.send(message, nodeRank), this.handlers);
    this.endpoints.set(nodeRank, endpoint);
    return endpoint;
  }

  protected emit(event: LinkEvent): void {
    if (this.over.signal.aborted) return;
    if (this.onEvent) this.onEvent(event);
    else this.early.push(event);
  }

  adopt(nodeRank: number, link: Link): void {
    const { socket, connection } = link;
    const old = this.byRank.get(nodeRank);
    this.byRank.set(nodeRank, link);
    old?.socket.terminate();
    socket.on("message", (data) => {
      const message = decode(data as Buffer);
      if (!this.endpointFor(nodeRank).receive(message))
        this.emit({ type: "message", nodeRank, message });
    });
    this.endpoints.get(nodeRank)?.resend();
    const onClose = (): void => {
      if (this.byRank.get(nodeRank) !== link) return;
      this.byRank.delete(nodeRank);
      if (!GAVE_UP.includes(errorCode(connection.errored) ?? ""))
        this.emit({ type: "link-closed", nodeRank, isReset: connection.errored !== null });
      this.redial();
    };
    if (socket.readyState === socket.CLOSED) onClose();
    else socket.once("close", onClose);
  }
}

const reconnectGreeting = v.object({ type: v.picklist(["back", "trial"]), nodeRank: count });

/** Node 0's side. The master port is the launcher's now, so it offers another for reconnecting. */
export class LeaderLinks extends Links {
  private readonly secret = makeNonce();
  private listener: Listener | undefined;

  get reconnect(): Reconnect {
    return this.listener ? { port: this.listener.port, secret: this.secret } : null;
  }

  async openReconnectPort(token: Key, nodeCount: number): Promise<void> {
    this.listener = await listen(0, {
      key: reconnectKey(token, this.secret),
      expectedPeers: nodeCount,
      read: (message) => parse(reconnectGreeting, message),
      admit: ({ type, nodeRank }, link) => {
        if (type === "trial" || nodeRank === 0 || nodeRank >= nodeCount) return link.socket.close();
        this.adopt(nodeRank, link);
        this.emit({ type: "link-opened", nodeRank });
      },
    }).catch(() => undefined);
    if (this.over.signal.aborted) this.listener?.close();
  }

  override close(): Promise<void> {
    this.listener?.close();
    return super.close();
  }
}

/** Every other node's side. It calls the address that it met node 0 at, and needs no DNS. */
export class FollowerLinks extends Links {
  private isDialing = false;

  constructor(
    private readonly first: Link,
    private readonly nodeRank: number,
    private readonly reconnect: Reconnect,
    private readonly token: Key,
    handlers: Handlers,
  ) {
    super(handlers);
    this.adopt(0, first);
    void this.testReconnectPort();
  }

  override redial(): void {
    if (!this.isDialing && this.reconnect) void this.keepDialing();
  }

  /** Some platforms route only the master port. Better to know now than after a break. */
  private async testReconnectPort(): Promise<void> {
    await pause(this.nodeRank * TRIAL_SPACING_MS, this.over.signal);
    for (let pauseMs = RETRY_MS; !this.over.signal.aborted; pauseMs *= 2) {
      const link = await this.call("trial");
      if (link && pauseMs > RETRY_MS) this.emit({ type: "port-tried", canReconnect: true });
      if (link) return link.socket.terminate();
      // Where the first link has gone too, it is node 0 that is at fault, not its port.
      if (await answersPing(this.first.socket))
        this.emit({ type: "port-tried", canReconnect: false });
      await pause(Math.min(pauseMs, MAX_TRIAL_PAUSE_MS), this.over.signal);
    }
  }

  private async keepDialing(): Promise<void> {
    const { signal } = this.over;
    this.isDialing = true;
    let link = await this.call("back");
    for (let tries = 1; !link && !signal.aborted; tries++) {
      await pause(Math.min(tries, 8) * RETRY_MS, signal);
      link = await this.call("back");
    }
    this.isDialing = false;
    if (!link || signal.aborted) return link?.socket.terminate();
    this.adopt(0, link);
    this.emit({ type: "link-opened", nodeRank: 0 });
  }

  private async call(type: "back" | "trial"): Promise<Link | undefined> {
    const { reconnect, over } = this;
    if (!reconnect || over.signal.aborted) return undefined;
    const link = await dial({
      address: this.first.address ?? "",
      port: reconnect.port,
      key: reconnectKey(this.token, reconnect.secret),
      greeting: { type, nodeRank: this.nodeRank },
      signal: over.signal,
    });
    return typeof link === "string" ? undefined : link;
  }
}
