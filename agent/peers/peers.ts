import * as v from "valibot";
import { range } from "../base/text.ts";
import { Handlers, type Method } from "../rpc/requests.ts";
import { count, parse } from "../rpc/schemas.ts";
import type { BarrierResult } from "./barrier/client.ts";
import { joinBarrier, type BarrierOptions } from "./barrier/join.ts";
import type { Links } from "./links.ts";

/** A question that every node answers for itself. Node 0 merges the answers into one. */
export interface Query<Params, Part, Whole> extends Method<Params, Part> {
  whole: v.GenericSchema<unknown, Whole>;
  merge(parts: Part[]): Whole;
}

export interface JobAnswer<Result> {
  result: Result;
  /** How many nodes did not answer. */
  silentNodes: number;
}

/** What each relay adds to a query's deadline: node 0, and the agent that the CLI asks. */
const RELAY_MS = 1000;

/** The method by which any agent is asked for the whole job's answer. */
export function jobWide<P, R, W>(query: Query<P, R, W>, relays = 2): Method<P, JobAnswer<W>> {
  return {
    name: `${query.name} of all nodes`,
    params: query.params,
    result: v.object({ result: query.whole, silentNodes: count }),
    timeoutMs: query.timeoutMs + relays * RELAY_MS,
  };
}

/** This agent's links to the others. They outlast an attempt, so a job that holds can be asked. */
export class Peers {
  /** All that another node can ask of this one. */
  readonly handlers = new Handlers();
  /** Absent before the barrier, and in a job of one node. */
  links: Links | undefined;
  private nodeRank = 0;
  private nodeCount = 1;

  /** A node without peers leads itself. */
  get isLeader(): boolean {
    return this.nodeRank === 0;
  }

  /** Meets the other nodes at the barrier. Undefined if this one is told to stop first. */
  async join(options: BarrierOptions): Promise<BarrierResult | undefined> {
    this.nodeRank = options.identity.nodeRank;
    this.nodeCount = options.identity.nodeCount;
    const result = await joinBarrier(options);
    if (result?.type === "go") this.links = result.links;
    return result;
  }

  /** Node 0 can ask any node, and the others can ask node 0. Undefined if there is no answer. */
  async ask<P, R>(nodeRank: number, method: Method<P, R>, params: P): Promise<R | undefined> {
    const isOwn = nodeRank === this.nodeRank || this.nodeCount === 1;
    if (!isOwn) return this.links?.request(nodeRank, method, params);
    return parse(method.result, await this.handlers.answer(method.name, params));
  }

  /** The answers of all the nodes that this one can ask. On node 0 that is the whole job. */
  async askEach<P, R>(method: Method<P, R>, params: P): Promise<JobAnswer<R[]>> {
    const nodes = this.isLeader && this.links ? range(this.nodeCount) : [this.nodeRank];
    const answers = await Promise.all(nodes.map((node) => this.ask(node, method, params)));
    const result = answers.filter((each) => each !== undefined);
    return { result, silentNodes: this.nodeCount - result.length };
  }

  /** Has this node answer `query`, and gives the function that asks the whole job. */
  answer<P, R, W>(
    query: Query<P, R, W>,
    handler: (params: P) => R | Promise<R>,
  ): (params: P) => Promise<JobAnswer<W>> {
    const running = new Map<string, Promise<JobAnswer<W>>>();
    const gather = async (params: P): Promise<JobAnswer<W>> => {
      const relayed = this.isLeader ? undefined : await this.ask(0, jobWide(query, 1), params);
      if (relayed) return relayed;
      const { result, silentNodes } = await this.askEach(query, params);
      return { result: query.merge(result), silentNodes };
    };
    // Callers that ask at the same time share one answer, or each pod's probe would ask all nodes.
    const askAll = (params: P): Promise<JobAnswer<W>> => {
      const key = JSON.stringify(params);
      const answer = running.get(key) ?? gather(params).finally(() => running.delete(key));
      running.set(key, answer);
      return answer;
    };
    this.handlers.on(query, handler).on(jobWide(query), askAll);
    return askAll;
  }

  async close(): Promise<void> {
    const { links } = this;
    this.links = undefined;
    await links?.close();
  }
}
