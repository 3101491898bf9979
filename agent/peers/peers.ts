import { within } from "../base/waiting.ts";
import { Handlers, type Method } from "../rpc/requests.ts";
import { parse } from "../rpc/schemas.ts";
import type { BarrierResult } from "./barrier/client.ts";
import { joinBarrier, type BarrierOptions } from "./barrier/join.ts";
import type { Links } from "./links.ts";

/** This agent's links to the others. They outlast an attempt, so a job that holds can be asked. */
export class Peers {
  /** All that another node can ask of this one. */
  readonly handlers = new Handlers();
  /** Absent before the barrier, and in a job of one node. */
  links: Links | undefined;
  /** A node that has joined no barrier is alone. */
  nodeRank = 0;
  nodeCount = 1;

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
    return parse(
      method.result,
      await within(method.timeoutMs, this.handlers.answer(method, params)),
    );
  }

  async close(): Promise<void> {
    const { links } = this;
    this.links = undefined;
    await links?.close();
  }
}
