import type { Env } from "../base/sourced.ts";
import type { Command } from "../launchers/command.ts";
import type { Settings } from "../settings/declaration.ts";
import type { Disk } from "../settings/disk.ts";
import { probeLimits, type Limits } from "./limits.ts";
import { probeNcclSettings, type NcclSettings } from "./nccl-settings.ts";
import { isListening, probeNetwork, type Network } from "./network.ts";
import { probeRdma, type Rdma } from "./rdma.ts";
import { rootFsAt } from "./rootfs.ts";
import { probeSoftware, type Software } from "./software.ts";
import type { Vendor } from "./vendor.ts";

/** What only the checks need. It comes from files alone, and is read afresh for each attempt. */
export interface Surroundings {
  network: Network;
  /** Absent where the devices do not use NCCL. */
  nccl: (NcclSettings & Rdma) | undefined;
  limits: Limits;
  software: Software;
  /** Those of the vendor's device files that are there, but not for this user. */
  lockedDeviceFiles: string[];
  /** The script that sets up the vendor's toolkit. */
  toolkitScript: string | undefined;
  /** Undefined where no port was asked about, or the kernel does not tell. */
  isPortTaken: boolean | undefined;
}

export async function probeSurroundings(
  { env, settings, command, disk }: { env: Env; settings: Settings; command: Command; disk: Disk },
  vendor: Vendor | undefined,
  port: number | undefined,
): Promise<Surroundings> {
  const rootFs = rootFsAt(settings.root);
  const nccl =
    vendor?.collectives === "nccl" ? await probeNcclSettings(rootFs, env, disk) : undefined;
  const isLocked = (name: string): boolean =>
    rootFs.has(`/dev/${name}`) && !rootFs.mayOpen(`/dev/${name}`);
  return {
    network: probeNetwork(rootFs),
    nccl: nccl && { ...nccl, ...(await probeRdma(rootFs, nccl.variables, disk)) },
    limits: probeLimits(rootFs),
    software: await probeSoftware(command, env, disk),
    lockedDeviceFiles: vendor?.deviceFiles.filter(isLocked) ?? [],
    toolkitScript: vendor?.toolkit?.scripts.find((script) => rootFs.has(script)),
    isPortTaken: port === undefined ? undefined : isListening(rootFs, port),
  };
}
