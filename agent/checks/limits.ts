// Checks of the container's resource limits.
import { plural } from "../base/text.ts";
import { mayHavePeers, ok, showSize, skip, warn, type CheckFunction } from "./check.ts";
import { fabricOf } from "./nccl.ts";

const MIB = 2 ** 20;
const ENOUGH_SHM_MIB = 1024;
const ENOUGH_MEMLOCK_BYTES = 2 ** 30;

export const checkSharedMemory: CheckFunction = ({ limits: { sharedMemoryBytes } }) => {
  if (sharedMemoryBytes === undefined) return skip("the size of /dev/shm is not known");
  const mebibytes = Math.round(sharedMemoryBytes / MIB);
  // A limit of 1G, as people write it in a manifest, is a little under 1 GiB.
  if (mebibytes >= ENOUGH_SHM_MIB * 0.9) return ok(`/dev/shm has ${mebibytes} MiB`);
  return warn(
    `/dev/shm has only ${mebibytes} MiB; data loaders and NCCL crash when it is full`,
    "mount `emptyDir: {medium: Memory, sizeLimit: 8Gi}` at /dev/shm, or use docker run --shm-size 8g",
  );
};

export const checkMemlock: CheckFunction = (input) => {
  const fabric = fabricOf(input);
  if (!fabric?.selected.length || fabric.offBecause || !mayHavePeers(input)) return undefined;
  const bytes = input.limits.lockableBytes;
  if (bytes === undefined) return skip("the limit on locked memory is not known");
  if (bytes === Infinity) return ok("locked memory is unlimited");
  const seen = `locked memory is limited to ${showSize(bytes)}`;
  if (bytes >= ENOUGH_MEMLOCK_BYTES) return ok(seen);
  return warn(
    `${seen}; RDMA pins its buffers, and fails with "ibv_reg_mr failed"`,
    "add `securityContext: {capabilities: {add: [IPC_LOCK]}}`, or use docker run --ulimit memlock=-1",
  );
};

export const checkCpus: CheckFunction = ({ limits, job, accelerator }) => {
  if (!limits.cpus) return skip("the number of CPUs is not known");
  const { value, source } = limits.cpus;
  const processes = job?.processesPerNode.value ?? (accelerator.visible?.devices.length || 1);
  const seen = `${plural(Number(value.toFixed(2)), "CPU")} (${source}) for ${plural(processes, "process")}`;
  if (value >= processes) return ok(seen);
  return warn(
    `${seen}; a worker that waits for a CPU holds up all the others`,
    `give it at least ${processes}, and more for data loaders: \`resources: {limits: {cpu: ${processes}}}\`, or docker run --cpus ${processes}`,
  );
};
