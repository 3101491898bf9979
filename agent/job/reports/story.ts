// The story of a job: its attempts, and what it lost.
import { groupBy, sum } from "../../base/lists.ts";
import { joinReports, type JobReport } from "./attempts.ts";
import { dateOf, withDate, type Dated } from "./dates.ts";
import { draw, type Stretch } from "./drawing.ts";
import type { LogFolder, Report } from "./folder.ts";
import { secondsOf, stalledSecondsOf, timelineOf, type Use } from "./timeline.ts";

type Times = "startedAt" | "endedAt" | "firstStepAt" | "lastStepAt" | "stalls" | "checkpoints";

/** Here and in the story, what depends on the steps is null if no worker told them. */
export interface Attempt extends Omit<JobReport, Times> {
  startedAt: Date;
  endedAt: Date;
  firstStep: number | null;
  firstStepAt: Date | null;
  lastStepAt: Date | null;
  checkpoints: Dated<NonNullable<Report["checkpoints"]>[number]>[] | null;
  stalls: Dated<Report["stalls"][number]>[];
  /** From its start to its first step, or to its end if it made none. */
  startingSeconds: number | null;
  repeatedSteps: number | null;
  /** Null for the last attempt. */
  secondsUntilNext: number | null;
}

export interface Story {
  outcome: "succeeded" | "stopped" | "failed" | "unfinished";
  seconds: number;
  repeatedSteps: number | null;
  /** The share of the time that went into new steps. */
  goodput: number | null;
  lostSeconds: Record<"stalled" | "betweenAttempts", number> &
    Record<"starting" | "repeated" | "ending", number | null>;
  resumeFrom: Report["resumeFrom"];
  timeline: string;
  attempts: Attempt[];
  errors: { files: string[]; message: string }[];
}

type Chapter = Stretch & { attempt: Attempt };

export function tellStory({ reports, lastErrors }: LogFolder): Story {
  const joined = joinReports(reports);
  const runs = splitIntoRuns(joined);
  const repeats = runs.flatMap(countRepeats);
  const chapters = joined.map((each, at) => tellAttempt(each, repeats[at] ?? null, joined[at + 1]));
  const attempts = chapters.map(({ attempt }) => attempt);
  const spans = chapters.flatMap((chapter) => chapter.spans);
  const errors = groupBy(lastErrors, ({ message }) => message).map((same) => ({
    files: same.map(({ file }) => file),
    message: same[0].message,
  }));

  const knowsSteps = attempts.some(({ firstStep }) => firstStep !== null);
  const ifKnown = (value: number): number | null => (knowsSteps ? value : null);
  const spent = (use: Use): number => Math.round(1000 * secondsOf(spans, use)) / 1000;
  const toldSeconds = sum(spans, ({ use, from, to }) => (use === "untold" ? 0 : to - from));
  const [first, last] = [attempts[0], attempts.at(-1)];
  return {
    outcome: errors.length > 0 ? "failed" : outcomeOf(last),
    seconds: first && last ? (last.endedAt.getTime() - first.startedAt.getTime()) / 1000 : 0,
    repeatedSteps: ifKnown(sum(attempts, ({ repeatedSteps }) => repeatedSteps ?? 0)),
    goodput: ifKnown(secondsOf(spans, "training") / (toldSeconds || 1)),
    lostSeconds: {
      starting: ifKnown(spent("starting")),
      repeated: ifKnown(spent("repeated")),
      stalled: sum(attempts, ({ stalledSeconds }) => stalledSeconds),
      ending: ifKnown(spent("ending")),
      betweenAttempts: spent("betweenAttempts"),
    },
    resumeFrom: findResumePoint(runs.at(-1) ?? []),
    timeline: last ? draw(chapters) : "",
    attempts,
    errors,
  };
}

const isSuccess = ({ firstCause, isDraft }: Pick<Report, "firstCause" | "isDraft">): boolean =>
  !firstCause && !isDraft;

/** What follows a success is new work: it repeats nothing, and the wait for it is no loss. */
function splitIntoRuns(reports: readonly JobReport[]): JobReport[][] {
  let successes = 0;
  return groupBy(reports, (report) => (isSuccess(report) ? successes++ : successes));
}

/** For each attempt, how many of its steps an earlier one had made. Null if it could tell of none. */
function countRepeats(run: readonly JobReport[]): (number | null)[] {
  const hasSteps = run.some(({ lastStep }) => lastStep !== null);
  let reached = 0;
  return run.map(({ firstStep, lastStep, isCountedAnew }) => {
    if (!hasSteps || firstStep === undefined) return null;
    if (firstStep === null || lastStep === null) return 0;
    // Its numbers can't be compared with those before it, so no repeat is proven.
    if (isCountedAnew) reached = 0;
    const repeats = Math.max(0, Math.min(lastStep, reached) - firstStep + 1);
    reached = Math.max(reached, lastStep);
    return repeats;
  });
}

function tellAttempt(report: JobReport, repeatedSteps: number | null, next?: Report): Chapter {
  const { startedAt, endedAt, firstStepAt, checkpoints } = report;
  const secondsUntilNext = next ? Math.max(0, next.startedAt - endedAt) / 1000 : null;
  const startingSeconds = Math.max(0, (firstStepAt ?? endedAt) - startedAt) / 1000;
  const waitSeconds = isSuccess(report) ? 0 : (secondsUntilNext ?? 0);
  return {
    ...timelineOf(report, { repeatedSteps, waitSeconds }),
    isCutShort: report.isDraft ? next !== undefined : !isSuccess(report),
    attempt: {
      ...report,
      startedAt: new Date(startedAt),
      endedAt: new Date(endedAt),
      firstStep: report.firstStep ?? null,
      firstStepAt: dateOf(firstStepAt),
      lastStepAt: dateOf(report.lastStepAt),
      checkpoints: checkpoints?.map(withDate) ?? null,
      stalls: report.stalls.map(withDate),
      stalledSeconds: stalledSecondsOf(report),
      startingSeconds: repeatedSteps === null ? null : startingSeconds,
      repeatedSteps,
      secondsUntilNext,
    },
  };
}

/** A job with a new id begins a new ledger, so only the reports may know what it went on from. */
function findResumePoint(run: readonly JobReport[]): Story["resumeFrom"] {
  return run.reduce<Story["resumeFrom"]>((known, { resumeFrom, firstStep }) => {
    const hasLeftIt = known && (firstStep ?? Infinity) <= known.step;
    return resumeFrom ?? (hasLeftIt ? null : known);
  }, null);
}

function outcomeOf(last: Attempt | undefined): Story["outcome"] {
  if (!last || last.restart || last.isDraft) return "unfinished";
  if (!last.firstCause) return "succeeded";
  return last.firstCause.kind === "stopped" ? "stopped" : "failed";
}
