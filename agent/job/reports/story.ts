// Puts the nodes' reports together into the story of a job.
import { greatest, groupBy, sum } from "../../base/lists.ts";
import { range } from "../../base/text.ts";
import type { LogFolder, Report } from "./folder.ts";

/** How far two nodes' clocks may differ, and their reports still be of one attempt. */
const CLOCK_SKEW_MS = 5 * 60_000;

/** It extends the report of the lowest node that left one, so its times are by one clock. */
export interface Attempt extends Omit<Report, "startedAt" | "endedAt"> {
  startedAt: Date;
  endedAt: Date;
  /** Null for the last attempt. */
  secondsUntilNext: number | null;
  nodesWithoutReport: number[];
}

export interface Story {
  outcome: "succeeded" | "stopped" | "failed" | "unfinished";
  seconds: number;
  /** The work that a restart repeats is not in it, since the agent can't see that. */
  lostSeconds: { stalled: number; betweenAttempts: number };
  attempts: Attempt[];
  errors: { files: string[]; message: string }[];
}

export function tellStory({ reports, lastErrors }: LogFolder): Story {
  const groups = groupByAttempt(reports);
  const attempts = groups.map((group, at): Attempt => {
    const [own] = group;
    const next = groups[at + 1]?.[0];
    const reported = new Set(group.map(({ nodeRank }) => nodeRank));
    // A node that finished early may not have heard of a later failure.
    const firstCause = group.find((each) => each.firstCause)?.firstCause ?? null;
    return {
      ...own,
      firstCause,
      startedAt: new Date(own.startedAt),
      endedAt: new Date(own.endedAt),
      // A node that was told to stop does not restart, although the job does.
      restart: group.some(({ restart }) => restart),
      stalledSeconds: greatest([own.stalledSeconds, firstCause?.idleSeconds ?? 0]),
      secondsUntilNext: next ? Math.max(0, next.startedAt - own.endedAt) / 1000 : null,
      nodesWithoutReport: range(own.nodeCount).filter((each) => !reported.has(each)),
    };
  });
  const errors = groupBy(lastErrors, ({ message }) => message).map((same) => ({
    files: same.map(({ file }) => file),
    message: same[0].message,
  }));
  const [first, last] = [attempts[0], attempts.at(-1)];
  return {
    outcome: errors.length > 0 ? "failed" : outcomeOf(last),
    seconds: first && last ? (last.endedAt.getTime() - first.startedAt.getTime()) / 1000 : 0,
    lostSeconds: {
      stalled: sum(attempts, ({ stalledSeconds }) => stalledSeconds),
      betweenAttempts: sum(attempts, ({ secondsUntilNext }) => secondsUntilNext ?? 0),
    },
    attempts,
    errors,
  };
}

function outcomeOf(last: Attempt | undefined): Story["outcome"] {
  if (!last || last.restart) return "unfinished";
  if (!last.firstCause) return "succeeded";
  return last.firstCause.kind === "stopped" ? "stopped" : "failed";
}

/** In the order of time. A job that is submitted again uses the same numbers again. */
function groupByAttempt(reports: readonly Report[]): [Report, ...Report[]][] {
  const groups: { first: Report; byNode: Map<number, Report> }[] = [];
  for (const report of reports.toSorted((a, b) => a.startedAt - b.startedAt)) {
    const group = groups.findLast(
      ({ first }) => first.attempt === report.attempt && first.jobId === report.jobId,
    );
    const isNear = group && report.startedAt - group.first.startedAt < CLOCK_SKEW_MS;
    if (isNear && !group.byNode.has(report.nodeRank)) group.byNode.set(report.nodeRank, report);
    else groups.push({ first: report, byNode: new Map([[report.nodeRank, report]]) });
  }
  return groups.map(({ first, byNode }) => {
    const [lowest = first, ...rest] = [...byNode.values()].sort((a, b) => a.nodeRank - b.nodeRank);
    return [lowest, ...rest];
  });
}
