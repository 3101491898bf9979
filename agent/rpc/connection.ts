// One end of a local socket: requests and responses, one JSON object a line.
import type { Socket } from "node:net";
import { setImmediate as nextTurn } from "node:timers/promises";
import type { Client, Clients } from "./clients.ts";
import { Endpoint, type Handlers } from "./requests.ts";
import { decode, MAX_ANSWER_BYTES } from "./schemas.ts";

const MAX_REQUEST_BYTES = 2 ** 20;
/** After so many lines the rest of the agent has its turn, or a flood would hold up a signal. */
const LINES_PER_TURN = 8;
/** What it costs to keep a chunk, beside its text. */
const CHUNK_BYTES = 64;

/** What the agent's end has. With a `key`, the first line must be that. */
export interface Service {
  handlers: Handlers;
  clients: Clients;
  key?: string;
}

/** Whoever breaks the format, sends too long a line or reads no responses is dropped. */
export class Connection implements Client {
  readonly endpoint: Endpoint;
  hasKey = false;
  /** The start of a line. */
  private start = "";
  /** The chunks that are not done with. A part of one keeps all of it in memory. */
  private keptBytes = 0;

  constructor(
    readonly socket: Socket,
    private readonly service?: Service,
  ) {
    this.endpoint = new Endpoint((message) => this.send(message), service?.handlers);
    socket.on("error", () => undefined).on("close", () => this.endpoint.close());
    const drop = (): void => void socket.destroy();
    this.read().then(drop, drop);
  }

  get heldBytes(): number {
    const { readableLength, writableLength } = this.socket;
    return this.keptBytes + readableLength + writableLength;
  }

  get isInUse(): boolean {
    return this.endpoint.isInUse;
  }

  private send(message: object): void {
    const { socket } = this;
    if (socket.writableNeedDrain) socket.destroy();
    if (socket.destroyed) return;
    socket.write(Buffer.from(`${JSON.stringify(message)}\n`));
    if (socket.writableLength > 0) this.service?.clients.limitMemory();
  }

  private async read(): Promise<void> {
    // Only an agent's answer can be as large as a job.
    const maxBytes = this.service ? MAX_REQUEST_BYTES : MAX_ANSWER_BYTES;
    // In Latin-1 a character is a byte, so lengths are sizes.
    for await (const chunk of this.socket.setEncoding("latin1") as AsyncIterable<string>) {
      this.keptBytes += CHUNK_BYTES + chunk.length;
      this.service?.clients.limitMemory();
      let from = 0;
      for (let lines = 1, end; (end = chunk.indexOf("\n", from)) >= 0; lines++, from = end + 1) {
        if (this.socket.destroyed || !this.takeLine(chunk.slice(from, end))) return;
        if (lines % LINES_PER_TURN === 0) await nextTurn();
      }
      this.start += chunk.slice(from);
      if (from > 0) this.keptBytes = this.start ? chunk.length : 0;
      if (this.start.length > maxBytes) return;
      await nextTurn();
    }
  }

  private takeLine(end: string): boolean {
    const message = decode(Buffer.from(this.start + end, "latin1"));
    this.start = "";
    const key = this.service?.key;
    if (key === undefined || this.hasKey) return this.endpoint.receive(message);
    return (this.hasKey = message === key);
  }
}
