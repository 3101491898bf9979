// Checks that NCCL can use the node's InfiniBand or RoCE ports.
import { groupBy } from "../base/lists.ts";
import { plural } from "../base/text.ts";
import type { Gid, RdmaPort } from "../probe/rdma.ts";
import {
  fail,
  hasPeers,
  hasSeveralProcesses,
  mayHavePeers,
  ok,
  showSetting,
  warn,
  type CheckFunction,
  type CheckInput,
  type Finding,
} from "./check.ts";
import { fabricOf, linkName, ncclNumber } from "./nccl.ts";

const SLOW_TCP = "between nodes NCCL will silently use TCP, which is far slower";
const GRANT_FIX =
  "request an RDMA resource for the pod, or use docker run --device /dev/infiniband; set NCCL_IB_DISABLE=1 if TCP is intended";
const IPV4 = "0000:0000:0000:0000:0000:ffff:";
const EMPTY = "empty";

export const checkHcaFilter: CheckFunction = (input) => {
  const fabric = fabricOf(input);
  if (!fabric) return undefined;
  const { offBecause, filter, selected, active, isRequired } = fabric;
  if (offBecause) return ok(offBecause);
  if (!filter) return ok("NCCL_IB_HCA is not set");
  if (selected.length > 0)
    return ok(`${showSetting(filter)}, which selects ${showPorts(selected)}`);

  const seen = `${showSetting(filter)}, which matches no active RDMA port`;
  if (!mayHavePeers(input) && !isRequired) return ok(`${seen}; one node needs none`);
  const fix =
    active.length > 0
      ? `name some of: ${showPorts(active)}`
      : "give the pod an RDMA device, or set NCCL_IB_DISABLE=1 if TCP is intended";
  return withoutRdma(input, seen, fix);
};

export const checkTransport: CheckFunction = (input) => {
  const fabric = fabricOf(input);
  if (!fabric || fabric.offBecause || !(mayHavePeers(input) || fabric.isRequired)) return undefined;
  const { selected, named, filter, missing, isRequired } = fabric;

  if (selected.length === 0) {
    // A filter that selects nothing is nccl-ib-hca's finding.
    if (filter) return undefined;
    const seen = `no RDMA port is active (${showPorts(named)})`;
    if (named.length > 0) return withoutRdma(input, seen, "have the links looked at");
    return isRequired
      ? withoutRdma(input, "this node has no RDMA port", GRANT_FIX)
      : ok("no RDMA port: between nodes NCCL will use TCP, or a plug-in");
  }
  if (missing === "device files") {
    const seen = `no /dev/infiniband/uverbs* gives access to ${showPorts(selected)}`;
    return withoutRdma(input, seen, GRANT_FIX);
  }
  if (missing === "library") {
    // Only a warning: a Python environment can bring its own copy.
    const fix = "install libibverbs1 and ibverbs-providers (or rdma-core) in the image";
    return warn(`the image has no libibverbs.so.1; ${SLOW_TCP}`, fix);
  }
  const links = [...new Set(selected.map(linkName))].join(" and ");
  return ok(`${links} on ${plural(selected.length, "port")}`);
};

export const checkPorts: CheckFunction = (input) => {
  const fabric = fabricOf(input);
  if (!fabric?.selected.length || fabric.offBecause || !mayHavePeers(input)) return undefined;
  const { selected, named, filter } = fabric;

  const kinds = groupBy(selected, linkName).sort((a, b) => b.length - a.length);
  if (kinds.length > 1) {
    // Not a failure: NCCL may never pick the odd port, which is often a slower one for storage.
    const seen = kinds.map((ports) => `${linkName(ports[0])} (${showPorts(ports)})`).join(" and ");
    return warn(
      `the ports mix ${seen}; NCCL fails if it joins two kinds`,
      `set NCCL_IB_HCA="=${showPorts(kinds[0] ?? [])}"`,
    );
  }

  // Unused ports are often down, so only one that is listed by its full name is missed.
  const listed = filter?.value.replace(/^=/, "").split(/[,:]/) ?? [];
  const isExclusion = filter?.value.startsWith("^") ?? false;
  const down = named.filter(({ state }) => state !== "ACTIVE");
  const missed = down.filter(({ adapter }) => !isExclusion && listed.includes(adapter));
  const states = down.map((port) => `${showPorts([port])} is ${port.state}`).join(", ");
  return missed.length > 0
    ? warn(
        `${states}; NCCL will go on with less bandwidth, and slow every node`,
        "have the link looked at, or take the port out of NCCL_IB_HCA",
      )
    : ok(`${showPorts(selected)} active${states && `; not used: ${states}`}`);
};

