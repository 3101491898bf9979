import type { Env } from "../base/sourced.ts";
import { formatDuration } from "../base/text.ts";
import type { Status } from "../job/status.ts";
import { jobWide } from "../peers/gather.ts";
import { askAgent } from "../rpc/sockets.ts";
import { RANKS } from "../stalls/queries.ts";
import { findAgent } from "./find-agent.ts";
import type { Arguments } from "./options.ts";
import { describeCheckpoint, describeStep } from "./progress.ts";
import { formatTable } from "./table.ts";

export async function status({ json }: Arguments, env: Env): Promise<string> {
  const answer = await findAgent(env);
  if (!json) return formatStatus(answer);
  const job = await askAgent(answer.pid, jobWide(RANKS, 3), { withDevices: false });
  const ranks = (job?.result ?? []).map(({ rank, nodeRank, collectives, waitShare, place }) => ({
    rank,
    nodeRank,
    collectives,
    waitShare,
    place,
  }));
  return `${JSON.stringify({ ...answer, ranks }, null, 2)}\n`;
}

function formatStatus(each: Status): string {
  const { phase, nodeRank, nodeCount, attempt, maxRestarts, peers } = each;
  const ago = (seconds: number | null): string | null =>
    seconds === null ? null : `${formatDuration(seconds * 1000)} ago`;
  const rows = Object.entries({
    phase,
    node: nodeRank === null ? null : `${nodeRank} of ${nodeCount}`,
    attempt: nodeRank === null ? null : `${attempt} (restarts allowed: ${maxRestarts})`,
    peers:
      peers &&
      `${peers.training} training, ${peers.ended} ended, ${peers.silent} not heard from lately`,
    step: describeStep(each),
    checkpoint: describeCheckpoint(each),
    "waiting for": each.waitingFor,
    "last output here": ago(each.secondsSinceOutput),
    "last output anywhere": ago(each.secondsSinceJobOutput),
    stall: each.stall?.message ?? null,
    "long wait": each.longWait?.message ?? null,
    "slow ranks": each.slowRanks.map(({ message }) => message).join("; ") || null,
    "last failure": each.lastCause,
    agent: `pid ${each.pid}, up ${formatDuration(each.uptimeSeconds * 1000)}`,
  });
  return formatTable(rows.flatMap(([name, value]) => (value === null ? [] : [[name, value]])));
}
