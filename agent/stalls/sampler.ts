// Follows this node's ranks through their hooks.
//
//   torchrun                    has the hook, but no rank: it is never asked
//   └─ python train.py          rank 3: asked once a second
//      └─ python train.py       a data loader: asked only while rank 3 stands still
import { EventEmitter } from "node:events";
import { groupBy } from "../base/lists.ts";
import { REAL_CLOCK, Ticker } from "../base/ticker.ts";
import { within } from "../base/waiting.ts";
import { descendantsOf, type Process, type ProcessTable } from "../os/process-table.ts";
import { TransferMeter } from "../os/transfer-meter.ts";
import { holdersAmong, isConnected, type Member } from "../ranks/member.ts";
import type { RankTable } from "../ranks/table.ts";
import { isAtWork } from "./life.ts";
import { SampledProcess } from "./sampled-process.ts";
import { MAX_RANKS_PER_NODE, type NodeSamples } from "./samples.ts";

const POLL_MS = 1000;
/** A rank whose stack stands still for this long is looked at more closely. */
const STANDING_MS = 2000;
const ANSWER_MS = 1000;
/** A node's samples must fit into one message to node 0, with room for a cause. */
const MAX_SAMPLES_LENGTH = 80_000;

export class Sampler extends EventEmitter<{ polled: [] }> {
  private readonly sampled = new WeakMap<Member, SampledProcess>();
  private readonly ticker = new Ticker(REAL_CLOCK, POLL_MS, () => this.poll());
  private readonly network = new TransferMeter();
  private collectiveAt: number | undefined;
  private last: NodeSamples | undefined;

  constructor(
    private readonly node: { nodeRank: number; nodeCount: number },
    private readonly table: RankTable,
    private readonly processes: ProcessTable,
  ) {
    super();
    table.on("told-end", (member, ...end) => this.of(member).noteEnd(...end));
    this.ticker.tick();
  }

  /** A rank that has ended is among them, since others may wait for it. A script's preparing step is not. */
  ranks(): [rank: number, process: SampledProcess][] {
    const isSampled = (each: Member): boolean =>
      isConnected(each) ||
      (each.identity?.hasGroup ?? false) ||
      (!!each.identity && each.role === "worker");
    return holdersAmong(this.table.members.filter(isSampled)).map(([rank, each]) => [
      rank,
      this.of(each),
    ]);
  }

  samples(withStacks: boolean): NodeSamples {
    if (this.last) return withStacks ? this.last : { ...this.last, stacks: [] };
    const ranks = this.ranks().slice(0, MAX_RANKS_PER_NODE);
    const stacks = (withStacks ? ranks : []).map(([rank, { child, frames }]) => ({
      rank,
      frames: [...(child?.frames ?? []), ...frames],
    }));
    return cutToSize({
      ranks: ranks.map(([rank, each]) => each.sample(rank, this.node.nodeRank)),
      stacks: groupBy(stacks, ({ frames }) => frames.join("\n")).map((alike) => ({
        ranks: alike.map(({ rank }) => rank),
        frames: alike[0].frames,
      })),
    });
  }

  /** With the stacks, after a new report from each rank that answers at once. */
  async freshSamples(): Promise<NodeSamples> {
    const answering = this.last ? [] : this.ranks().filter(([, { isSilent }]) => !isSilent);
    await within(ANSWER_MS, Promise.all(answering.map(([, each]) => each.refresh())));
    return this.samples(true);
  }

  /** The time since the last poll that saw a collective of the whole job, and not of a local launch. */
  sinceCollectiveMs(): number {
    return this.ticker.now() - (this.collectiveAt ?? -Infinity);
  }

  /** Keeps the samples as they are now, since a stop is about to change where every rank is. */
  end(): void {
    this.ticker.stop();
    this.last ??= this.samples(true);
  }

  private of(member: Member): SampledProcess {
    const sampled =
      this.sampled.get(member) ??
      new SampledProcess(
        member,
        () => this.ticker.now(),
        ({ progress }) => this.table.noteProgress(member.pid, progress),
      );
    this.sampled.set(member, sampled);
    return sampled;
  }

  private poll(): void {
    this.emit("polled");
    const all = this.ranks();
    const ranks = all.flatMap(([, each]) => (isConnected(each.member) ? each : []));
    for (const { member, history } of ranks) {
      const isWholeJob =
        this.node.nodeCount === 1 || (member.identity?.worldSize ?? 0) > all.length;
      if (isWholeJob && history.latest?.collectives)
        this.collectiveAt = Math.max(this.collectiveAt ?? 0, history.advancedAt);
    }
    const now = this.ticker.now();
    const standing = ranks.filter(({ history }) => now - history.movedAt >= STANDING_MS);
    const tree = standing.length > 0 ? this.processes.read({ allowStale: true }) : [];
    if (standing.length > 0) this.network.note(this.processes.tcpBytes(), now);
    for (const each of ranks) {
      void each.refresh();
      const process = standing.includes(each) && tree.find(({ pid }) => pid === each.member.pid);
      // This holds inside a collective too, which may be a large one on a slow network.
      if (process && this.network.transfers([process, ...descendantsOf(process)]))
        each.workedAt = now;
      if (process && (each.isSilent || !each.history.latest?.call)) this.lookCloser(each, process);
      else each.child = undefined;
    }
  }

  /** Looks for the signs of life that a stack does not show, and for the child that is awaited. */
  private lookCloser(rank: SampledProcess, process: Process): void {
    const now = this.ticker.now();
    const { activity } = rank.history.latest ?? {};
    const children = descendantsOf(process).flatMap((each) => {
      const member = this.table.get(each.pid);
      return member && isConnected(member) ? [[this.of(member), each] as const] : [];
    });
    const mayAwaitChild = activity === "loading" || activity === "delegating";
    for (const [hooked, own] of [[rank, process] as const, ...(mayAwaitChild ? children : [])]) {
      void hooked.refresh();
      if (hooked.isSilent) void hooked.dumpStack(own);
    }
    // A child that waits for work has no place.
    const busy = children.flatMap(([each]) => (mayAwaitChild && each.place ? each : []));
    rank.child = busy.toSorted((a, b) => a.history.movedAt - b.history.movedAt)[0];

    // A loader's worker that spins is stuck, so there only a stack that moves counts.
    const loaders = new Set(activity === "loading" ? children.map(([, each]) => each) : []);
    const others = descendantsOf(process).filter((each) => !loaders.has(each));
    const work = rank.meter.measure(process, others, now);
    const isLoading = busy.length > 0 && busy.every((each) => each.hasMovedWithin(STANDING_MS));
    if (isLoading || isAtWork(work, rank.history.latest, rank.isSilent)) rank.workedAt = now;
  }
}

/** Drops the stacks, and then the last ranks, which from then on count as not reporting. */
function cutToSize(samples: NodeSamples): NodeSamples {
  if (Buffer.byteLength(JSON.stringify(samples)) <= MAX_SAMPLES_LENGTH) return samples;
  const { ranks, stacks } = samples;
  if (stacks.length > 0) return cutToSize({ ranks, stacks: stacks.slice(0, stacks.length >> 1) });
  return cutToSize({ ranks: ranks.slice(0, ranks.length >> 1), stacks });
}