/** NCCL uses the index on every RoCE port without looking at it, and ignores it on InfiniBand. */
export const checkGidIndex: CheckFunction = (input) => {
  const fabric = fabricOf(input);
  const setting = input.nccl?.variables.get("NCCL_IB_GID_INDEX");
  const index = ncclNumber(setting) ?? -1;
  const ports = fabric?.selected.filter(({ gids }) => gids) ?? [];
  if (!fabric || fabric.offBecause || !setting || index < 0 || ports.length === 0) return undefined;

  const flawOn = ({ gids }: RdmaPort): string | undefined =>
    flawOf(gids?.find((gid) => gid.index === index));
  const flawed = groupBy(ports.filter(flawOn), flawOn);
  if (flawed.length === 0) return ok(`${showSetting(setting)}: a routable address on each port`);

  const where = flawed.map((alike) => `${flawOn(alike[0])} on ${showPorts(alike)}`);
  // A port whose table was not read is on InfiniBand, or may have the slot.
  const others = fabric.selected.filter((port) => !ports.includes(port));
  const isEmptyOnAll = others.length === 0 && ports.every((port) => flawOn(port) === EMPTY);
  const isSure = hasPeers(input) && !fabric.missing && isEmptyOnAll;
  const effect = others.some(({ linkLayer }) => linkLayer === "InfiniBand")
    ? "that matters only if NCCL picks such a port, since it ignores the index on InfiniBand"
    : `nodes can't connect through it${isSure ? "" : " in most networks"}`;
  return (isSure ? fail : warn)(
    `${showSetting(setting)}, a slot that is ${where.join(", and ")}; ${effect}`,
    fixFor(ports),
  );
};

function flawOf(gid: Gid | undefined): string | undefined {
  if (!gid) return EMPTY;
  if (gid.address.startsWith("fe80:")) return "link-local";
  return gid.type?.endsWith("v1") ? "RoCE v1" : undefined;
}

function fixFor(ports: RdmaPort[]): string {
  const bestIndex = ({ gids = [] }: RdmaPort): number | undefined => {
    const good = gids.filter((gid) => !flawOf(gid));
    return (good.find(({ address }) => address.startsWith(IPV4)) ?? good[0])?.index;
  };
  const bare = ports.filter((port) => bestIndex(port) === undefined);
  if (bare.length > 0)
    return `give ${showPorts(bare)} an IP address in this pod, or leave it out of NCCL_IB_HCA`;
  const indexes = [...new Set(ports.map(bestIndex))];
  const here =
    indexes.length === 1
      ? `in this pod, NCCL_IB_GID_INDEX=${indexes[0]} is right`
      : `no one index fits these ports, which need ${indexes.join(", ")}`;
  return `unset it, and NCCL 2.21 or later finds the index; ${here}`;
}

/** The finding for a node on which NCCL gets no port. */
function withoutRdma(input: CheckInput, seen: string, fix: string): Finding {
  if (!fabricOf(input)?.isRequired) return warn(`${seen}; ${SLOW_TCP}`, fix);
  const report = hasSeveralProcesses(input) ? fail : warn;
  return report(`${seen}, and NCCL_NET=IB allows nothing else`, fix);
}

function showPorts(ports: readonly RdmaPort[]): string {
  return ports.map(({ adapter, port }) => `${adapter}:${port}`).join(",");
}
