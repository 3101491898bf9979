// The text of `trainagent report`.
import { sum } from "../../base/lists.ts";
import { safe, safeLines } from "../../base/safe.ts";
import { formatDuration, formatRanges, plural } from "../../base/text.ts";
import { describeStop, summarizeStop } from "../../stopping/summary.ts";
import { legendFor } from "./drawing.ts";
import type { Attempt, Story } from "./story.ts";

const MAX_FILES = 4;

const duration = (seconds: number): string => formatDuration(1000 * seconds);
const indent = (text: string): string => text.replace(/^/gm, "  ");

export function describeStory(story: Story): string {
  const errors = story.errors.map(({ files, message }) => {
    const more = files.length > MAX_FILES ? ` and ${files.length - MAX_FILES} more` : "";
    return `The last error in ${files.slice(0, MAX_FILES).join(", ")}${more}:\n${indent(message)}`;
  });
  const paragraphs = [overview(story), ...story.attempts.map(describeAttempt), ...errors];
  return `${safeLines(paragraphs.join("\n\n"))}\n`;
}

function overview(story: Story): string {
  const { outcome, seconds, attempts, goodput, timeline } = story;
  const last = attempts.at(-1);
  if (!last) return "The job failed before it could start its command.";
  const job = `${last.jobId ? `Job ${last.jobId}` : "The job"} (${plural(last.nodeCount, "node")})`;
  const ending = {
    succeeded: "succeeded",
    stopped: "was stopped",
    failed: "failed",
    unfinished: "is still running, or was killed in an attempt that left no report",
  }[outcome];
  return [
    `${job} ${ending}. It made ${plural(attempts.length, "attempt")} in ${duration(seconds)}.`,
    ...describeLoss(story),
    ...(goodput === null ? [] : [`Goodput: ${Math.floor(1000 * goodput) / 10}%.`]),
    ...(outcome === "succeeded" ? [] : describeWayOn(story)),
    "",
    indent(timeline),
    indent(legendFor(timeline)),
  ].join("\n");
}

function describeLoss({ lostSeconds, repeatedSteps, attempts }: Story): string[] {
  const { starting, repeated, stalled, ending, betweenAttempts } = lostSeconds;
  if (repeatedSteps === null)
    return [
      `Time lost: ${duration(stalled)} in stalls and hangs, and ${duration(betweenAttempts)} between attempts.`,
      ...(attempts.length > 1
        ? ["No worker told its steps, so loading and repeated steps come on top."]
        : []),
    ];
  // An attempt that was killed may have made steps after its last draft.
  const mayBeMore = attempts
    .slice(1)
    .some((each, at) => each.isCountedAnew || attempts[at]?.isDraft);
  const atLeast = mayBeMore ? "at least " : "";
  const parts: [number | null, string][] = [
    [starting, "from each start to its first step"],
    [repeated, `for ${atLeast}${plural(repeatedSteps, "repeated step")}`],
    [stalled, "in stalls and hangs"],
    [ending, "from the last step to the end of a broken attempt"],
    [betweenAttempts, "between attempts"],
  ];
  return [
    `Time lost: ${duration(sum(parts, ([lost]) => lost ?? 0))}`,
    ...parts.map(([lost, where]) => `${duration(lost ?? 0).padStart(8)}  ${where}`),
  ];
}

function describeWayOn({ resumeFrom, attempts }: Story): string[] {
  const lastStep = attempts.findLast((each) => each.lastStep !== null)?.lastStep ?? null;
  if (!resumeFrom) return lastStep === null ? [] : ["No whole checkpoint of this job is known."];
  const { path, step } = resumeFrom;
  const unsaved = (lastStep ?? step) - step;
  const cost = unsaved > 0 ? ` That repeats ${plural(unsaved, "step")}.` : "";
  return [`Go on from ${safe(path, Infinity)}, which holds step ${step}.${cost}`];
}

function describeSteps(attempt: Attempt, isFirst: boolean): string | undefined {
  const { firstStep, lastStep, startingSeconds, repeatedSteps } = attempt;
  if (startingSeconds === null) return undefined;
  if (firstStep === null) return "it made no step";
  const start = duration(startingSeconds);
  if (firstStep === lastStep) return `it made only step ${firstStep}, after ${start}`;
  const repeats = repeatedSteps ? `, and repeated ${repeatedSteps} of them` : "";
  const isUnsure = attempt.isCountedAnew && !isFirst;
  const doubt = isUnsure ? ", counted anew since it is not known at which step it went on" : "";
  return `after ${start} it made steps ${firstStep} to ${lastStep}${repeats}${doubt}`;
}

function describeSaves({ checkpoints }: Attempt): string[] {
  const name = ({ path, step }: { path: string; step: number }): string =>
    `${safe(path, Infinity)} (step ${step})`;
  const whole = checkpoints?.filter(({ isWhole }) => isWhole) ?? [];
  const broken = checkpoints?.filter(({ isWhole }) => !isWhole) ?? [];
  return [
    ...whole.slice(-1).map((newest) => `its last whole checkpoint was ${name(newest)}`),
    ...broken.slice(-MAX_FILES).map((each) => `its save of ${name(each)} was not seen to finish`),
  ];
}

function describeAttempt(attempt: Attempt, index: number): string {
  const { startedAt, endedAt, firstCause: cause, stall, stop, secondsUntilNext } = attempt;
  const { nodesWithoutReport: missing, stallCount, stalledSeconds } = attempt;
  const began = `${startedAt.toISOString().slice(0, 19).replace("T", " ")} UTC`;
  const lasted = formatDuration(endedAt.getTime() - startedAt.getTime());

  const details = [
    describeSteps(attempt, index === 0),
    ...describeSaves(attempt),
    stallCount > 1 && `it stalled ${stallCount} times, for ${duration(stalledSeconds)} in all`,
    stall && `${stallCount > 1 ? "the last time, " : ""}it ${stall.message}`,
    ...attempt.slowRanks.map(({ message }) => message),
    cause && `first cause: ${cause.message}`,
    ...(cause?.lines ?? []).map((line) => `  | ${line}`),
    cause?.meaning && `  likely meaning: ${cause.meaning}`,
    cause?.fix && `  fix: ${cause.fix}`,
    ...attempt.failedOnUnfinishedWrites.map((file) => `an earlier stop left ${file} half written`),
    stop?.workers.length &&
      describeStop(summarizeStop(stop.workers, stop), cause?.kind === "stopped"),
    missing.length > 0 &&
      `${missing.length > 1 ? "nodes" : "node"} ${formatRanges(missing)} left no report here`,
    secondsUntilNext !== null && `the next attempt began ${duration(secondsUntilNext)} later`,
  ];
  const ending = attempt.isDraft ? "was last seen running" : cause ? "ended" : "succeeded";
  return [
    `Attempt ${attempt.attempt} began at ${began}, and ${ending} after ${lasted}.`,
    ...details.flatMap((each) => (typeof each === "string" ? indent(each) : [])),
  ].join("\n");
}
