// What each second of a job went into. The figures of loss and the drawing both come from here.
import { sum } from "../../base/lists.ts";
import type { Report } from "./folder.ts";

export type Use =
  | "starting"
  | "repeated"
  | "training"
  | "stalled"
  /** From the last step to the end of an attempt that failed or was stopped. */
  | "ending"
  | "betweenAttempts"
  /** The command ran, and no worker told of a step. */
  | "untold";

/** Its ends are seconds from the start of the attempt. */
export interface Span {
  use: Use;
  from: number;
  to: number;
}

export interface Timeline {
  /** They follow each other without a gap. */
  spans: Span[];
  saves: { at: number; isWhole: boolean }[];
}

/** What the other attempts say of this one. */
export interface Setting {
  /** How many of its steps an earlier attempt had made. Null if it would have told of no step. */
  repeatedSteps: number | null;
  /** The time that was lost after it. */
  waitSeconds: number;
}

const lengthOf = ({ from, to }: Span): number => to - from;

export const secondsOf = (spans: readonly Span[], use: Use): number =>
  sum(spans, (span) => (span.use === use ? lengthOf(span) : 0));

/** A hang by the output's clock is no stall of the ranks, and is known only from the cause. */
export const stalledSecondsOf = ({ stalledSeconds, firstCause }: Report): number =>
  Math.max(stalledSeconds, firstCause?.idleSeconds ?? 0);

export function timelineOf(report: Report, { repeatedSteps, waitSeconds }: Setting): Timeline {
  const { startedAt, endedAt, firstStep, lastStep, firstStepAt, lastStepAt, firstCause } = report;
  const end = Math.max(0, endedAt - startedAt) / 1000;
  // A time may be by another node's clock, or from before this one was set.
  const at = (time: number): number => Math.min(Math.max(0, time - startedAt) / 1000, end);

  let spans: Span[] = [{ use: repeatedSteps === null ? "untold" : "starting", from: 0, to: end }];
  const afterSteps: Span = { use: "ending", from: at(lastStepAt ?? endedAt), to: end };
  spans = paint(spans, { use: "training", from: at(firstStepAt ?? endedAt), to: end });
  if (firstCause) spans = paint(spans, afterSteps);

  for (const { beganAt, seconds } of report.stalls)
    spans = paint(spans, { use: "stalled", from: at(beganAt), to: at(beganAt + 1000 * seconds) });
  const hangSeconds = stalledSecondsOf(report) - report.stalledSeconds;
  spans = paint(spans, { use: "stalled", from: Math.max(0, end - hangSeconds), to: end });

  if (repeatedSteps !== null && repeatedSteps > 1) {
    // The first step's own time is part of the start.
    const share = (repeatedSteps - 1) / ((lastStep ?? 0) - (firstStep ?? 0));
    spans = markRepeated(spans, share * secondsOf(paint(spans, afterSteps), "training"));
  }
  return {
    spans: [...spans, { use: "betweenAttempts", from: end, to: end + waitSeconds }],
    saves: (report.checkpoints ?? []).map(({ beganAt, isWhole }) => ({ at: at(beganAt), isWhole })),
  };
}

/** Lays one span over the others. */
function paint(spans: Span[], over: Span): Span[] {
  if (lengthOf(over) <= 0) return spans;
  return [
    ...spans.map((span) => ({ ...span, to: Math.min(span.to, over.from) })),
    over,
    ...spans.map((span) => ({ ...span, from: Math.max(span.from, over.to) })),
  ].filter((span) => lengthOf(span) > 0);
}

/** The repeated steps are an attempt's first, and are taken to have had its mean pace. */
function markRepeated(spans: Span[], seconds: number): Span[] {
  let [marked, left] = [spans, seconds];
  for (const span of spans.filter(({ use }) => use === "training")) {
    const to = Math.min(span.to, span.from + left);
    marked = paint(marked, { use: "repeated", from: span.from, to });
    left -= to - span.from;
  }
  return marked;
}
