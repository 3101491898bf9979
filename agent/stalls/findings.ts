// What node 0 has concluded from the samples. Every node shows the same.
import * as v from "valibot";
import { info, warning, type Note } from "../base/log.ts";
import { safe } from "../base/safe.ts";
import { formatDuration } from "../base/text.ts";
import { count, line, list } from "../rpc/schemas.ts";
import { place } from "./samples.ts";
import { awaitedRanks, type Standstill } from "./standstill.ts";
import { describeStandstill, MAX_MESSAGE_LENGTH } from "./wording.ts";

export const MAX_SLOW_RANKS = 8;
const MAX_AWAITED_RANKS = 4096;

const message = line(MAX_MESSAGE_LENGTH);
const stall = v.object({ seconds: count, awaitedRanks: list(count, MAX_AWAITED_RANKS), message });
export type StallFinding = v.InferOutput<typeof stall>;

export const findings = v.object({
  stall: v.nullable(stall),
  slowRanks: list(v.object({ rank: count, place, message }), MAX_SLOW_RANKS),
});
export type Findings = v.InferOutput<typeof findings>;

export const NO_FINDINGS: Findings = { stall: null, slowRanks: [] };

export function stallFinding(standstill: Standstill): StallFinding {
  const seconds = Math.floor(standstill.idleMs / 1000);
  return {
    seconds,
    awaitedRanks: awaitedRanks(standstill)
      .slice(0, MAX_AWAITED_RANKS)
      .map(({ rank }) => rank),
    message: safe(
      `stalled for ${formatDuration(1000 * seconds)}: ${describeStandstill(standstill)}`,
      MAX_MESSAGE_LENGTH,
    ),
  };
}

/** A stall that goes on is told again each time it has grown by this factor. */
const REPEAT_FACTOR = 6;

/** Details such as the collective's name may come a little later, and are told too. */
const DETAILS_SECONDS = 10;

/** The report keeps the times of this many stalls, the latest. */
const MAX_STALLS = 1000;

interface StallTime {
  beganAt: number;
  seconds: number;
}

const descriptionOf = ({ message }: StallFinding): string => message.replace(/^.*?: /, "");

/** Says what is new in each of a series of findings. */
export class FindingsLog {
  current = NO_FINDINGS;
  stallCount = 0;
  private stalledSeconds = 0;
  private stalls: StallTime[] = [];
  private lastStall: StallFinding | null = null;
  private toldStall: StallFinding | null = null;

  /** For the report. The stall is the attempt's latest, which may have ended by itself. */
  get summary(): Findings & { stallCount: number; stalledSeconds: number; stalls: StallTime[] } {
    const { lastStall, stallCount, stalledSeconds, stalls } = this;
    return {
      stall: lastStall,
      stallCount,
      stalledSeconds,
      stalls,
      slowRanks: this.current.slowRanks,
    };
  }

  /** Gives the lines to log. `now` is the time of day, in milliseconds. */
  update(next: Findings, now: number): Note[] {
    const { stall, slowRanks } = this.current;
    this.current = next;
    const notes = next.stall ? this.noteStall(next.stall, stall === null, now) : [];
    if (stall && !next.stall)
      notes.push(info(`the stall is over, after ${formatDuration(1000 * stall.seconds)}`));
    for (const { rank, message } of next.slowRanks)
      if (!slowRanks.some((each) => each.rank === rank)) notes.push(warning(message));
    for (const { rank } of slowRanks)
      if (!next.slowRanks.some((each) => each.rank === rank))
        notes.push(info(`rank ${rank} is no longer slow`));
    return notes;
  }

  private noteStall(stall: StallFinding, isNew: boolean, now: number): Note[] {
    const told = isNew ? null : this.toldStall;
    this.stalledSeconds += stall.seconds - (isNew ? 0 : (this.lastStall?.seconds ?? 0));
    this.lastStall = stall;
    if (isNew) this.stallCount++;
    const { seconds } = stall;
    const beganAt = (isNew ? undefined : this.stalls.pop()?.beganAt) ?? now - 1000 * seconds;
    this.stalls = [...this.stalls.slice(1 - MAX_STALLS), { beganAt, seconds }];
    const isNews =
      told?.awaitedRanks.join() !== stall.awaitedRanks.join() ||
      (stall.seconds <= DETAILS_SECONDS && descriptionOf(stall) !== descriptionOf(told)) ||
      stall.seconds >= REPEAT_FACTOR * Math.max(told.seconds, 1);
    if (isNews) this.toldStall = stall;
    return isNews ? [warning(stall.message)] : [];
  }
}
