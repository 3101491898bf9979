// The whole job's stacks, with equal ones grouped, and their wording.
import path from "node:path";
import { groupBy } from "../base/lists.ts";
import { safe, type SafeText } from "../base/safe.ts";
import { formatRanges } from "../base/text.ts";
import { collectiveOf, partsOf } from "../ranks/frames.ts";
import { identityOf, type NodeSamples, type RankSample } from "./samples.ts";
import type { Standstill } from "./standstill.ts";

const LIBRARY = /^(torch|deepspeed|accelerate|transformers|python[\d.]+)\/|^</;

/** Ranks whose stacks are equal. */
export interface StackGroup {
  /** Such as `0-6, 8`. */
  ranks: SafeText;
  count: number;
  /** Innermost first. */
  frames: SafeText[];
}

export interface JobStack extends StackGroup {
  nodes: SafeText;
  isAwaited: boolean;
  state: RankSample["state"];
  place: SafeText | null;
}

/** The awaited ranks come first, then those that do not wait, and of each the rarer stacks. */
export function groupJobStacks(
  nodes: readonly NodeSamples[],
  standstill: Standstill | undefined,
): JobStack[] {
  const awaited = new Set(standstill?.culprits.map(identityOf));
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
      ranks: safe(formatRanges(alike.map(({ sample }) => sample.rank)), Infinity),
      count: alike.length,
      nodes: safe(formatRanges(alike.map(({ sample }) => sample.nodeRank)), Infinity),
      isAwaited: alike[0].isAwaited,
      state: alike[0].sample.state,
      place: alike[0].sample.place,
      frames: alike[0].frames,
    }))
    .sort(
      (a, b) =>
        Number(b.isAwaited) - Number(a.isAwaited) || waits(a) - waits(b) || a.count - b.count,
    );
}

const waits = ({ frames }: StackGroup): number => Number(collectiveOf(frames) !== undefined);

export function nameRanks({ ranks, count }: StackGroup): string {
  return `rank${count === 1 ? "" : "s"} ${ranks}`;
}

/** "rank 15 is in the data loader" */
export function describeGroup(group: StackGroup): string {
  const [who, isOne] = [nameRanks(group), group.count === 1];
  const parts = partsOf(group.frames);
  const [innermost] = parts;
  if (!innermost) return `${who} gave no stack`;
  const collective = collectiveOf(group.frames);
  if (collective !== undefined) return `${who} ${isOne ? "waits" : "wait"} in ${collective}`;

  const isIn = (folder: string): boolean => parts.some(({ file }) => file.startsWith(folder));
  const { name, file, line } = parts.find((each) => !LIBRARY.test(each.file)) ?? innermost;
  let place = `${name} (${path.basename(file)}:${line})`;
  if (isIn("torch/autograd/")) place = "the backward pass";
  if (isIn("torch/serialization.py")) place = "torch.save or torch.load";
  if (isIn("torch/utils/data/")) place = "the data loader";
  return `${who} ${isOne ? "is" : "are"} in ${place}`;
}

/** The innermost frames, and the script's own line that led there. */
export function keyFrames(frames: readonly SafeText[]): SafeText[] {
  const own = partsOf(frames).findIndex(({ file }) => !LIBRARY.test(file));
  return frames.filter((_, index) => index < 3 || index === own);
}
