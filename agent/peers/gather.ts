// Questions to the other nodes. `gather` is the one way to ask all of them.
import * as v from "valibot";
import { range } from "../base/text.ts";
import type { Handler, Method } from "../rpc/requests.ts";
import { count } from "../rpc/schemas.ts";
import type { Peers } from "./peers.ts";

export interface Gathered<Answer> {
  /** By node rank, in order. */
  answers: Map<number, Answer>;
  /** The nodes that did not answer in time. */
  silentNodes: number[];
}

/** A question that any node may put to the whole job. Node 0 gathers the parts and merges them. */
export interface Query<Params, Part, Whole> extends Method<Params, Part> {
  whole: v.GenericSchema<unknown, Whole>;
  merge(parts: Part[], gathered: Gathered<Part>): Whole;
}

export interface JobAnswer<Whole> {
  result: Whole;
  silentNodes: number[];
}

/** What each relay adds to a query's deadline: node 0, and the agent that the CLI asks. */
const RELAY_MS = 1000;

/** The method by which any agent is asked for the whole job's answer. */
export function jobWide<P, R, W>(query: Query<P, R, W>, relays = 2): Method<P, JobAnswer<W>> {
  return {
    ...query,
    name: `${query.name} of all nodes`,
    result: v.object({ result: query.whole, silentNodes: v.array(count) }),
    timeoutMs: query.timeoutMs + relays * RELAY_MS,
  };
}

/** An attempt's channel talks only to the same attempt on the other nodes, and ends with it. */
export class Channel {
  constructor(
    private readonly peers: Peers,
    private readonly attempt?: { number: number; signal: AbortSignal },
  ) {}

  /** A node without peers leads itself. */
  get isLeader(): boolean {
    return this.peers.nodeRank === 0;
  }

  on<P, R>(method: Method<P, R>, handler: Handler<P, R>): this {
    this.peers.handlers.on(this.numbered(method), handler, this.attempt?.signal);
    return this;
  }

  ask<P, R>(nodeRank: number, method: Method<P, R>, params: P): Promise<R | undefined> {
    return this.peers.ask(nodeRank, this.numbered(method), params);
  }

  /** Only node 0 has a link to every node. On any other, the rest count as silent. */
  async gather<P, R>(method: Method<P, R>, params: P): Promise<Gathered<R>> {
    const nodes = range(this.peers.nodeCount);
    const asked = this.isLeader ? nodes : [this.peers.nodeRank];
    const answers = new Map<number, R>();
    const pending = asked.map((node) => [node, this.ask(node, method, params)] as const);
    for (const [node, promise] of pending) {
      const answer = await promise;
      if (answer !== undefined) answers.set(node, answer);
    }
    return { answers, silentNodes: nodes.filter((node) => !answers.has(node)) };
  }

  /** Has this node answer `query`, and gives the function that asks the whole job. */
  answer<P, R, W>(
    query: Query<P, R, W>,
    handler: Handler<P, R>,
  ): (params: P) => Promise<JobAnswer<W>> {
    const running = new Map<string, Promise<JobAnswer<W>>>();
    const relay = async (params: P): Promise<JobAnswer<W>> => {
      const relayed = this.isLeader ? undefined : await this.ask(0, jobWide(query, 1), params);
      if (relayed) return relayed;
      const gathered = await this.gather(query, params);
      const result = query.merge([...gathered.answers.values()], gathered);
      return { result, silentNodes: gathered.silentNodes };
    };
    // Callers that ask at the same time share one answer, or each pod's probe would ask all nodes.
    const askAll = (params: P): Promise<JobAnswer<W>> => {
      const key = JSON.stringify(params);
      const answer = running.get(key) ?? relay(params).finally(() => running.delete(key));
      running.set(key, answer);
      return answer;
    };
    this.on(query, handler).on(jobWide(query), askAll);
    return askAll;
  }

  private numbered<P, R>(method: Method<P, R>): Method<P, R> {
    return { ...method, attempt: this.attempt?.number };
  }
}
