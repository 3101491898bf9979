// A slow rank is the one that waits least: while it works, the others wait for it.
import { safe, type SafeText } from "../base/safe.ts";
import { splitIntoWorlds, type RankSample } from "./samples.ts";
import { MAX_MESSAGE_LENGTH, nameRanksOn, where } from "./wording.ts";

/** A rank that is 20% slower waits 13 to 17 points less than the others, and one at 5% up to 5. */
const GAP_TO_NAME = 0.1;
/** A rank that has been named stays so down to this gap, so that the advice does not flicker. */
const GAP_TO_KEEP = 0.06;

/** The slow rank's upper quartile must be this far below the usual rank's lower one. */
const QUARTILE_GAP = 0.03;
/** Among this many ranks, some wait less by chance. The gap must then be far beyond their spread. */
const MANY_RANKS = 16;
const SPREADS_TO_NAME = 8;

/** For each place, the share of a rank's time in which it worked there. */
export type Profile = [place: SafeText, share: number][];

export interface SlowRank {
  slow: RankSample;
  /** The rank with the median wait, to which it was compared. */
  usual: RankSample;
}

/** The slowest first. Pipeline stages differ by design, so ranks that send and receive are left out. */
export function findSlowRanks(
  samples: readonly RankSample[],
  alreadyNamed: ReadonlySet<number>,
): SlowRank[] {
  return splitIntoWorlds(samples).flatMap((world) => {
    if (world.some(({ usesPointToPoint }) => usesPointToPoint)) return [];
    const measured = world
      .flatMap((sample) => {
        const [low = 0, median, high = 0] = sample.waitQuartiles ?? [];
        return median === undefined || sample.state === "left" ? [] : { sample, low, median, high };
      })
      .sort((a, b) => a.median - b.median);
    const usual = measured[Math.floor(measured.length / 2)];
    if (!usual) return [];
    const upper = measured[Math.floor(0.75 * measured.length)]?.median ?? usual.median;
    const noise = measured.length < MANY_RANKS ? 0 : SPREADS_TO_NAME * (upper - usual.median);
    // The quartiles must not overlap, so that a checkpoint or uneven steps name nobody.
    const slow = measured.filter(({ sample, median, high }) =>
      alreadyNamed.has(sample.rank)
        ? usual.median - median >= GAP_TO_KEEP
        : usual.median - median >= Math.max(GAP_TO_NAME, noise) && usual.low - high >= QUARTILE_GAP,
    );
    return slow.map(({ sample }) => ({ slow: sample, usual: usual.sample }));
  });
}

/** The place at which the slow rank's share most exceeds the usual rank's. */
export function findExtraTime(slow: Profile, usual: Profile): SafeText | null {
  const usualShares = new Map(usual);
  const extra = ([place, share]: Profile[number]): number => share - (usualShares.get(place) ?? 0);
  const [first] = slow.toSorted((a, b) => extra(b) - extra(a));
  return first && extra(first) > 0 ? first[0] : null;
}

export function describeSlowRank({ slow, usual }: SlowRank, place: string | null): SafeText {
  const percent = ({ waitQuartiles }: RankSample): number =>
    Math.round(100 * (waitQuartiles?.[1] ?? 0));
  const waits = `it waits ${percent(slow)}% of the time, and the others ${percent(usual)}%`;
  const extra = place ? `; its extra time is spent ${where(place)}` : "";
  return safe(`${nameRanksOn([slow], true)} is slow: ${waits}${extra}`, MAX_MESSAGE_LENGTH);
}
