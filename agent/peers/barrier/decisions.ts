// Every way in which a barrier ends badly is worded here, once, and all nodes print the same text.
import { withFix } from "../../base/errors.ts";
import { describeGroups, groupRanks, type Group } from "../../base/rank-groups.ts";
import { safeLines } from "../../base/safe.ts";
import { formatDuration, plural, range } from "../../base/text.ts";
import type { Symptom } from "../../checks/barrier-hints.ts";
import type { BarrierContext, End, Hello } from "./messages.ts";

const MAX_NAMED = 4;

/** A node that has said hello, and where from. */
export interface Peer extends Hello {
  address?: string;
}

const end = (reason: End["reason"], text: string): End => ({
  type: "end",
  reason,
  text: safeLines(text),
});
const disagreement = (problem: string, fix: string): End =>
  end("disagreement", withFix(problem, fix));

export const whoIs = ({ name, address }: Peer): string =>
  address ? `${name} at ${address}` : name;
const nodeOf = (peer: Peer): string => `node ${peer.nodeRank} (${whoIs(peer)})`;
export const jobOf = ({ job }: Peer): string =>
  job === null ? "a job without an id" : `job "${job}"`;

/** Says why `peer` is not of this node 0's job. It keeps trying: stale DNS can cause this. */
export function whyOtherJob(leader: Peer, peer: Peer): string | undefined {
  if (peer.job !== leader.job)
    return `that address serves ${jobOf(leader)}, and this is ${jobOf(peer)}`;
  const isOtherWork = (leader.isFinished || peer.isFinished) && peer.heldWork !== leader.heldWork;
  return isOtherWork ? "it holds after a finished job that had another command" : undefined;
}

/** Finds what ends the job when `peer` meets node 0. The roster checks ranks and processes. */
export function findConflict(leader: Peer, peer: Peer): End | undefined {
  if (peer.protocol !== leader.protocol) {
    return disagreement(
      `${whoIs(peer)} speaks protocol ${peer.protocol}, but ${nodeOf(leader)} speaks ${leader.protocol}`,
      "use one version of trainagent on all nodes",
    );
  }
  if (peer.isFinished) return finishedBefore(peer);
  // A failure is looked at before the counts, since a failed node's counts mean nothing.
  if (peer.failure !== null) return failed(peer);
  if (peer.nodeCount !== leader.nodeCount) {
    return disagreement(
      `${nodeOf(peer)} counts ${plural(peer.nodeCount, "node")}, but ${nodeOf(leader)} counts ${leader.nodeCount}`,
      "give all nodes the same count; `trainagent print-config` shows where each has it from",
    );
  }
  return undefined;
}

/** Describes the process counts of all nodes that were heard, since node 0 may be the odd one. */
export function unequalProcesses(heard: ReadonlyMap<number, Peer>, nodeCount: number): End {
  const groupBy = (read: (peer: Peer) => string | undefined): Group[] =>
    groupRanks(
      range(nodeCount)
        .map((rank) => heard.get(rank))
        .map((peer) => peer && read(peer)),
    );
  const byProcesses = groupBy((peer) => plural(peer.processesPerNode, "process"));
  const byDevices = groupBy(({ facts }) => facts.devices);
  const split = (groups: Group[]): string => groups.map(({ ranks }) => ranks.join()).join(";");
  const isDueToDevices = split(byDevices) === split(byProcesses);

  const absent = nodeCount - heard.size;
  const oddRanks = byProcesses.slice(1).flatMap(({ ranks }) => ranks);
  const named = oddRanks.slice(0, MAX_NAMED).flatMap((rank) => heard.get(rank) ?? []);
  return disagreement(
    describeGroups(isDueToDevices ? byDevices : byProcesses) +
      (absent > 0 ? ` (${plural(absent, "node")} not yet here)` : "") +
      named.map((peer) => `\n  node ${peer.nodeRank} is ${whoIs(peer)}`).join(""),
    "give all nodes the same number of devices, or the same --processes-per-node",
  );
}

export function failed(peer: Peer): End {
  return end("peer-failed", `${nodeOf(peer)} can't train: ${peer.failure}`);
}

export function duplicate(holder: Peer, newcomer: Peer): End {
  return disagreement(
    `two nodes claim rank ${holder.nodeRank}: ${whoIs(holder)} and ${whoIs(newcomer)}`,
    "give each its own rank; `trainagent print-config` shows where each has it from",
  );
}

export function finishedBefore(peer: Peer): End {
  return end("finished", `${nodeOf(peer)} says that this job has finished, so it is not run again`);
}

export function failedAgreement(failures: readonly string[]): End {
  return end("disagreement", failures.join("\n"));
}

export function timedOut(context: BarrierContext, missing: string, symptom: Symptom): End {
  const likely = context
    .likelyCauses(symptom)
    .map((hint) => `\n    maybe: ${hint}`)
    .join("");
  const problem = `gave up after ${formatDuration(context.timeoutMs)}: ${missing}${likely}`;
  const fix = "check that those nodes are running and can reach node 0, or raise --barrier-timeout";
  return end("timeout", withFix(problem, fix));
}
