import { reasonOf, usageError } from "../base/errors.ts";
import { safeLines } from "../base/safe.ts";
import type { Settings } from "../settings/declaration.ts";
import * as accelerator from "./accelerator.ts";
import { skip, warn, type Check, type CheckInput, type Finding } from "./check.ts";
import { checkGlooInterface, checkHcclAddress, checkInterface } from "./interfaces.ts";
import { checkNames, checkNcclConf, checkValues } from "./library-settings.ts";
import { checkCpus, checkMemlock, checkSharedMemory } from "./limits.ts";
import { paths } from "./paths.ts";
import { checkGidIndex, checkHcaFilter, checkPorts, checkTransport } from "./rdma.ts";
import { checkLauncher, checkPytorch } from "./software.ts";
import { checkMaster, checkMasterPort, checkTopology } from "./topology.ts";

export const CHECKS: readonly Check[] = [
  { id: "topology", run: checkTopology },
  { id: "master", run: checkMaster },
  { id: "accelerator-devices", run: accelerator.checkDevices },
  { id: "accelerator-health", run: accelerator.checkHealth },
  { id: "accelerator-files", run: accelerator.checkDeviceFiles },
  { id: "accelerator-toolkit", run: accelerator.checkToolkit },
  { id: "accelerator-visibility", run: accelerator.checkVisibility },
  { id: "accelerator-processes", run: accelerator.checkProcessCount },
  { id: "accelerator-memory", run: accelerator.checkMemory },
  { id: "nccl-socket-ifname", run: (input) => checkInterface("nccl", input) },
  { id: "nccl-ib-hca", run: checkHcaFilter },
  { id: "nccl-transport", run: checkTransport },
  { id: "nccl-ib-ports", run: checkPorts },
  { id: "nccl-ib-gid-index", run: checkGidIndex },
  { id: "nccl-conf", run: checkNcclConf },
  { id: "nccl-values", run: (input) => checkValues("nccl", input) },
  { id: "nccl-names", run: (input) => checkNames("nccl", input) },
  { id: "hccl-socket-ifname", run: (input) => checkInterface("hccl", input) },
  { id: "hccl-if-ip", run: checkHcclAddress },
  { id: "hccl-values", run: (input) => checkValues("hccl", input) },
  { id: "hccl-names", run: (input) => checkNames("hccl", input) },
  { id: "gloo-socket-ifname", run: checkGlooInterface },
  { id: "shm", run: checkSharedMemory },
  { id: "memlock", run: checkMemlock },
  { id: "cpus", run: checkCpus },
  paths,
  { id: "master-port", run: checkMasterPort },
  { id: "launcher", run: checkLauncher },
  { id: "pytorch", run: checkPytorch },
];

/** The comparison of the nodes. It needs them all, so it is not in the table. */
export const AGREEMENT = "agreement";

/** The checks that the ledger runs when the training begins. */
export const TRAINING_CHECKS = ["resume", "same-run", "one-world"] as const;

/** The checks that only `doctor --cluster` runs. */
export const CLUSTER_CHECKS = [
  "cluster-nodes",
  "cluster-all-reduce",
  "cluster-pairs",
  "cluster-speed",
  "nccl-network",
] as const;

const MAX_TEXT_LENGTH = 1000;

export interface CheckResult extends Finding {
  id: string;
}

/** `nccl` stands for every id that starts with `nccl-`. */
const covers = (name: string, id: string): boolean =>
  name === "all" || `${id}-`.startsWith(`${name.toLowerCase()}-`);

export function isSkipped(id: string, { skipCheck }: Settings): boolean {
  return skipCheck?.value.some((name) => covers(name, id)) ?? false;
}

export function runChecks(input: CheckInput): CheckResult[] {
  refuseUnknownIds(input.settings.skipCheck);
  return CHECKS.flatMap((check) => {
    const finding = runSafely(check, input);
    return finding ? [asResult(check, finding, input.settings)] : [];
  });
}

/** Applies `--skip-check` and `--strict`. */
export function asResult(
  { id }: Pick<Check, "id">,
  { status, message, fix, isAdvice }: Finding,
  settings: Settings,
): CheckResult {
  if (isSkipped(id, settings)) return { id, ...skip(`left out by ${settings.skipCheck?.source}`) };
  const isStrict = settings.strict.value && !isAdvice;
  return {
    id,
    status: status === "warn" && isStrict ? "fail" : status,
    message: safeLines(message, MAX_TEXT_LENGTH),
    fix: fix && safeLines(fix, MAX_TEXT_LENGTH),
  };
}

function runSafely(check: Check, input: CheckInput): Finding | undefined {
  try {
    return check.run(input);
  } catch (error) {
    return warn(`the check itself failed: ${reasonOf(error)}`, "please report this as a bug");
  }
}

function refuseUnknownIds(skipCheck: Settings["skipCheck"]): void {
  const ids = [...CHECKS.map(({ id }) => id), AGREEMENT, ...TRAINING_CHECKS, ...CLUSTER_CHECKS];
  const unknown = skipCheck?.value.find((name) => !ids.some((id) => covers(name, id)));
  if (unknown === undefined) return;
  throw usageError(
    `${skipCheck?.source} names "${unknown}", which is not a check`,
    `use all, or some of: ${ids.join(", ")}`,
  );
}
