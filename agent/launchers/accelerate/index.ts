import { usageError } from "../../base/errors.ts";
import { applyFilter } from "../deepspeed/filter.ts";
import type { Launcher } from "../launcher.ts";
import { hasOption, optionValue, toArgv, withoutOptions } from "../line.ts";
import { isStatic, restartsWorkers, shutdownTimeoutMs } from "../torchrun/elastic.ts";
import { configFileOf, planConfigFile } from "./config-file.ts";
import { findDeviceFilter } from "./device-filter.ts";
import {
  distributedType,
  findTemplate,
  gpuIds,
  templateAddress,
  templateNumber,
  templateStatements,
  TYPE_BY_SWITCH,
} from "./template.ts";

export const accelerate: Launcher = {
  name: "accelerate",
  package: "accelerate",
  programs: [["accelerate", "launch"], ["accelerate-launch"]],
  modules: ["accelerate.commands.launch"],
  switches: [
    ...Object.keys(TYPE_BY_SWITCH),
    "help",
    "quiet",
    "debug",
    "module",
    "no_python",
    "tpu",
    "ipex",
    "same_network",
    "enable_cpu_affinity",
    "downcast_bf16",
    "use_parallelism_config",
    "dynamo_use_fullgraph",
    "dynamo_use_dynamic",
    "dynamo_use_regional_compilation",
    "fp8_use_autocast_during_eval",
  ],
  aliases: { h: "help", m: "module", q: "quiet", t: "tee" },

  placement: [
    "num_machines",
    "num_processes",
    "machine_rank",
    "main_process_ip",
    "main_process_port",
    "rdzv_backend",
  ],

  isImpliedBy: (settings) => settings.accelerateConfig !== undefined,

  statements(line) {
    const port = optionValue(line, "main_process_port");
    return {
      nodeCount: optionValue(line, "num_machines"),
      nodeRank: optionValue(line, "machine_rank"),
      masterAddr: optionValue(line, "main_process_ip"),
      // Port 0 states no port: it asks accelerate for any free one.
      masterPort: port?.value === "0" ? undefined : port,
      totalProcesses: optionValue(line, "num_processes"),
    };
  },

  async preferences(line, settings, env, disk) {
    const template = await findTemplate(line, settings.accelerateConfig, env, disk);
    const type = distributedType(line, template);
    const asksForCpu =
      type?.value === "MULTI_CPU" ||
      (template?.keys.use_cpu === true && type?.source === template.path);
    // `--gpu_ids all` on the line chooses nothing, and still replaces the template's list.
    const ids = hasOption(line, "gpu_ids") ? undefined : template?.keys.gpu_ids;
    return {
      template,
      stated: template && templateStatements(template),
      deviceIds: gpuIds({ value: ids, source: `gpu_ids in ${template?.path}` }),
      deviceFilter: await findDeviceFilter(line, template, disk),
      oneProcess: type?.value === "NO" ? type.source : undefined,
      cpu: asksForCpu ? type.source : undefined,
      needsDevices: /^MULTI_[GN]PU$/.test(type?.value ?? "") ? type : undefined,
    };
  },

  async fallbacks(line, env, disk) {
    const template = await findTemplate(line, undefined, env, disk);
    return {
      nodeCount: template && templateNumber(template, "num_machines"),
      nodeRank: template && templateNumber(template, "machine_rank"),
      masterAddr: template && templateAddress(template),
      isOneProcess: distributedType(line, template)?.value === "NO",
      assignsRanks: !isStatic(line, {}),
    };
  },

  devices: (line) => gpuIds(optionValue(line, "gpu_ids")),
  filterDevices: applyFilter,

  complete(line, launch) {
    const multinode = optionValue(line, "deepspeed_multinode_launcher");
    // `nossh` also has each node start its own workers. It is dropped for the file's `standard`,
    // which needs no hostfile, and does not append the environment to ./.deepspeed_env.
    const isNoSsh = launch.nodeCount > 1 && multinode?.value === "nossh";
    if (launch.nodeCount > 1 && multinode && multinode.value !== "standard" && !isNoSsh) {
      throw usageError(
        `${multinode.source} is ${multinode.value}, but every node starts its own workers here`,
        "remove that option, or make it standard",
      );
    }
    // --cpu is dropped, since accelerate would start one lone process. The plan asks for CPUs.
    const isShared = launch.nodeCount * launch.processesPerNode > 1;
    const kept = withoutOptions(
      line,
      ({ name }) =>
        name === "config_file" ||
        (name === "cpu" && isShared) ||
        (name === "deepspeed_multinode_launcher" && isNoSsh),
    );
    return toArgv(kept, ["--config_file", configFileOf(launch)]);
  },

  masterOptions: (address) => ({ main_process_ip: address }),
  setUp: planConfigFile,
  graceMs: shutdownTimeoutMs,
  restartsWorkers,

  log: {
    // Any Python program may print these words, so they count only below accelerate's own frame.
    firstFailure:
      /in simple_launcher\n(?:.*\n){1,4}?.*(?:non-zero exit status (?<status>\d+)\.|died with <Signals\.\w+: (?<signal>\d+)>)/g,
    ownFile: /accelerate\/commands\//,
  },
};
