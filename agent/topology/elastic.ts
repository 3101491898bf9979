import { withFix } from "../base/errors.ts";
import { describe, strongestFirst, type Sourced } from "../base/sourced.ts";
import { LAUNCHERS } from "../launchers/index.ts";
import type { LauncherLine } from "../launchers/launcher.ts";
import { MAX_NODES, nodeCount } from "../settings/values.ts";
import { contradiction, type RawClaim } from "./claims.ts";
import type { Pod } from "./pod.ts";

const UNRANKED = withFix(
  "nothing says which node this is, so torchrun hands out the ranks, and the agents have no barrier and no common cause",
  "set TRAINAGENT_NODE_RANK on each node",
);

export interface Counts {
  claims: RawClaim[];
  /** The one claim is the least of a range, and torchrun hands out the ranks. */
  elastic: boolean;
  problems: string[];
  warning?: string;
}

function rangeOf(count: Sourced<unknown> | undefined): { least: number; most: number } | undefined {
  const [, least, most] = /^(\d+):(\d+)$/.exec(String(count?.value)) ?? [];
  return least === undefined ? undefined : { least: Number(least), most: Number(most) };
}

/** True if the nodes meet at a rendezvous that hands out their ranks. */
export const hasRendezvous = (line: LauncherLine | undefined, pod: Pod): boolean =>
  LAUNCHERS.some((each) => each.canMeetElastically?.(line, pod.container.env));

/**
 * A range such as `2:4` is left to torchrun, but only where its nodes have a place to meet. So is a
 * fixed count that narrows an elastic job's range, or whose nodes have no rank but the rendezvous's.
 */
export function readCounts(
  claims: RawClaim[],
  line: LauncherLine | undefined,
  pod: Pod,
  hasRank = true,
): Counts {
  const ranked = strongestFirst(claims);
  const decider = ranked.find(({ precedence }) => precedence === "line") ?? ranked[0];
  const canMeet = hasRendezvous(line, pod);
  const count = nodeCount.parse(String(decider?.value));
  const isNarrowed = ranked.some(rangeOf);
  const isLeft = count && canMeet && (isNarrowed || (!hasRank && count > 1));
  const range = isLeft ? { least: count, most: count } : rangeOf(decider);
  const reachesTorchrun = decider?.precedence === "line" || decider?.source === "PET_NNODES";
  const problems: string[] = [];
  if (!decider || !range || !reachesTorchrun) return { claims, elastic: false, problems };

  const least = { ...decider, value: range.least };
  if (!canMeet && range.least === range.most) {
    const asOneNumber = ranked.map((each) => (each === decider ? least : each));
    return { claims: asOneNumber, elastic: false, problems };
  }

  if (!canMeet || range.least > range.most || range.most > MAX_NODES) {
    const problem = canMeet ? "is not a usable range" : "is a range, which needs a rendezvous";
    const fix = `write it as MIN:MAX, up to ${MAX_NODES}, with --rdzv_backend=c10d and --rdzv_endpoint, or as one number`;
    problems.push(withFix(`the node count ${describe(decider)} ${problem}`, fix));
  }
  const fixed = ranked.find((each) => each !== decider && each.precedence !== "default");
  const isOutside = Number(fixed?.value) < range.least || Number(fixed?.value) > range.most;
  if (fixed && isOutside && decider.precedence === "line") {
    problems.push(contradiction("node count", decider, fixed));
  }
  return {
    claims: [least],
    elastic: true,
    problems,
    ...(isLeft && !isNarrowed && { warning: UNRANKED }),
  };
}
