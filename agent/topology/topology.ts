import type { Sourced, Claim } from "../base/sourced.ts";

export interface Topology {
  platform: Sourced<string>;
  nodeRank: Claim<number>;
  nodeCount: Claim<number>;
  /** A sentence on how WORLD_SIZE was read, if it is set. */
  worldSizeReading?: string;
  masterAddr: Claim<string>;
  /** Set after the barrier, if the command can't rely on DNS for that name. */
  masterIp?: string;
  masterPort: Claim<number>;
  /** Absent when no source states it, and the devices decide. */
  processesPerNode: Claim<number> | undefined;
  /** That count is the platform's count of devices, of which the user may choose fewer. */
  countsDevices: boolean;
  hosts: Sourced<string[]> | undefined;
  jobId: Sourced<string> | undefined;
  /** The count is the least of a range, and torchrun hands out the ranks. */
  elastic: boolean;
  /** What other nodes call this one in their messages. */
  nodeName: string;
}
