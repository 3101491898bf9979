// Explains a wait that is long but no stall, since the awaited rank shows signs of life: it may
// evaluate, or retry for ever. Ranks that take long to exit are such a wait too.
import { greatest, groupBy } from "../base/lists.ts";
import { describeExits, describeStandstill } from "./wording.ts";
import { waitFinding, type WaitFinding } from "./findings.ts";
import { identityOf, type RankSample } from "./samples.ts";
import type { Standstill } from "./standstill.ts";

/** A wait is long at this multiple of the stall warning's limit. */
const FACTOR = 3;
/** A rank's usual place is the commonest in this many surveys, the latest. */
const MAX_LOOKS = 30;
/** The usual places of this many ranks are kept. */
const MAX_RANKS = 64;

export class LongWaits {
  private looks = new Map<string, RankSample[]>();
  private exitingSince = new Map<string, number>();

  /** Takes note of each survey, and gives the wait once it is long. */
  note(
    samples: readonly RankSample[],
    standstill: Standstill | undefined,
    limitMs: number,
    now: number,
  ): WaitFinding | null {
    const { waiters = [], culprits = [] } = standstill ?? {};
    const exiting = samples.filter(({ isExiting }) => isExiting);
    this.exitingSince = new Map(
      exiting.map(identityOf).map((id) => [id, this.exitingSince.get(id) ?? now]),
    );
    this.looks = new Map(
      [...culprits, ...exiting].slice(0, MAX_RANKS).map((each) => {
        const earlier = this.looks.get(identityOf(each)) ?? [];
        return [identityOf(each), [each, ...earlier].slice(0, MAX_LOOKS)];
      }),
    );

    const waitedMs = greatest(waiters.map(({ stillMs }) => stillMs));
    if (standstill && waitedMs >= FACTOR * limitMs) {
      const text = describeStandstill({ ...standstill, culprits: culprits.map(this.usual) });
      return waitFinding("a long wait of", waitedMs, culprits, text);
    }
    // A thread may train on after the script has returned.
    const exitMs = (each: RankSample): number =>
      Math.min(now - (this.exitingSince.get(identityOf(each)) ?? now), each.stillMs);
    const late = exiting.filter((each) => exitMs(each) >= FACTOR * limitMs);
    if (late.length === 0) return null;
    const text = describeExits(late.map(this.usual));
    return waitFinding("a long wait of", greatest(late.map(exitMs)), late, text);
  }

  /** The rank as it was last seen at its usual place. */
  private readonly usual = (sample: RankSample): RankSample => {
    const looks = this.looks.get(identityOf(sample)) ?? [];
    const places = groupBy(looks, ({ place, childPlace }) => `${place} ${childPlace}`);
    return places.sort((a, b) => b.length - a.length)[0]?.[0] ?? sample;
  };
}
