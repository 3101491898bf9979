import { joinEndpoint, plural } from "../base/text.ts";
import type { Plan } from "../plan/plan.ts";

/** The agent's first line: who this node is, and where that comes from. */
export function introduce(
  { topology, processesPerNode, accelerator }: Plan,
  hasLine: boolean,
): string {
  const { platform, nodeRank, nodeCount, masterAddr, masterPort } = topology;
  const { kind } = accelerator.inventory;
  const devices = kind === "cpu" ? "on CPU" : `on ${kind} devices`;
  // Any other command is only offered the count, and may not read it.
  const work =
    hasLine || processesPerNode.value === 1
      ? plural(processesPerNode.value, "process")
      : `one command with NPROC_PER_NODE=${processesPerNode.value}`;
  if (nodeCount.value === 1 && !topology.elastic)
    return `this job has one node, which runs ${work} ${devices}`;

  if (topology.elastic && nodeRank.precedence === "default")
    return `this node runs ${work} ${devices}, and gets its rank from the rendezvous at ${joinEndpoint(masterAddr.value, masterPort.value)}`;

  return (
    `this is node ${nodeRank.value} of ${nodeCount.value}, with ${work} ${devices}; the master is ${joinEndpoint(masterAddr.value, masterPort.value)}\n` +
    `  the platform is ${platform.value}; the rank comes from ${nodeRank.source}, and the node count from ${nodeCount.source}`
  );
}
