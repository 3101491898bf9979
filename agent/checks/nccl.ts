// How NCCL makes sense of its settings. HCCL copies the grammar.
import type { Sourced } from "../base/sourced.ts";
import { vendorOf } from "../probe/accelerator.ts";
import { variablesOf, type Variables } from "../probe/nccl-settings.ts";
import type { RdmaPort } from "../probe/rdma.ts";
import { showSetting, type CheckInput } from "./check.ts";

export type Library = "nccl" | "hccl";

/** Undefined where the node's devices do not use this library. */
export function variablesFor(library: Library, input: CheckInput): Variables | undefined {
  if (vendorOf(input.accelerator.inventory)?.collectives !== library) return undefined;
  return input.nccl?.variables ?? variablesOf(input.container.env);
}

/** As C's strtoll with base 0: it stops at the first stray character, so `true` is 0. */
export function ncclNumber(setting: Sourced<string> | undefined): number | undefined {
  if (!setting?.value) return undefined;
  const [, sign, hex, octal, decimal] =
    /^\s*([+-]?)(?:0x([\da-f]+)|0([0-7]*)|(\d+))/i.exec(setting.value) ?? [];
  const size = Number.parseInt(hex ?? octal ?? decimal ?? "", hex ? 16 : octal ? 8 : 10) || 0;
  return sign === "-" ? 0 - size : size;
}

/**
 * The filter is `[^][=]name[:port[:rail[:plane]]],...`: `^` excludes, without `=` a name is a
 * prefix, and port -1 is any port.
 */
export function matchesFilter(filter: string, name: string, port?: number): boolean {
  const [, excludes, isExact, list = ""] = /^(\^)?(=)?(.*)$/s.exec(filter) ?? [];
  const entries = list.split(",").filter(Boolean);
  const isListed = entries.some((entry) => {
    const [wanted = "", wantedPort] = entry.split(":");
    const fitsPort =
      port === undefined || !wantedPort || [port, -1].includes(Number.parseInt(wantedPort));
    return fitsPort && (isExact ? name === wanted : name.startsWith(wanted));
  });
  return (isListed || entries.length === 0) !== (excludes !== undefined);
}

interface Fabric {
  /** Set where the user has chosen something other than NCCL's own RDMA transport. */
  offBecause: string | undefined;
  /** Without this, NCCL falls back on TCP. */
  isRequired: boolean;
  filter: Sourced<string> | undefined;
  active: RdmaPort[];
  /** The ports that the filter lets through, and of them those that NCCL wants. */
  named: RdmaPort[];
  selected: RdmaPort[];
  /** What the container lacks for NCCL to use the selected ports. */
  missing: "device files" | "library" | undefined;
}

/** Which RDMA ports NCCL will take on this node (its src/transport/net_ib/init.cc). */
export function fabricOf({ nccl }: CheckInput): Fabric | undefined {
  if (!nccl) return undefined;
  const { variables, hasVerbsLibrary } = nccl;
  const net = variables.get("NCCL_NET");
  const isRequired = net?.value.toUpperCase() === "IB";
  const otherNet = net?.value && !isRequired ? showSetting(net) : undefined;
  const isDisabled = Boolean(ncclNumber(variables.get("NCCL_IB_DISABLE")));

  const hca = variables.get("NCCL_IB_HCA");
  const filter = hca?.value ? hca : undefined;
  // Others, such as AWS's EFA, are a plug-in's business.
  const ports = nccl.ports.filter(({ linkLayer = "" }) =>
    /^(InfiniBand|Ethernet|)$/.test(linkLayer),
  );
  const active = ports.filter(({ state }) => state === "ACTIVE");
  const named = ports.filter(({ adapter, port }) =>
    matchesFilter(filter?.value ?? "", adapter, port),
  );
  const wanted = named.filter((port) => active.includes(port));
  const granted = wanted.filter(({ mayOpen }) => mayOpen);
  const libraryFault = hasVerbsLibrary === false ? "library" : undefined;
  return {
    offBecause: isDisabled ? "NCCL_IB_DISABLE turns RDMA off" : otherNet,
    isRequired,
    filter,
    active,
    named,
    selected: granted.length > 0 ? granted : wanted,
    missing: granted.length > 0 ? libraryFault : "device files",
  };
}

export function linkName({ linkLayer }: RdmaPort): string {
  return linkLayer === "Ethernet" ? "RoCE" : linkLayer || "RDMA";
}
