// A job as one line of characters. They are ASCII, so that they survive any log viewer.
import { sum } from "../../base/lists.ts";
import { range } from "../../base/text.ts";
import { secondsOf, type Span, type Timeline, type Use } from "./timeline.ts";

const WIDTH = 72;

type Sign = Use | "save" | "brokenSave";

/** In the order of the legend. */
const SIGNS: Record<Sign, [character: string, meaning: string]> = {
  starting: [".", "starting"],
  training: ["=", "training"],
  untold: ["-", "running"],
  repeated: ["~", "repeating"],
  save: ["|", "save"],
  brokenSave: ["!", "unfinished save"],
  stalled: ["#", "stall"],
  ending: ["X", "failure or stop"],
  betweenAttempts: ["_", "between attempts"],
};

export interface Stretch extends Timeline {
  /** False if the attempt succeeded, or may still run. */
  isCutShort: boolean;
}

/** Each character shows what took most of its time. Events show however short they were. */
export function draw(stretches: readonly Stretch[], width = WIDTH): string {
  const lengthOf = ({ spans }: Stretch): number => spans.at(-1)?.to ?? 0;
  const cellSeconds = sum(stretches, lengthOf) / width || 1;
  const spans: Span[] = [];
  const events: Record<"save" | "stalled" | "ending" | "brokenSave", number[]> = {
    save: [],
    stalled: [],
    ending: [],
    brokenSave: [],
  };
  let start = 0;
  for (const stretch of stretches) {
    for (const { use, from, to } of stretch.spans) {
      spans.push({ use, from: start + from, to: start + to });
      if (use === "stalled") events.stalled.push(start + (from + to) / 2);
      if (use === "betweenAttempts" && stretch.isCutShort) events.ending.push(start + from);
    }
    for (const { at, isWhole } of stretch.saves)
      events[isWhole ? "save" : "brokenSave"].push(start + at);
    start += lengthOf(stretch);
  }

  const cells = range(width).map((cell): Sign =>
    mainUse(spans, cell * cellSeconds, (cell + 1) * cellSeconds),
  );
  // A cell takes its last instant, so that an ending falls on its own attempt.
  const cellAt = (time: number): number =>
    Math.min(Math.max(Math.ceil(time / cellSeconds) - 1, 0), width - 1);
  const saves = new Set(events.save.map(cellAt));
  // Saves that come as often as the characters do would only hide the training.
  if (saves.size <= width / 3) for (const cell of saves) cells[cell] = "save";
  for (const sign of ["stalled", "ending", "brokenSave"] as const)
    for (const time of events[sign]) cells[cellAt(time)] = sign;
  return cells.map((sign) => SIGNS[sign][0]).join("");
}

function mainUse(spans: readonly Span[], from: number, to: number): Use {
  const inside = spans
    .filter((span) => span.from < to && span.to > from)
    .map((span) => ({ ...span, from: Math.max(span.from, from), to: Math.min(span.to, to) }));
  const uses = [...new Set(inside.map(({ use }) => use))];
  return uses.sort((a, b) => secondsOf(inside, b) - secondsOf(inside, a))[0] ?? "untold";
}

export const legendFor = (line: string): string =>
  Object.values(SIGNS)
    .filter(([character]) => line.includes(character))
    .map((sign) => sign.join(" "))
    .join("  ");
