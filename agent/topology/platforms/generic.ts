import { byDefault } from "../../base/sourced.ts";
import type { PlatformFacts, Platform } from "../platform.ts";
import type { Pod } from "../pod.ts";
import { nodesInWorld } from "../world-size.ts";

const SIGNS = [
  ...["RANK", "NODE_RANK", "WORLD_SIZE", "NNODES", "MASTER_ADDR"],
  ...["PET_NNODES", "PET_NODE_RANK", "PET_MASTER_ADDR", "PET_RDZV_ENDPOINT"],
];

/** SCNet, PAI-DLC, Docker and hand-written manifests: the conventional variables say it all. */
export const generic: Platform = {
  name: "generic",
  sign: (pod) => pod.firstOf(...SIGNS),
  read: () => ({}),
};

const source = "--platform single";
const ALONE: PlatformFacts = {
  nodeRank: { value: 0, source },
  nodeCount: { value: 1, source },
  masterAddr: { value: "127.0.0.1", source },
};

/** The only platform on which a missing node count means one node. */
export const single: Platform = {
  name: "single",
  sign: () => "no sign of any other platform",
  // Beside RANK and its kin it was asked for by name, and is meant to overrule them.
  read: (pod) => ({ defaultNodeCount: byDefault(1), ...(generic.sign(pod) ? ALONE : {}) }),
};

/** These fill the gaps of every platform. */
export function conventions(pod: Pod): PlatformFacts {
  return {
    nodeRank: pod.variable("NODE_RANK") ?? pod.variable("RANK"),
    nodeCount: pod.variable("NNODES") ?? nodesInWorld(pod),
    processesPerNode: pod.variable("LOCAL_WORLD_SIZE") ?? pod.variable("NPROC_PER_NODE"),
    masterAddr: pod.variable("MASTER_ADDR"),
    masterPort: pod.variable("MASTER_PORT"),
  };
}
