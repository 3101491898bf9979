// Decides which of the hooked processes are this node's ranks. Several may claim one rank: a wrapper
// and its child, a data loader that inherited the variables, a side job, or an earlier launch.
import { greatest } from "../base/lists.ts";
import type { Process } from "../os/process-table.ts";
import { Endpoint } from "../rpc/requests.ts";
import { HookedProcess } from "../stalls/hooked-process.ts";
import type { HookIdentity } from "./protocol.ts";

export class Registry {
  private readonly byPid = new Map<number, HookedProcess>();

  constructor(
    private readonly now: () => number,
    /** True where the command is a launcher's line, so that there is no earlier or later launch. */
    private readonly isSingleLaunch: boolean,
  ) {}

  get(pid: number): HookedProcess | undefined {
    return this.byPid.get(pid);
  }

  /** The process of each rank. Where a side job has ranks too, the largest world is the job's. */
  ranks(): [rank: number, process: HookedProcess][] {
    const ranked = this.ranked();
    const worldSize = greatest(ranked.map((each) => each.worldSize ?? 0));
    const byRank = new Map<number, HookedProcess>();
    for (const each of ranked.filter((one) => (one.worldSize ?? worldSize) === worldSize)) {
      const { rank = 0 } = each;
      const known = byRank.get(rank);
      if (!known || certainty(each) > certainty(known)) byRank.set(rank, each);
    }
    return [...byRank].sort(([a], [b]) => a - b);
  }

  /** Takes what a process says of itself. A process that is ending has no `endpoint`. */
  register(identity: HookIdentity, endpoint: Endpoint | undefined): HookedProcess {
    const known = this.byPid.get(identity.pid);
    // A process that calls exec keeps its pid, and connects again.
    const isKnown = known && (!endpoint || endpoint === known.endpoint);
    const process = isKnown ? known : new HookedProcess(identity, this.now);
    const others = this.ranked().filter((each) => each.identity.pid !== identity.pid);
    const living = others.filter(({ hasEnded }) => !hasEnded);
    if (identity.rank !== null && (!isKnown || identity.rank !== known.identity.rank))
      process.isCopy = living.some((each) => each.identity.rank === identity.rank);
    process.identity = identity;
    process.endpoint ??= endpoint;
    this.byPid.set(identity.pid, process);

    const isOfEarlierLaunch = ({ rank, worldSize }: HookedProcess): boolean =>
      rank === process.rank ||
      (worldSize !== process.worldSize && !living.some((each) => each.worldSize === worldSize));
    if (endpoint && process.rank !== undefined) {
      for (const each of others)
        if (each.hasEnded && isOfEarlierLaunch(each)) this.byPid.delete(each.identity.pid);
    }
    return process;
  }

  /** A rank that has ended stays, since others may wait for it. A script's preparing step does not. */
  forgetEnded(): void {
    for (const [pid, each] of this.byPid) {
      const wasRank = each.rank !== undefined && (each.identity.hasGroup || this.isSingleLaunch);
      if (!each.isConnected && !wasRank) this.byPid.delete(pid);
    }
  }

  /** A script's or mp.spawn's workers have no rank of their own before init_process_group. */
  guess(guesses: readonly [rank: number, process: Process][]): void {
    for (const [pid, each] of this.byPid)
      each.guessedRank = guesses.find(([, process]) => process.pid === pid)?.[0];
  }

  private ranked(): HookedProcess[] {
    return [...this.byPid.values()].filter(({ rank }) => rank !== undefined);
  }
}

function certainty({ identity, hasEnded }: HookedProcess): number {
  const isTold = identity.rank !== null;
  return Number(identity.hasGroup) + Number(isTold) + Number(!hasEnded) / 2;
}
