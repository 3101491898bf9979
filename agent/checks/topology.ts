// Checks that this node knows its place in the job, and can reach the master.
import { splitFixes } from "../base/errors.ts";
import { describe } from "../base/sourced.ts";
import { likelyCauses, type Symptom } from "./barrier-hints.ts";
import { advise, hasPeers, isLoopback, ok, skip, warn } from "./check.ts";
import type { CheckFunction, Finding } from "./check.ts";

/** A missing topology only warns, since the launcher's line may yet supply it. */
export const checkTopology: CheckFunction = ({ job, doctor }) => {
  if (!doctor) return undefined;
  if (job) {
    const { nodeRank, nodeCount, platform } = job.topology;
    return ok(`node ${describe(nodeRank)} of ${describe(nodeCount)} on ${platform.value}`);
  }
  const { problems, fix } = splitFixes(doctor.whyNoJob ?? "");
  return warn(problems.filter((line) => !line.startsWith(" ")).join("; "), fix);
};

/** This check never fails: node 0 may just not have started yet. */
export const checkMaster: CheckFunction = (input) => {
  const { job, doctor, container } = input;
  if (!doctor || !job || !hasPeers(input)) return undefined;
  const { masterAddr, masterPort } = job.topology;
  const name = describe(masterAddr);
  const answer = doctor.master;
  if (!answer) {
    const why = input.settings.root ? "--root shows another pod's files" : "the barrier does that";
    return skip(`${name} was not tried, since ${why}`);
  }
  const unreachable = (seen: string, symptom: Symptom, ...more: string[]): Finding =>
    warn(seen, [...more, ...likelyCauses(symptom, job.topology, container)].join("\n"));

  if (answer.outcome === "no record") return unreachable(`${name} does not resolve`, "unresolved");
  if (answer.outcome === "no DNS") {
    return unreachable(
      `${name} does not resolve, since the look-up failed (${answer.reason})`,
      "unresolved",
      "the name server in /etc/resolv.conf may be down or out of reach: allow port 53 to it",
    );
  }
  const at = `${name}${answer.address === masterAddr.value ? "" : ` at ${answer.address}`}`;
  const port = `port ${masterPort.value}`;
  if (answer.outcome === "listening") return ok(`${at} answers on ${port}`);
  if (answer.outcome === "unreachable")
    return unreachable(`${at} does not answer on ${port} (${answer.reason})`, "unanswered");
  return isLoopback(answer.address, container) && job.topology.nodeRank.value > 0
    ? unreachable(`${at} is this machine, where nothing listens on ${port}`, "unanswered")
    : ok(`${at} is up; nothing listens on ${port}, which is normal until node 0 starts`);
};

export const checkMasterPort: CheckFunction = ({ job, isPortTaken, doctor }) => {
  if (!job || isPortTaken === undefined) return undefined;
  const port = `port ${describe(job.topology.masterPort)}`;
  if (!isPortTaken) return ok(`${port} is free`);
  if (doctor) return ok(`${port} is in use, which is normal beside a running job`);
  // The last attempt's workers may still be ending.
  return advise(
    `${port} is in use; a launcher that needs it will fail with EADDRINUSE`,
    "end what holds it (with hostNetwork, maybe another job), or set --master-port",
  );
};
