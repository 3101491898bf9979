// Finds the reports that are of one attempt, and makes one of them.
import { groupBy } from "../../base/lists.ts";
import { range } from "../../base/text.ts";
import type { Report } from "./folder.ts";

/** How far two nodes' clocks may differ, and their reports still be of one attempt. */
const CLOCK_SKEW_MS = 5 * 60_000;

type Group = [Report, ...Report[]];

/** Its start and end are those of the lowest node that left a report, and so by one clock. */
export interface JobReport extends Report {
  nodesWithoutReport: number[];
}

/** In the order of time. A job that is submitted again uses the same numbers again. */
export function joinReports(reports: readonly Report[]): JobReport[] {
  const keyOf = ({ nodeRank, startedAt }: Report): string => `${nodeRank} ${startedAt}`;
  const ended = new Set(reports.filter(({ isDraft }) => !isDraft).map(keyOf));
  const current = reports.filter((each) => !each.isDraft || !ended.has(keyOf(each)));
  return groupBy(current, ({ jobId, attempt }) => `${attempt} ${jobId}`)
    .flatMap(matchByStart)
    .map(join)
    .sort((a, b) => a.startedAt - b.startedAt);
}

/** The nearest starts are matched first, since a node may have left no report of one run. */
function matchByStart(reports: readonly Report[]): Group[] {
  const groups: Group[] = [];
  const inOrder = reports.toSorted((a, b) => a.nodeRank - b.nodeRank);
  for (const ofNode of groupBy(inOrder, ({ nodeRank }) => nodeRank)) {
    const pairs = ofNode
      .flatMap((report) =>
        groups.map((group) => ({
          report,
          group,
          ms: Math.abs(report.startedAt - group[0].startedAt),
        })),
      )
      .filter(({ ms }) => ms < CLOCK_SKEW_MS)
      .sort((a, b) => a.ms - b.ms);
    const unmatched = new Set(ofNode);
    for (const { report, group } of pairs)
      if (group.at(-1)?.nodeRank !== report.nodeRank && unmatched.delete(report))
        group.push(report);
    for (const report of unmatched) groups.push([report]);
  }
  return groups;
}

function join(group: Group): JobReport {
  const finals = group.filter(({ isDraft }) => !isDraft);
  const [own = group[0]] = finals;
  const reported = new Set(finals.map(({ nodeRank }) => nodeRank));
  // A node that was cut off, or stopped first, has not heard of the last steps.
  const [furthest = own] = finals.toSorted((a, b) => (b.lastStep ?? -1) - (a.lastStep ?? -1));
  const { nodeRank, startedAt, endedAt } = own;
  return {
    ...furthest,
    ...{ nodeRank, startedAt, endedAt },
    // A node that finished early may not have heard of a later failure.
    firstCause: group.find((each) => each.firstCause)?.firstCause ?? null,
    // A node that was told to stop does not restart, although the job does.
    restart: group.some(({ restart }) => restart),
    nodesWithoutReport: range(own.nodeCount).filter((each) => !reported.has(each)),
  };
}
