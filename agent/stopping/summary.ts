// What came of the grace. It is worded here, once, so that all nodes print the same text.
import { groupBy } from "../base/lists.ts";
import { safe, type SafeText } from "../base/safe.ts";
import { formatRuns, joinRuns, lines, range, type Run } from "../base/text.ts";
import { findSignature, matchSignature } from "../blame/signatures.ts";

export const OUTCOMES = ["exited", "unhandled", "failed", "killed"] as const;
export const MAX_STOP_GROUPS = 16;
export const MAX_RUNS = 4096;
export const MAX_PATHS = 64;
export const MAX_DETAIL_LENGTH = 300;
export const MAX_PATH_LENGTH = 4096;
const MAX_SHOWN = 8;

interface Outcome {
  outcome: (typeof OUTCOMES)[number];
  /**
   * For `failed` the error, for `killed` the collective in which it waited, and for `unhandled` the
   * folder of a save that it finished first.
   */
  detail: SafeText | null;
}

export interface WorkerOutcome extends Pick<Outcome, "outcome"> {
  rank: number;
  detail: string | null;
  unfinished: string[];
  unconfirmed: string[];
}

interface Paths<Text> {
  /** A worker ended inside these. */
  unfinishedWrites: Text[];
  /** These were written during the stop, and nothing says that their checkpoint is complete. */
  unconfirmedWrites: Text[];
}

/** Workers that fared alike are one group, so that a large job's summary is a small message. */
export interface StopSummary extends Paths<SafeText> {
  groups: (Outcome & { runs: Run[] })[];
}

export function summarizeStop(
  workers: readonly Pick<WorkerOutcome, "rank" | "outcome" | "detail">[],
  { unfinishedWrites = [], unconfirmedWrites = [] }: Partial<Paths<string>> = {},
): StopSummary {
  const groups = workers.map(({ rank, outcome, detail }) => ({
    outcome,
    detail: detail === null ? null : safe(detail, MAX_DETAIL_LENGTH - 3),
    runs: [[rank, rank] satisfies Run],
  }));
  const toSafe = (paths: string[]): SafeText[] => paths.map((each) => safe(each, MAX_PATH_LENGTH));
  return mergeStops([
    {
      groups,
      unfinishedWrites: toSafe(unfinishedWrites),
      unconfirmedWrites: toSafe(unconfirmedWrites),
    },
  ]);
}

export function mergeStops(parts: readonly StopSummary[]): StopSummary {
  const alike = (groups: StopSummary["groups"]): StopSummary["groups"] =>
    groupBy(groups, ({ outcome, detail }) => `${outcome} ${detail}`).map((same) => ({
      ...same[0],
      runs: joinRuns(same.flatMap(({ runs }) => runs)).slice(0, MAX_RUNS),
    }));
  const all = alike(parts.flatMap(({ groups }) => groups));
  const detailed = MAX_STOP_GROUPS - OUTCOMES.length;
  const groups = alike(all.map((each, at) => (at < detailed ? each : { ...each, detail: null })));
  const merged = (key: keyof Paths<SafeText>): SafeText[] =>
    [...new Set(parts.flatMap((each) => each[key]))].sort().slice(0, MAX_PATHS);
  const unfinishedWrites = merged("unfinishedWrites");
  return {
    groups: OUTCOMES.flatMap((outcome) => groups.filter((each) => each.outcome === outcome)),
    unfinishedWrites,
    unconfirmedWrites: merged("unconfirmedWrites").filter(
      (each) => !unfinishedWrites.includes(each),
    ),
  };
}

export function workersOf({ groups }: StopSummary): (Outcome & { rank: number })[] {
  return groups
    .flatMap(({ runs, ...outcome }) =>
      runs.flatMap(([first, last]) =>
        range(last - first + 1).map((at) => ({ rank: first + at, ...outcome })),
      ),
    )
    .sort((a, b) => a.rank - b.rank);
}

/** The last line that names an exception. Secondary failures get one wording, so that they group. */
export function lastErrorLine(text: string): string | undefined {
  const isError = (line: string): boolean =>
    /^(\[\w+\]:? ?)?[\w.]*(Error|Exception)(:|$)/.test(line.slice(0, MAX_DETAIL_LENGTH));
  const line = lines(text).findLast(isError);
  const signature = findSignature(matchSignature(line ? [line] : []));
  if (signature?.isSecondary) return signature.meaning;
  return line?.replace(/^\[\w+\]:? ?/, "");
}

export function describeStop(stop: StopSummary, advisesSaving = true): string {
  const { groups, unfinishedWrites, unconfirmedWrites } = stop;
  const killed = groups.filter(({ outcome }) => outcome === "killed");
  const wasAtWork = killed.some(({ detail }) => !detail);
  const hasNoSave =
    groups.every(({ outcome, detail }) => outcome === "unhandled" && !detail) &&
    unconfirmedWrites.length === 0;
  const fixes = [
    wasAtWork && "raise --grace, and the pod's terminationGracePeriodSeconds with it",
    killed.length > 0 &&
      !wasAtWork &&
      "they only waited for other ranks, so a longer grace is unlikely to help; " +
        `have all ranks agree on the step at which they stop${advisesSaving ? ", as --save-on-stop does" : ""}`,
    unfinishedWrites.length > 0 &&
      "don't resume from what is half written; --before-restart can move it aside",
    unconfirmedWrites.length > 0 && "check that no file is missing there before you resume from it",
    hasNoSave &&
      advisesSaving &&
      "to save at a stop, handle SIGTERM in the script, or see --save-on-stop",
  ];
  return [
    "what came of the stop:",
    ...groups.map((group) => `${nameRuns(group.runs)} ${describeOutcome(group)}`),
    ...listPaths("left half written", unfinishedWrites),
    ...listPaths("may belong to a half written checkpoint", unconfirmedWrites),
    ...fixes.flatMap((fix) => (fix ? `fix: ${fix}` : [])),
  ].join("\n  ");
}

function listPaths(label: string, paths: readonly SafeText[]): string[] {
  const shown = paths.slice(0, MAX_SHOWN).map((each) => `${label}: ${safe(each, 1000)}`);
  const more = paths.length - shown.length;
  return more > 0 ? [...shown, `and ${more} more, which the report lists`] : shown;
}

function describeOutcome({ outcome, detail }: Outcome): string {
  switch (outcome) {
    case "exited":
      return "exited within the grace";
    case "unhandled":
      return detail
        ? `had no SIGTERM handler, but first finished the save in progress, in ${detail}`
        : "had no SIGTERM handler, and died of the signal";
    case "failed":
      return `failed during the grace${detail ? `: ${detail}` : ""}`;
    case "killed":
      return `${detail ? `still waited in ${detail}` : "had not finished"} when the grace ended, and got killed`;
  }
}

function nameRuns(runs: readonly Run[]): string {
  const text = formatRuns(runs.slice(0, MAX_SHOWN)) + (runs.length > MAX_SHOWN ? " and more" : "");
  return `${/^\d+$/.test(text) ? "rank" : "ranks"} ${text}`;
}
