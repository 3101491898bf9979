// The one shape of request and response, between agents and on the pod's local socket.
//
//   -> { "type": "request", "id": 1, "method": "status", "params": null }
//   <- { "type": "response", "id": 1, "result": { "phase": "training" } }
//
// A response without a result is a refusal. Both directions are validated, and every wait ends.
import * as v from "valibot";
import { deferred } from "../base/waiting.ts";
import { count, name, parse } from "./schemas.ts";

export interface Method<Params, Result> {
  name: string;
  params: v.GenericSchema<unknown, Params>;
  result: v.GenericSchema<unknown, Result>;
  /** How long the caller waits for the result. */
  timeoutMs: number;
  /** A node whose link has closed is not waited for. */
  needsLink?: boolean;
  /** Only this attempt's handler may answer. */
  attempt?: number;
}

/** A method whose caller waits for no result. */
export function notice<P>(name: string, params: v.GenericSchema<unknown, P>): Method<P, void> {
  return { name, params, result: v.void(), timeoutMs: 0 };
}

export type Handler<P, R> = (
  params: P,
  caller?: Endpoint,
) => R | undefined | Promise<R | undefined>;

type Address = Pick<Method<unknown, unknown>, "name" | "attempt">;
const keyOf = ({ name, attempt }: Address): string => `${attempt} ${name}`;

/** A peer can't make this node work on more requests than this at once. */
const MAX_ACTIVE_REQUESTS = 64;
/** A request that a new link repeats is answered from these, and is not carried out twice. */
const REMEMBERED_RESPONSES = 4;

const envelope = v.variant("type", [
  v.object({
    type: v.literal("request"),
    id: count,
    method: name,
    attempt: v.optional(count),
    params: v.unknown(),
  }),
  v.object({ type: v.literal("response"), id: count, result: v.optional(v.unknown()) }),
]);

/** The methods that one side answers. */
export class Handlers {
  private readonly byName = new Map<string, (params: unknown, caller?: Endpoint) => unknown>();

  /** The handler answers until `until` aborts. It refuses by giving undefined. */
  on<P, R>(method: Method<P, R>, handler: Handler<P, R>, until?: AbortSignal): this {
    this.byName.set(keyOf(method), (given, caller) => {
      const params = parse(method.params, given);
      return params === undefined ? undefined : handler(params, caller);
    });
    until?.addEventListener("abort", () => this.byName.delete(keyOf(method)));
    return this;
  }

  /** Undefined for an unknown method or bad parameters. */
  answer(method: Address, params: unknown, caller?: Endpoint): Promise<unknown> {
    return new Promise((resolve) => resolve(this.byName.get(keyOf(method))?.(params, caller)));
  }
}

/** One end of a connection, which may both ask and answer. */
export class Endpoint {
  isClosed = false;
  private readonly pending = new Map<number, { request: object; settle(result: unknown): void }>();
  private readonly responses = new Map<number, Promise<object>>();
  private lastId = 0;
  private active = 0;

  constructor(
    private readonly send: (message: object) => void,
    private readonly handlers = new Handlers(),
  ) {}

  /** True while this end works on an answer, and once it has asked anything. */
  get isInUse(): boolean {
    return this.active > 0 || this.lastId > 0;
  }

  /** Undefined if the other end refuses, answers nonsense, or misses the deadline. */
  async request<P, R>(method: Method<P, R>, params: P): Promise<R | undefined> {
    if (this.isClosed) return undefined;
    const id = ++this.lastId;
    const request = { type: "request", id, method: method.name, attempt: method.attempt, params };
    const { promise, resolve } = deferred<unknown>();
    this.pending.set(id, { request, settle: resolve });
    this.send(request);
    // If this process was frozen past the deadline, the response may be waiting to be read.
    const giveUp = (): void => void setImmediate(resolve, undefined);
    const timer = method.timeoutMs < Infinity ? setTimeout(giveUp, method.timeoutMs) : undefined;
    const result = await promise;
    clearTimeout(timer);
    this.pending.delete(id);
    return result === undefined ? undefined : parse(method.result, result);
  }

  /** False if the message is neither a request nor a response. */
  receive(received: unknown): boolean {
    const message = parse(envelope, received);
    if (message?.type === "response") this.pending.get(message.id)?.settle(message.result);
    else if (message)
      this.respond(message.id, { ...message, name: message.method }, message.params);
    return message !== undefined;
  }

  /** For a new link, since the old one may have lost a request or its response. */
  resend(): void {
    for (const { request } of this.pending.values()) this.send(request);
  }

  /** Ends every wait, for a connection that will not come back. */
  close(): void {
    this.isClosed = true;
    for (const each of this.pending.values()) each.settle(undefined);
  }

  /** It is not async, since that would keep `params`, of any size, until the handler is done. */
  private respond(id: number, method: Address, params: unknown): void {
    if (this.active >= MAX_ACTIVE_REQUESTS) return this.send({ type: "response", id });
    const response =
      this.responses.get(id) ??
      this.handlers
        .answer(method, params, this)
        .then((result) => ({ type: "response", id, result }));
    this.responses.set(id, response);
    const [oldest = id] = this.responses.keys();
    if (this.responses.size > REMEMBERED_RESPONSES) this.responses.delete(oldest);
    this.active++;
    const finish = (message: object): void => {
      this.active--;
      this.send(message);
    };
    void response.then(finish, (error: unknown) => {
      // A handler that throws is a bug, which is logged. Its caller need not wait for that.
      finish({ type: "response", id });
      throw error;
    });
  }
}
