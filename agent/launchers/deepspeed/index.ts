import { usageError } from "../../base/errors.ts";
import { sourced, type Sourced } from "../../base/sourced.ts";
import { isOlderVersion } from "../../base/text.ts";
import { EXPORTED } from "../../settings/load.ts";
import type { Launch, Launcher, LauncherLine, Option } from "../launcher.ts";
import { hasOption, missingOptions, optionValue, toArgv, withoutOptions } from "../line.ts";
import { readDeepspeedEnv } from "./env-file.ts";
import { namesEveryNode, parseFilter } from "./filter.ts";
import { formatHostfile, hostfileOf, readHostfile } from "./hostfile.ts";

const FIRST_WITH_NO_SSH = "0.14.5";
const INNER_LAUNCHER = "deepspeed.launcher.launch";
/** The options that the `deepspeed` command hands on to its inner launcher as they are. */
const INNER_SWITCHES = ["module", "no_python", "no_local_rank", "bind_cores_to_rank", "quiet"];
const INNER_OPTIONS = [...INNER_SWITCHES, "enable_each_rank_log", "bind_core_list", "log_level"];
const OUTER_ONLY_FEATURES = ["autotuning", "elastic_training", "save_pid"];

export const deepspeed: Launcher = {
  name: "deepspeed",
  package: "deepspeed",
  programs: [["deepspeed"], ["ds"]],
  modules: ["deepspeed.launcher.runner", INNER_LAUNCHER],
  switches: [
    ...INNER_SWITCHES,
    "help",
    "no_ssh",
    "no_ssh_check",
    "force_multi",
    "save_pid",
    "elastic_training",
  ],
  aliases: {
    h: "help",
    q: "quiet",
    H: "hostfile",
    i: "include",
    e: "exclude",
    num_accelerators: "num_gpus",
  },
  abbreviable: [
    "hostfile",
    "include",
    "exclude",
    "num_nodes",
    "num_gpus",
    "node_rank",
    "master_addr",
    "master_port",
  ],
  placement: [
    "hostfile",
    "num_nodes",
    "num_gpus",
    "node_rank",
    "master_addr",
    "master_port",
    "world_info",
  ],
  needsInstallation: true,

  async statements(line, disk, ownHostfile) {
    const hostfile = await readHostfile(optionValue(line, "hostfile"), disk, ownHostfile);
    // -1 is DeepSpeed's way to say "not given".
    const given = (name: string): Sourced<string> | undefined => {
      const option = optionValue(line, name);
      return option?.value === "-1" ? undefined : option;
    };
    const include = optionValue(line, "include");
    const namesHosts = include && !namesEveryNode(include, hostfile.hosts?.value);
    const filter = namesHosts ? parseFilter(include) : undefined;
    const included = include && sourced(filter?.size.toString(), include.source);
    const isIncluded = (host: string): boolean => filter?.has(host) ?? true;
    const filtersSlots = [include, optionValue(line, "exclude")].some((each) =>
      each?.value.includes(":"),
    );
    return {
      hosts: hostfile.hosts && {
        ...hostfile.hosts,
        value: hostfile.hosts.value.filter(isIncluded),
      },
      nodeCount: given("num_nodes") ?? included ?? worldInfoCount(line) ?? hostfile.nodeCount,
      nodeRank: given("node_rank"),
      masterAddr: optionValue(line, "master_addr"),
      masterPort: optionValue(line, "master_port"),
      processesPerNode: given("num_gpus") ?? (filtersSlots ? undefined : hostfile.processesPerNode),
    };
  },

  // Without --master_addr it takes the hostfile's first host.
  async fallbacks(line, _, disk) {
    const { hosts } = await readHostfile(optionValue(line, "hostfile"), disk);
    return { masterAddr: hosts && sourced(hosts.value[0], hosts.source) };
  },

  preferences(line) {
    const include = optionValue(line, "include");
    if (!include || !namesEveryNode(include) || hasOption(line, "hostfile")) return {};
    // `localhost` alone means one node, where nothing else gives a count.
    return { stated: { nodeCount: { value: "1", source: include.source } } };
  },

  remoteVariables(line, env, disk) {
    const avoidsSsh = hasOption(line, "no_ssh") || line.program.includes(INNER_LAUNCHER);
    return avoidsSsh ? undefined : readDeepspeedEnv(env, disk);
  },

  devices(line, { rank, labels }, available) {
    const include = optionValue(line, "include");
    const option = include ?? optionValue(line, "exclude");
    if (!option) return undefined;
    const filter = parseFilter(option);
    const unknown = [...filter.keys()].find(
      (host) => host !== "localhost" && !labels.includes(host),
    );
    if (unknown !== undefined) {
      throw usageError(
        `${option.source} names ${unknown}, which is not one of this job's nodes`,
        `use the hostfile's names, such as ${labels[rank] ?? "localhost"}, or set CUDA_VISIBLE_DEVICES`,
      );
    }
    const slots = filter.get(labels[rank] ?? "") ?? filter.get("localhost");
    if (include) return slots?.length ? { ...include, value: slots } : undefined;
    if ([...filter.values()].some((each) => each.length === 0)) {
      throw usageError(
        `${option.source} ${option.value} leaves out a whole node`,
        "start the job with fewer nodes instead",
      );
    }
    return { ...option, value: available.filter((id) => !slots?.includes(id)) };
  },

  complete(typed, launch) {
    // The job's hostfile is replaced with this launch's own, since the slots may differ.
    const isJobs = ({ name, value }: Option): boolean =>
      name === "hostfile" && value === launch.env[EXPORTED.hostfile];
    const line = withoutOptions(typed, isJobs);
    const rendezvous = {
      node_rank: launch.nodeRank,
      master_addr: launch.masterAddr,
      master_port: launch.masterPort,
    };
    const finish = (wanted: Record<string, string | true>): string[] =>
      toArgv(line, missingOptions(line, { ...wanted, ...rendezvous }));
    if (line.program.includes(INNER_LAUNCHER)) {
      return finish({ world_info: worldInfo(launch) });
    }
    const reason = whyInnerLauncher(line, launch);
    if (!reason) return finish({ hostfile: hostfileOf(launch), no_ssh: true });

    const lost = OUTER_ONLY_FEATURES.find((name) => hasOption(line, name));
    if (lost) {
      throw usageError(
        `deepspeed --${lost} can't be passed on, because ${reason}`,
        "remove the option, or run the line as typed with --bypass",
      );
    }
    const options = line.options.filter(({ name }) => INNER_OPTIONS.includes(name));
    const program = [launch.installation?.python ?? "python3", "-u", "-m", INNER_LAUNCHER];
    return this.complete({ ...line, program, options }, launch);
  },

  masterOptions: (address) => ({ master_addr: address }),

  setUp: (_, launch) => ({
    files: { hostfile: { path: hostfileOf(launch), text: formatHostfile(launch) } },
    env: { [EXPORTED.hostfile]: hostfileOf(launch) },
  }),

  graceMs: () => 30_000,
  restartsWorkers: (line) => hasOption(line, "elastic_training") || hasOption(line, "autotuning"),
  workerArgument: /^--local_rank=\d+$/,

  log: {
    firstFailure: /\] exits with return code = (?<status>-?\d+)\s/g,
    ownFile: /deepspeed\/launcher\//,
    noise: /\[(launch|runner)\.py:\d+/,
  },
};

