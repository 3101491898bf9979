// Follows this node's ranks through their hooks.
//
//   torchrun                    has the hook, but no rank: it is never asked
//   └─ python train.py          rank 3: asked once a second
//      └─ python train.py       a data loader: asked only while rank 3 stands still
import { groupBy } from "../base/lists.ts";
import { REAL_CLOCK, Ticker } from "../base/ticker.ts";
import { within } from "../base/waiting.ts";
import type { Process, ProcessTable } from "../os/process-table.ts";
import { descendantsOf, WorkMeter } from "../os/work-meter.ts";
import { rankedPythons } from "../ranks/guess.ts";
import { WORKER_END, WORKER_HELLO, type HookEnd } from "../ranks/protocol.ts";
import { Registry } from "../ranks/table.ts";
import { Handlers } from "../rpc/requests.ts";
import { HookedProcess } from "./hooked-process.ts";
import { MAX_RANKS_PER_NODE, type NodeSamples } from "./samples.ts";

const POLL_MS = 1000;
/** A rank whose stack stands still for this long is looked at more closely. */
const STANDING_MS = 2000;
const ANSWER_MS = 1000;
/** A node's samples must fit into one message to node 0, with room for a cause. */
const MAX_SAMPLES_LENGTH = 80_000;

export interface ToldException {
  pid: number;
  /** Null for a process that is no rank. */
  rank: number | null;
  traceback: string;
  /** During a stop, the file that it had last opened in a save. */
  lastWrite?: string | null;
}

export class RankMonitor {
  onException: ((exception: ToldException) => void) | undefined;
  onScriptEnded: ((pid: number, rank: number | null) => void) | undefined;
  onPolled: (() => void) | undefined;
  private readonly registry: Registry;
  private readonly meters = new WeakMap<HookedProcess, WorkMeter>();
  private readonly ticker: Ticker;
  private needsGuess = false;
  private collectiveAt: number | undefined;
  private frozen: NodeSamples | undefined;

  constructor(
    private readonly node: { nodeRank: number; nodeCount: number; isSingleLaunch: boolean },
    private readonly table: ProcessTable,
    handlers: Handlers,
  ) {
    this.ticker = new Ticker(REAL_CLOCK, POLL_MS, () => this.poll());
    this.registry = new Registry(() => this.ticker.now(), node.isSingleLaunch);
    handlers
      .on(WORKER_HELLO, (identity, caller) => {
        // Data loaders come and go with every epoch, and are not worth a look at the process tree.
        const hasGroup = this.ranks().some(([, each]) => each.identity.hasGroup && !each.hasEnded);
        this.needsGuess ||= !hasGroup || identity.rank !== null;
        this.registry.register(identity, caller);
        return null;
      })
      .on(WORKER_END, (end) => {
        this.noteEnd(end);
        return null;
      });
    this.ticker.tick();
  }

  ranks(): [rank: number, process: HookedProcess][] {
    return this.registry.ranks();
  }

  samples(withStacks: boolean): NodeSamples {
    if (this.frozen) return withStacks ? this.frozen : { ...this.frozen, stacks: [] };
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

  /** The time since the last poll that saw a collective of the whole job, and not of a local launch. */
  sinceCollectiveMs(): number | undefined {
    return this.collectiveAt === undefined ? undefined : this.ticker.now() - this.collectiveAt;
  }

  /** Gets a new report from each rank that answers at once. */
  async refresh(): Promise<void> {
    if (this.frozen) return;
    const answering = this.ranks().filter(([, { isSilent }]) => !isSilent);
    await within(ANSWER_MS, Promise.all(answering.map(([, each]) => each.refresh())));
  }

  /** Keeps the samples as they are now, since a stop is about to change where every rank is. */
  freeze(): NodeSamples {
    this.ticker.stop();
    return (this.frozen ??= this.samples(true));
  }

  private noteEnd(end: HookEnd): void {
    const { identity, traceback, lastWrite } = end;
    const process = this.registry.register(identity, undefined);
    process.noteEnd(end);

    const [rank = null] = this.ranks().find(([, each]) => each === process) ?? [];
    if (traceback === null) return this.onScriptEnded?.(identity.pid, rank);
    this.onException?.({
      pid: identity.pid,
      rank: identity.rank === null ? null : rank,
      traceback,
      lastWrite,
    });
  }

  private poll(): void {
    this.onPolled?.();
    this.registry.forgetEnded();
    if (this.needsGuess)
      this.registry.guess(rankedPythons(this.table.read({ allowStale: true }), this.node.nodeRank));
    this.needsGuess = false;

    const all = this.ranks();
    const ranks = all.flatMap(([, each]) => (each.isConnected ? each : []));
    for (const { identity, history } of ranks) {
      const isWholeJob = this.node.nodeCount === 1 || (identity.worldSize ?? 0) > all.length;
      if (isWholeJob && history.latest?.collectives)
        this.collectiveAt = Math.max(this.collectiveAt ?? 0, history.advancedAt);
    }
    const standing = ranks.filter(
      ({ history, isSilent }) =>
        this.ticker.now() - history.movedAt >= STANDING_MS && (isSilent || !history.latest?.call),
    );
    const tree = standing.length > 0 ? this.table.read({ allowStale: true }) : [];
    for (const each of ranks) {
      void each.refresh();
      const process = standing.includes(each) && tree.find(({ pid }) => pid === each.identity.pid);
      if (process) this.lookCloser(each, process);
      else each.child = undefined;
    }
  }

  /** Looks for the signs of life that a stack does not show, and for the child that is awaited. */
  private lookCloser(rank: HookedProcess, process: Process): void {
    const now = this.ticker.now();
    const { activity } = rank.history.latest ?? {};
    const children = descendantsOf(process).flatMap((each) => {
      const hooked = this.registry.get(each.pid);
      return hooked?.isConnected ? [[hooked, each] as const] : [];
    });
    const mayAwaitChild = activity === "loading" || activity === "delegating";
    for (const [hooked, own] of [[rank, process] as const, ...(mayAwaitChild ? children : [])]) {
      void hooked.refresh();
      if (hooked.isSilent) void hooked.dumpStack(own);
    }
    // A child that waits for work has no place.
    const busy = children.flatMap(([each]) => (mayAwaitChild && each.place ? each : []));
    rank.child = busy.toSorted((a, b) => a.history.movedAt - b.history.movedAt)[0];

    const meter = this.meters.get(rank) ?? new WorkMeter();
    this.meters.set(rank, meter);
    // A loader's worker that spins is stuck, so there only a stack that moves counts.
    const loaders = new Set(activity === "loading" ? children.map(([, each]) => each) : []);
    const others = descendantsOf(process).filter((each) => !loaders.has(each));
    const { usesDisk, computes, childComputes, childWrites } = meter.measure(process, others, now);
    const isComputing = computes && (activity === "compiling" || activity === "delegating");
    const isLoading = busy.length > 0 && busy.every((each) => each.hasMovedWithin(STANDING_MS));
    if (usesDisk || isComputing || childComputes || childWrites || isLoading) rank.workedAt = now;
  }
}

/** Drops the stacks, and then the last ranks, which from then on count as not reporting. */
function cutToSize(samples: NodeSamples): NodeSamples {
  if (Buffer.byteLength(JSON.stringify(samples)) <= MAX_SAMPLES_LENGTH) return samples;
  const { ranks, stacks } = samples;
  if (stacks.length > 0) return cutToSize({ ranks, stacks: stacks.slice(0, stacks.length >> 1) });
  return cutToSize({ ranks: ranks.slice(0, ranks.length >> 1), stacks });
}
