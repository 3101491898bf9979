// The settings of torch.distributed.elastic, which runs under torchrun and under accelerate.
import { variable, type Env } from "../../base/sourced.ts";
import { isOlderVersion } from "../../base/text.ts";
import type { LauncherLine, Launch } from "../launcher.ts";
import { optionValue } from "../line.ts";

const SHUTDOWN_TIMEOUT = "TORCH_ELASTIC_SHUTDOWN_TIMEOUT";
/** PyTorch before this version has a fixed time-out, and ignores the variable. */
const FIXED_SHUTDOWN = { before: "2.13", milliseconds: 30_000 };
/** The variables that only torchrun follows: every PET_ option but those that the agent sets itself. */
const OWN_VARIABLE =
  /^(TORCHELASTIC_ENABLE_FILE_TIMER$|PET_(?!(NNODES|NODE_RANK|N_?PROC_PER_NODE|MASTER_(ADDR|PORT)|LOCAL_ADDR)$))/;
/** In a script's arguments, torchrun puts each worker's local rank in its place. */
const LOCAL_RANK_MACRO = /\$(\{local_rank\}|local_rank\b)/;

/** True if the job uses what only torchrun offers. An elastic job does, in its rendezvous. */
export function needsTorchrun(env: Env, script: string[]): boolean {
  return (
    Object.keys(env).some((name) => OWN_VARIABLE.test(name) && variable(env, name)) ||
    script.some((word) => LOCAL_RANK_MACRO.test(word))
  );
}

/** Reads an option from the line, or else from its PET_ variable, as torchrun does. */
export function setting(
  name: string,
  line: LauncherLine | undefined,
  env: Env,
): string | undefined {
  return (optionValue(line, name) ?? variable(env, `PET_${name.toUpperCase()}`))?.value;
}

export function isStatic(line: LauncherLine | undefined, env: Env): boolean {
  return (setting("rdzv_backend", line, env) ?? "static") === "static";
}

/** True if the nodes meet at a server of its own, so that the endpoint is none of them. */
export function meetsAtServer(line: LauncherLine | undefined, env: Env): boolean {
  return setting("rdzv_backend", line, env)?.startsWith("etcd") ?? false;
}

export function variablesFor(launch: Launch): Env {
  const { nodeRank, masterAddr, env } = launch;
  // With a c10d rendezvous, node 0's torchrun would tell the workers the name that DNS is behind on.
  const needsAddress = launch.bypassesDns && nodeRank === 0 && !variable(env, "PET_LOCAL_ADDR");
  return {
    // An elastic job's own variables hold its range and rendezvous, and must stay.
    ...(!launch.elastic && {
      PET_NNODES: String(launch.nodeCount),
      PET_NODE_RANK: String(nodeRank),
      PET_MASTER_ADDR: masterAddr,
      PET_MASTER_PORT: String(launch.masterPort),
    }),
    PET_NPROC_PER_NODE: String(launch.processesPerNode),
    ...(needsAddress && { PET_LOCAL_ADDR: masterAddr }),
    [SHUTDOWN_TIMEOUT]: shutdownSeconds(launch),
  };
}

function shutdownSeconds({ env, graceMs }: Launch): string {
  return variable(env, SHUTDOWN_TIMEOUT)?.value ?? String(Math.ceil(graceMs / 1000));
}

export function shutdownTimeoutMs(line: LauncherLine, launch: Launch): number {
  const version = launch.versions.get("torch");
  if (version && isOlderVersion(version, FIXED_SHUTDOWN.before)) return FIXED_SHUTDOWN.milliseconds;
  return 1000 * Number(optionValue(line, "shutdown_timeout")?.value ?? shutdownSeconds(launch));
}

export function restartsWorkers({ options }: LauncherLine, env: Env): boolean {
  const typed = options.findLast(({ name }) => name.startsWith("max_r"));
  return (typed ? typed.value : (variable(env, "PET_MAX_RESTARTS")?.value ?? "0")) !== "0";
}
