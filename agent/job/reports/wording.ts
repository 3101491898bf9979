// The text of `trainagent report`.
import { safeLines } from "../../base/safe.ts";
import { formatDuration, formatRanges, plural } from "../../base/text.ts";
import { describeStop, summarizeStop } from "../../stopping/summary.ts";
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

function overview({ outcome, seconds, lostSeconds, attempts }: Story): string {
  const last = attempts.at(-1);
  if (!last) return "The job failed before it could start its command.";
  const job = `${last.jobId ? `Job ${last.jobId}` : "The job"} (${plural(last.nodeCount, "node")})`;
  const ending = {
    succeeded: "succeeded",
    stopped: "was stopped",
    failed: "failed",
    unfinished: "is still running, or was killed in an attempt that left no report",
  }[outcome];
  const { stalled, betweenAttempts } = lostSeconds;
  return [
    `${job} ${ending}. It made ${plural(attempts.length, "attempt")} in ${duration(seconds)}.`,
    `Time lost: ${duration(stalled)} in stalls and hangs, and ${duration(betweenAttempts)} between attempts.`,
    ...(attempts.length > 1 ? ["Loading and repeated steps after a restart come on top."] : []),
  ].join("\n");
}

function describeAttempt(attempt: Attempt): string {
  const { startedAt, endedAt, firstCause: cause, stall, stop, secondsUntilNext } = attempt;
  const { nodesWithoutReport: missing, stallCount, stalledSeconds } = attempt;
  const began = `${startedAt.toISOString().slice(0, 19).replace("T", " ")} UTC`;
  const lasted = formatDuration(endedAt.getTime() - startedAt.getTime());

  const details = [
    stallCount > 1 && `it stalled ${stallCount} times, for ${duration(stalledSeconds)} in all`,
    stall && `${stallCount > 1 ? "the last time, " : ""}it ${stall.message}`,
    ...attempt.slowRanks.map(({ message }) => message),
    cause && `first cause: ${cause.message}`,
    ...(cause?.lines ?? []).map((line) => `  | ${line}`),
    cause?.meaning && `  likely meaning: ${cause.meaning}`,
    cause?.fix && `  fix: ${cause.fix}`,
    ...attempt.failedOnUnfinishedWrites.map((file) => `an earlier stop left ${file} half written`),
    stop?.workers.length && describeStop(summarizeStop(stop.workers, stop.unfinishedWrites)),
    missing.length > 0 &&
      `${missing.length > 1 ? "nodes" : "node"} ${formatRanges(missing)} left no report here`,
    secondsUntilNext !== null && `the next attempt began ${duration(secondsUntilNext)} later`,
  ];
  return [
    `Attempt ${attempt.attempt} began at ${began}, and ${cause ? "ended" : "succeeded"} after ${lasted}.`,
    ...details.flatMap((each) => (typeof each === "string" ? indent(each) : [])),
  ].join("\n");
}