function whyInnerLauncher(line: LauncherLine, launch: Launch): string | undefined {
  const version = launch.installation?.version;
  if (version && isOlderVersion(version, FIRST_WITH_NO_SSH)) {
    return `DeepSpeed ${version} has no --no_ssh`;
  }
  // A hostfile can only say "the first N", and DeepSpeed overwrites the visibility variable.
  const picksDevices =
    hasOption(line, "include") ||
    hasOption(line, "exclude") ||
    launch.deviceIds.some((id, slot) => id !== String(slot));
  return picksDevices ? "a hostfile can't name the chosen devices" : undefined;
}

/** Encodes --world_info. All entries list this node's devices: the others are only counted. */
function worldInfo({ labels, deviceIds }: Launch): string {
  const ids = JSON.stringify(deviceIds.map((id) => (/^\d+$/.test(id) ? Number(id) : id)));
  // The JSON is joined by hand: key order is rank order, and an object would sort numeric names.
  const json = `{${labels.map((label) => `${JSON.stringify(label)}:${ids}`).join(",")}}`;
  return Buffer.from(json).toString("base64").replaceAll("+", "-").replaceAll("/", "_");
}

function worldInfoCount(line: LauncherLine): Sourced<string> | undefined {
  const option = optionValue(line, "world_info");
  const json = Buffer.from(option?.value ?? "", "base64url").toString();
  return option && { ...option, value: String(json.split("[").length - 1) };
}
