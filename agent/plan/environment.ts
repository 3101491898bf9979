import path from "node:path";
import { variable, type Env } from "../base/sourced.ts";
import { joinEndpoint, range } from "../base/text.ts";
import { MODULE_NAMES, PROGRAM_NAMES } from "../launchers/index.ts";
import type { Launch } from "../launchers/launcher.ts";
import { HOOK_FOLDER, SHIM_FOLDER } from "../python/files.ts";
import { variableName, type Settings } from "../settings/declaration.ts";
import { EXPORTED } from "../settings/load.ts";

/** The signs of `srun` and Open MPI 4, under which JAX expects one process for each device. */
const JAX_CLUSTERS = ["SLURM_STEP_NODELIST", "OMPI_MCA_orte_hnp_uri"];
/** With one of these JAX is meant to find its coordinator itself, and an address would overrule that. */
const JAX_FINDS_COORDINATOR = [
  ...["JAX_COORDINATOR_PORT", "JAX_COORDINATOR_BIND_ADDRESS"],
  ...JAX_CLUSTERS,
  ...["TPU_WORKER_HOSTNAMES", "TPU_PROCESS_ADDRESSES", "TPU_WORKER_ID"],
];

/** Logs must stream. Python reads "0", which old PyTorchJobs set, as "do buffer". */
export function unbuffered(env: Env): Env {
  return /^0*$/.test(env.PYTHONUNBUFFERED ?? "") ? { PYTHONUNBUFFERED: "1" } : {};
}

/** The job, as the command's environment tells it. */
export function jobVariables(launch: Launch, oncePerNode: boolean): Env {
  const job = {
    NNODES: (launch.elastic ? launch.env.PET_NNODES : undefined) ?? String(launch.nodeCount),
    NODE_RANK: String(launch.nodeRank),
    NPROC_PER_NODE: String(launch.processesPerNode),
    MASTER_ADDR: launch.masterAddr,
    MASTER_PORT: String(launch.masterPort),
  };
  const platformCounts = variable(launch.env, "RANK") ?? variable(launch.env, "WORLD_SIZE");
  const countsNodes = oncePerNode && !platformCounts && !launch.elastic;
  return {
    ...job,
    ...(countsNodes && { RANK: job.NODE_RANK, WORLD_SIZE: job.NNODES }),
    ...(oncePerNode && { ...jaxVariables(launch), ...jaxDevices(launch) }),
    [EXPORTED.attempt]: String(launch.attempt),
    ...unbuffered(launch.env),
  };
}

/**
 * The job, for one JAX process on each node. `jax.distributed.initialize()` reads only the address.
 * Scripts pass it the other two, under the names that Kubeflow Trainer gives them.
 */
function jaxVariables({ env, nodeCount, nodeRank, masterAddr, masterPort, elastic }: Launch): Env {
  // Some scripts take these variables as the sign of a job of several nodes.
  if (nodeCount === 1 || elastic) return {};
  const hasCoordinator = JAX_FINDS_COORDINATOR.some((name) => variable(env, name));
  const job = {
    ...(!hasCoordinator && { JAX_COORDINATOR_ADDRESS: joinEndpoint(masterAddr, masterPort) }),
    JAX_NUM_PROCESSES: String(nodeCount),
    JAX_PROCESS_ID: String(nodeRank),
  };
  return Object.fromEntries(Object.entries(job).filter(([name]) => !(name in env)));
}

/** In those clusters JAX would keep the node's one process to the device of its local rank, 0. */
function jaxDevices({ env, deviceCount }: Launch): Env {
  const isNarrowed = JAX_CLUSTERS.some((name) => variable(env, name));
  if (!isNarrowed || !deviceCount || "JAX_LOCAL_DEVICE_IDS" in env) return {};
  return { JAX_LOCAL_DEVICE_IDS: range(deviceCount).join(",") };
}

/** Puts the hook first on PYTHONPATH, unless a script's launch has it already. */
export function hookVariables(hookFolder: string, { PYTHONPATH: own = "" }: Env): Env {
  if (own.split(":").includes(hookFolder)) return {};
  return { PYTHONPATH: own ? `${hookFolder}:${own}` : hookFolder, [EXPORTED.pythonPath]: own };
}

/** The hook reads these. It knows only `true`, `auto`, `false`, and a number of seconds. */
export function checkpointVariables(settings: Settings, env: Env): Env {
  const spell = (value: boolean | number | "auto"): string =>
    String(typeof value === "number" ? value !== Infinity && value / 1000 : value);
  return Object.fromEntries(
    (["saveOnStop", "autoResume", "saveEvery", "faultTolerant"] as const)
      .map((key) => [variableName(key), spell(settings[key].value)] as const)
      .filter(([name, text]) => text !== "false" || name in env),
  );
}

/** The variables that make a script's launchers ask for their line. */
export function interceptionVariables(hookFolder: string, env: Env): Env {
  return {
    [EXPORTED.launchers]: [...PROGRAM_NAMES, ...MODULE_NAMES].join(" "),
    ...(env.PATH && { PATH: `${path.join(hookFolder, SHIM_FOLDER)}:${env.PATH}` }),
  };
}

/** A `trainagent` line in a script must find the real launchers, and not their shims. */
export function withoutShims(env: Env): Env {
  const folders = env.PATH?.split(":");
  const isShims = (folder: string): boolean => folder.endsWith(`/${HOOK_FOLDER}/${SHIM_FOLDER}`);
  return folders?.some(isShims)
    ? { ...env, PATH: folders.filter((each) => !isShims(each)).join(":") }
    : env;
}
