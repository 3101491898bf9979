import { usageError } from "../base/errors.ts";
import { info } from "../base/log.ts";
import { sourced, type Env } from "../base/sourced.ts";
import { probeContainer, SAGEMAKER_FILE, type Container } from "../probe/container.ts";
import { probeNcclSettings } from "../probe/nccl-settings.ts";
import { probeNetwork } from "../probe/network.ts";
import { findProgram } from "../probe/programs.ts";
import { rootFsAt } from "../probe/rootfs.ts";
import type { Settings } from "../settings/declaration.ts";
import type { Disk } from "../settings/disk.ts";
import type { Loaded } from "../settings/load.ts";
import { jsonAt } from "../topology/json.ts";
import { sagemaker } from "../topology/platforms/sagemaker.ts";
import { Pod } from "../topology/pod.ts";
import { choosePlatform } from "../topology/sources.ts";

/** SageMaker runs `docker run IMAGE train`: the word follows ENTRYPOINT, and replaces CMD. */
export async function withoutTrainWord(
  argv: string[],
  { settings, env, notes, problems }: Loaded,
  disk: Disk,
): Promise<string[]> {
  if (argv.at(-1) !== "train" || problems.command !== undefined) return argv;
  const pod = new Pod(probeContainer(env, settings.root), settings.service);
  if (choosePlatform(pod, settings).value !== sagemaker) return argv;
  // SM_HOSTS shows that SageMaker's toolkit got the word, and went on to start this command.
  if (argv.length > 1 && pod.has("SM_HOSTS")) return argv;

  if (argv.length === 1 && !settings.command && !settings.hold.value) {
    if (await findProgram("train", env, disk)) return argv;
    throw usageError(
      "SageMaker replaced the image's CMD with the word `train`, so there is no command to run",
      "set TRAINAGENT_COMMAND, or put the command into ENTRYPOINT after trainagent",
    );
  }
  notes.push(info("the last word, `train`, is SageMaker's and is not passed on"));
  return argv.slice(0, -1);
}

/**
 * Names SageMaker's interface to NCCL, as the toolkit that the agent replaces does. A choice of the
 * user's stays, also in nccl.conf, which a variable would override.
 */
export async function sagemakerVariables(
  { files, env }: Container,
  { root }: Settings,
  disk: Disk,
): Promise<Env> {
  const name = jsonAt(sourced(files[SAGEMAKER_FILE], SAGEMAKER_FILE), "network_interface_name");
  if (typeof name !== "string") return {};
  const rootFs = rootFsAt(root);
  const isChosen = (await probeNcclSettings(rootFs, env, disk)).variables.has("NCCL_SOCKET_IFNAME");
  const isUp = probeNetwork(rootFs).interfaces?.includes(name) ?? true;
  return isUp && !isChosen ? { NCCL_SOCKET_IFNAME: name } : {};
}
