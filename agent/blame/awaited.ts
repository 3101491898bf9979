// Turns a standstill into the cause of an attempt's end.
import { safe, type SafeText } from "../base/safe.ts";
import { MAX_FRAMES } from "../ranks/frames.ts";
import type { NodeSamples, RankSample } from "../stalls/samples.ts";
import { groupJobStacks, keyFrames } from "../stalls/stacks.ts";
import { findFailedWait } from "../stalls/standstill.ts";
import type { Timeout } from "../stalls/survey.ts";
import { describeStandstill } from "../stalls/wording.ts";
import { isOnlyLogged, isSecondary, type Cause, type NodeIdentity } from "./cause.ts";
import { MAX_LINES } from "./quote.ts";
import { findSignature } from "./signatures.ts";

export const MAX_GROUPS = 8;
export const MAX_RANGES_LENGTH = 120;

/** A collective that fails is an error of the ranks that waited. This finds the rank that they waited for. */
export function blameAwaited(
  cause: Cause,
  known: readonly Cause[],
  nodes: readonly NodeSamples[],
  names: readonly string[],
): Cause {
  if (cause.kind === "failed" && isOnlyLogged(cause)) {
    // The node whose collective failed keeps its own exit code.
    const failedNodeRank = known.find((each) => each.kind === "failed")?.nodeRank ?? cause.nodeRank;
    const message = safe("it logged an exception and exited with code 0");
    return { ...cause, awaited: { message, failedNodeRank } };
  }
  if (cause.kind !== "failed" || !isSecondary(cause)) return cause;
  const standstill = findFailedWait(nodes.flatMap(({ ranks }) => ranks));
  const culprit = standstill?.culprits[0];
  if (!standstill || !culprit || (culprit.state === "raised" && standstill.kind !== "mismatch"))
    return cause;
  const timeout = known.find(
    (each) => each.kind === "failed" && findSignature(each.signature)?.isTimeout,
  );
  // A connection also breaks through a fault of the network, while some rank happens to be behind.
  if (timeout?.kind !== "failed" && culprit.state !== "left") return cause;
  return {
    kind: "failed",
    ...identify(culprit, names),
    status: null,
    lines: (stackOf(culprit, nodes) ?? []).slice(0, MAX_LINES),
    signature: timeout?.kind === "failed" ? timeout.signature : cause.signature,
    awaited: { message: describeStandstill(standstill), failedNodeRank: cause.nodeRank },
  };
}

export function timeoutCause(
  { clock, idleMs, standstill, nodes }: Timeout,
  names: readonly string[],
): Cause {
  const stacks = groupJobStacks(nodes, standstill)
    .filter(({ frames, isAwaited }) => frames.length > 0 || isAwaited)
    .slice(0, MAX_GROUPS)
    .map(({ ranks, count, frames }) => ({
      ranks: safe(ranks, MAX_RANGES_LENGTH - 3),
      count,
      frames: frames.slice(0, MAX_FRAMES),
    }));
  if (clock === "output" || !standstill) return { kind: "hung", idleMs, stacks };
  const [culprit] = standstill.culprits;
  const stall = {
    message: describeStandstill(standstill),
    awaited: culprit && identify(culprit, names),
  };
  return { kind: "hung", idleMs, stacks, stall };
}

function identify(
  { rank, nodeRank }: RankSample,
  names: readonly string[],
): NodeIdentity & { rank: number } {
  return { rank, nodeRank, nodeName: names[nodeRank] ?? names[0] ?? "" };
}

/** Its innermost frames, and the frames of the user's own code among the rest. */
function stackOf(
  { rank, nodeRank }: RankSample,
  nodes: readonly NodeSamples[],
): SafeText[] | undefined {
  const node = nodes.find(({ ranks }) => ranks[0]?.nodeRank === nodeRank);
  const frames = node?.stacks.find(({ ranks }) => ranks.includes(rank))?.frames;
  return frames && (frames.length > MAX_LINES ? keyFrames(frames) : frames);
}
