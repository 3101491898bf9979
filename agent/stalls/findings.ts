// What node 0 has concluded from the samples. Every node shows the same.
import * as v from "valibot";
import { info, warning, type Note } from "../base/log.ts";
import { safe } from "../base/safe.ts";
import { formatDuration } from "../base/text.ts";
import { count, line, list } from "../rpc/schemas.ts";
import { place, type RankSample } from "./samples.ts";
import { MAX_MESSAGE_LENGTH } from "./wording.ts";

export const MAX_SLOW_RANKS = 8;
const MAX_AWAITED_RANKS = 4096;

const message = line(MAX_MESSAGE_LENGTH);
const wait = v.object({ seconds: count, awaitedRanks: list(count, MAX_AWAITED_RANKS), message });
export type WaitFinding = v.InferOutput<typeof wait>;

export const findings = v.object({
  stall: v.nullable(wait),
  /** Null during a stall. */
  longWait: v.nullable(wait),
  slowRanks: list(v.object({ rank: count, place, message }), MAX_SLOW_RANKS),
});
export type Findings = v.InferOutput<typeof findings>;

export const NO_FINDINGS: Findings = { stall: null, longWait: null, slowRanks: [] };

export function waitFinding(
  heading: "stalled for" | "a long wait of",
  lengthMs: number,
  awaited: readonly RankSample[],
  description: string,
): WaitFinding {
  const seconds = Math.floor(lengthMs / 1000);
  return {
    seconds,
    awaitedRanks: awaited.slice(0, MAX_AWAITED_RANKS).map(({ rank }) => rank),
    message: safe(
      `${heading} ${formatDuration(1000 * seconds)}: ${description}`,
      MAX_MESSAGE_LENGTH,
    ),
  };
}

/** A wait that goes on is told again each time it has grown by this factor. */
const REPEAT_FACTOR = 6;

/** Details such as the collective's name may come a little later, and are told too. */
const DETAILS_SECONDS = 15;

/** The report keeps the times of this many stalls, the latest. */
const MAX_STALLS = 1000;

interface StallTime {
  beganAt: number;
  seconds: number;
}

const descriptionOf = ({ message }: WaitFinding): string => message.replace(/^.*?: /, "");

const isWorthTelling = (next: WaitFinding, told: WaitFinding | null): boolean =>
  told?.awaitedRanks.join() !== next.awaitedRanks.join() ||
  next.seconds >= REPEAT_FACTOR * Math.max(told.seconds, 1);

/** Says what is new in each of a series of findings. */
export class FindingsLog {
  current = NO_FINDINGS;
  stallCount = 0;
  private stalledSeconds = 0;
  private stalls: StallTime[] = [];
  private lastStall: WaitFinding | null = null;
  /** Null once the stall is over. */
  private toldStall: WaitFinding | null = null;
  private toldWait: WaitFinding | null = null;

  /** For the report. The stall is the attempt's latest, which may have ended by itself. */
  get summary(): Omit<Findings, "longWait"> & {
    stallCount: number;
    stalledSeconds: number;
    stalls: StallTime[];
  } {
    const { lastStall, stallCount, stalledSeconds, stalls } = this;
    return {
      stall: lastStall,
      stallCount,
      stalledSeconds,
      stalls,
      slowRanks: this.current.slowRanks,
    };
  }

  /**
   * Gives the lines to log. `isHeldUp` is true until the ranks of the last stall have advanced.
   * `now` is the time of day, in milliseconds.
   */
  update(next: Findings, isHeldUp: boolean, now: number): Note[] {
    const { stall, slowRanks } = this.current;
    this.current = next;
    const notes = next.stall ? this.noteStall(next.stall, stall === null, now) : [];
    if (this.toldStall && !next.stall && !isHeldUp) {
      this.toldStall = null;
      const seconds = this.lastStall?.seconds ?? 0;
      notes.push(info(`the stall is over, after ${formatDuration(1000 * seconds)}`));
    }
    if (!next.longWait) this.toldWait = null;
    else if (isWorthTelling(next.longWait, this.toldWait)) {
      this.toldWait = next.longWait;
      notes.push(info(next.longWait.message));
    }
    for (const { rank, message } of next.slowRanks)
      if (!slowRanks.some((each) => each.rank === rank)) notes.push(warning(message));
    for (const { rank } of slowRanks)
      if (!next.slowRanks.some((each) => each.rank === rank))
        notes.push(info(`rank ${rank} is no longer slow`));
    return notes;
  }

  private noteStall(stall: WaitFinding, isNew: boolean, now: number): Note[] {
    const told = isNew ? null : this.toldStall;
    this.stalledSeconds += stall.seconds - (isNew ? 0 : (this.lastStall?.seconds ?? 0));
    this.lastStall = stall;
    if (isNew) this.stallCount++;
    const { seconds } = stall;
    const beganAt = (isNew ? undefined : this.stalls.pop()?.beganAt) ?? now - 1000 * seconds;
    this.stalls = [...this.stalls.slice(1 - MAX_STALLS), { beganAt, seconds }];
    const hasDetails =
      told !== null && seconds <= DETAILS_SECONDS && descriptionOf(stall) !== descriptionOf(told);
    const isNews = hasDetails || isWorthTelling(stall, told);
    if (isNews) this.toldStall = stall;
    return isNews ? [warning(stall.message)] : [];
  }
}
