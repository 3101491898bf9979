// The whole job's stacks, with equal ones grouped.
import { groupBy } from "../base/lists.ts";
import { formatRanges } from "../base/text.ts";
import type { StackGroup } from "../ranks/frames.ts";
import type { NodeSamples, RankSample } from "./samples.ts";
import { awaitedRanks, type Standstill } from "./standstill.ts";

export interface JobStack extends StackGroup {
  nodes: string;
  isAwaited: boolean;
  state: RankSample["state"];
  place: string | null;
}

/** The awaited ranks come first, and then the rarer stacks before the commoner. */
export function groupJobStacks(
  nodes: readonly NodeSamples[],
  standstill: Standstill | undefined,
): JobStack[] {
  const awaited = new Set(standstill && awaitedRanks(standstill).map(identityOf));
  const ranks = nodes.flatMap(({ ranks, stacks }) => {
    const byRank = new Map(
      stacks.flatMap(({ ranks, frames }) => {
        const stack = { frames, text: frames.join("\n") };
        return ranks.map((rank) => [rank, stack] as const);
      }),
    );
    return ranks.map((sample) => {
      const { frames = [], text = "" } = byRank.get(sample.rank) ?? {};
      return { sample, frames, text, isAwaited: awaited.has(identityOf(sample)) };
    });
  });
  return groupBy(ranks, ({ text }) => text)
    .flatMap((alike) => groupBy(alike, (each) => `${each.isAwaited} ${each.sample.state}`))
    .map((alike) => ({
      ranks: formatRanges(alike.map(({ sample }) => sample.rank)),
      count: alike.length,
      nodes: formatRanges(alike.map(({ sample }) => sample.nodeRank)),
      isAwaited: alike[0].isAwaited,
      state: alike[0].sample.state,
      place: alike[0].sample.place,
      frames: alike[0].frames,
    }))
    .sort((a, b) => Number(b.isAwaited) - Number(a.isAwaited) || a.count - b.count);
}

const identityOf = ({ nodeRank, rank }: RankSample): string => `${nodeRank} ${rank}`;
