import type { Standstill } from "./standstill.ts";

const LEAST_MS = 10_000;
const MOST_MS = 600_000;
const MEMORY_MS = 3_600_000;
const FACTOR = 3;
const MIN_PAUSE_MS = 2000;
/** Where nobody is seen to wait, the job is more likely to be in one long step. */
const IDLE_FACTOR = 3;

/** The limit of `--stall-warning auto`. It grows with the pauses that the job comes out of by itself. */
export class AutoLimit {
  private pauses: { endedAt: number; lengthMs: number }[] = [];
  private currentMs = 0;

  /** `idleMs` is the length so far of the current standstill, or 0. */
  note(idleMs: number, now: number): void {
    if (idleMs < this.currentMs && this.currentMs >= MIN_PAUSE_MS)
      this.pauses.push({ endedAt: now, lengthMs: this.currentMs });
    this.currentMs = idleMs;
    this.pauses = this.pauses.filter(({ endedAt }) => now - endedAt < MEMORY_MS);
  }

  /** The longest pause is left out: it may have been a stall, which must not hide the next one. */
  forKind(kind: Standstill["kind"]): number {
    const [, recurringMs = 0] = this.pauses.map(({ lengthMs }) => lengthMs).sort((a, b) => b - a);
    const leastMs = kind === "idle" ? IDLE_FACTOR * LEAST_MS : LEAST_MS;
    return Math.min(Math.max(leastMs, FACTOR * recurringMs), MOST_MS);
  }
}
