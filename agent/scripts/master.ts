// The master that a script's launch names. The agents have met, but that says nothing of this address.
import { isIP } from "node:net";
import { withFix } from "../base/errors.ts";
import { describe, type Sourced } from "../base/sourced.ts";
import { within } from "../base/waiting.ts";
import type { TypedLaunch } from "../launchers/command.ts";
import { isOwnAddress } from "../launchers/endpoint.ts";
import { lookUpOnce } from "../peers/dns/resolver.ts";
import type { Topology } from "../topology/topology.ts";

const LOOKUP_MS = 3000;
export const MAX_ADDRESSES = 8;

export interface TypedMaster {
  /** Those that mean the same on every node, so none for loopback. */
  addresses: string[];
  /** True if DNS has answered that there is no such name. */
  isUnknown: boolean;
  warning?: string;
}

export const masterOf = ({ command, fallbacks }: TypedLaunch): Sourced<string> | undefined =>
  command.stated.masterAddr ?? fallbacks.masterAddr;

export async function lookUpMaster(
  launch: TypedLaunch,
  { masterAddr }: Topology,
  lookUp = lookUpOnce,
): Promise<TypedMaster> {
  const typed = masterOf(launch);
  const host = typed?.value.replace(/^\[(.*)\]$/, "$1") ?? "";
  if (!typed || isOwnAddress(host)) return { addresses: [], isUnknown: false };
  const found = isIP(host)
    ? [host]
    : await within(
        LOOKUP_MS,
        lookUp(host).catch(() => undefined),
      );
  const addresses = (found ?? [])
    .filter((each) => !isOwnAddress(each))
    .sort()
    .slice(0, MAX_ADDRESSES);
  // The barrier has reached the job's own master, whatever DNS says now.
  if (found?.length || host === masterAddr.value) return { addresses, isUnknown: false };

  const problem = `the script's master ${describe(typed)} ${found ? "does not resolve" : "could not be looked up"}`;
  const fix = `give the launch $MASTER_ADDR, which is ${masterAddr.value}`;
  return { addresses, isUnknown: found !== undefined, warning: withFix(problem, fix) };
}
