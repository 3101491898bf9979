// WORLD_SIZE counts pods on some platforms and processes on others.
import { describe, type Claim, type Sourced } from "../base/sourced.ts";
import type { StatedJob } from "../launchers/launcher.ts";
import type { Fact } from "./platform.ts";
import type { Pod } from "./pod.ts";

/** It counts processes only beside LOCAL_WORLD_SIZE. Beside NPROC_PER_NODE it counts pods. */
export function nodesInWorld(pod: Pod): Fact {
  const [world, local] = [pod.variable("WORLD_SIZE"), pod.variable("LOCAL_WORLD_SIZE")];
  if (!world || !local || !/^\d+$/.test(world.value)) return world;
  return {
    value: String(Number(world.value) / Number(local.value)),
    source: `WORLD_SIZE=${world.value} / LOCAL_WORLD_SIZE=${local.value}`,
  };
}

/** True for a WORLD_SIZE that is the product of a line's two counts. One node might train alone. */
export function countsProcessesOf(
  { nodeCount, processesPerNode }: StatedJob,
  count: Fact,
): boolean {
  const nodes = Number(nodeCount?.value);
  const isProduct = Number(count?.value) === nodes * Number(processesPerNode?.value);
  return count?.source === "WORLD_SIZE" && nodes > 1 && isProduct;
}

/** The fix for an unusable node count that came of that division. Undefined for any other count. */
export function fixForQuotient(pod: Pod, count: Sourced<unknown>): string | undefined {
  const world = pod.variable("WORLD_SIZE");
  if (!world || count.source === world.source || count.source !== nodesInWorld(pod)?.source)
    return undefined;
  const fix = `set --nodes ${world.value}`;
  return Number(count.value) < 1
    ? `WORLD_SIZE seems to count nodes, not processes: ${fix}`
    : `if WORLD_SIZE counts nodes, ${fix}; otherwise correct the variable that is wrong`;
}

export function explainWorldSize(pod: Pod, nodeCount: Sourced<number>): string | undefined {
  const world = pod.variable("WORLD_SIZE");
  if (!world) return undefined;
  const seen = `WORLD_SIZE=${world.value}`;
  if (nodeCount.source === world.source) {
    return `${seen} is read as nodes, not as processes; if it counts processes, set TRAINAGENT_NODES`;
  }
  return nodeCount.source === nodesInWorld(pod)?.source
    ? `${seen} is read as processes, so the node count is ${describe(nodeCount)}`
    : `${seen} is not used, since the node count is ${describe(nodeCount)}`;
}

/** True if WORLD_SIZE gave the count, and its other reading would give a job as well, but another. */
export function hasTwoReadings(nodeCount: Claim<number>, processesPerNode: number): boolean {
  // A known platform's own meaning is not in doubt.
  if (nodeCount.precedence === "platform" || processesPerNode === 1) return false;
  return nodeCount.source === "WORLD_SIZE"
    ? nodeCount.value % processesPerNode === 0
    : nodeCount.source.startsWith("WORLD_SIZE=");
}
