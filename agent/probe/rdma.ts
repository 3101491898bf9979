// RDMA as sysfs shows it: ibstat and show_gids are seldom in an image.
import type { Disk } from "../settings/disk.ts";
import type { Variables } from "./nccl-settings.ts";
import type { RootFs } from "./rootfs.ts";

const ADAPTERS = "/sys/class/infiniband";
const VERBS = "/sys/class/infiniband_verbs";
const DEVICES = "/dev/infiniband";
const LIBRARY_FOLDERS = ["/usr/lib64", "/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu"];

export interface Gid {
  index: number;
  /** Eight groups of four hexadecimal digits. */
  address: string;
  type: string | undefined;
}

export interface RdmaPort {
  adapter: string;
  port: number;
  /** Such as `ACTIVE`, `DOWN` or `INIT`. */
  state: string;
  /** `InfiniBand`, or `Ethernet` for RoCE. NCCL's own transport takes no other. */
  linkLayer: string | undefined;
  /** sysfs also lists the host's adapters that the container was not given. */
  mayOpen: boolean;
  /** The slots in use. Undefined where the table was not read. */
  gids: Gid[] | undefined;
}

export interface Rdma {
  ports: RdmaPort[];
  /** Undefined where there is no port, or the image has no list of its libraries. */
  hasVerbsLibrary: boolean | undefined;
}

export async function probeRdma(rootFs: RootFs, variables: Variables, disk: Disk): Promise<Rdma> {
  const owners = rootFs
    .list(DEVICES)
    .filter((name) => name.startsWith("uverbs") && rootFs.mayOpen(`${DEVICES}/${name}`))
    .map((name) => rootFs.read(`${VERBS}/${name}/ibdev`)?.trim());
  const ports = rootFs.list(ADAPTERS).flatMap((adapter) =>
    rootFs.list(`${ADAPTERS}/${adapter}/ports`).map((port): RdmaPort => {
      const folder = `${ADAPTERS}/${adapter}/ports/${port}`;
      const state = /[A-Z_]+/.exec(rootFs.read(`${folder}/state`) ?? "")?.[0] ?? "UNKNOWN";
      const linkLayer = rootFs.read(`${folder}/link_layer`)?.trim();
      // A table is some 250 files, so it is read only where an index into it is in use.
      const isIndexed = linkLayer === "Ethernet" && variables.has("NCCL_IB_GID_INDEX");
      const gids = isIndexed && state === "ACTIVE" ? readGids(rootFs, folder) : undefined;
      // A device file of unknown owner may be any adapter's.
      const mayOpen = owners.includes(adapter) || owners.includes(undefined);
      return { adapter, port: Number(port), state, linkLayer, mayOpen, gids };
    }),
  );
  const hasVerbsLibrary = ports.length > 0 ? await hasVerbs(rootFs, variables, disk) : undefined;
  return { ports, hasVerbsLibrary };
}

function readGids(rootFs: RootFs, folder: string): Gid[] | undefined {
  const slots = rootFs.list(`${folder}/gids`);
  if (slots.length === 0) return undefined;
  const gids = slots.flatMap((slot): Gid[] => {
    const address = rootFs.read(`${folder}/gids/${slot}`)?.trim() ?? "";
    if (/^(fe80)?[0:]*$/.test(address)) return [];
    const type = rootFs.read(`${folder}/gid_attrs/types/${slot}`)?.trim();
    return [{ index: Number(slot), address, type }];
  });
  return gids.sort((a, b) => a.index - b.index);
}

async function hasVerbs(
  rootFs: RootFs,
  variables: Variables,
  disk: Disk,
): Promise<boolean | undefined> {
  if (variables.has("NCCL_IBVERBS_LIB")) return true;
  const own = variables.get("LD_LIBRARY_PATH")?.value.split(":") ?? [];
  for (const folder of [...own, ...LIBRARY_FOLDERS])
    if (await disk.has(rootFs.pathOf(`${folder}/libibverbs.so.1`))) return true;
  return rootFs.read("/etc/ld.so.cache")?.includes("libibverbs.so");
}
