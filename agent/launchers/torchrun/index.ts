import { variable } from "../../base/sourced.ts";
import { joinEndpoint } from "../../base/text.ts";
import { splitEndpoint, statedProcesses } from "../endpoint.ts";
import type { Launch, Launcher, LauncherLine, Option } from "../launcher.ts";
import { hasOption, missingOptions, optionValue, toArgv, withoutOptions } from "../line.ts";
import {
  isStatic,
  meetsAtServer,
  needsTorchrun,
  restartsWorkers,
  setting,
  shutdownTimeoutMs,
  variablesFor,
} from "./elastic.ts";
import { endpointNotes, isEndpointReplaced, statedMaster } from "./endpoint.ts";

export const torchrun: Launcher = {
  name: "torchrun",
  package: "torch",
  programs: [["torchrun"]],
  modules: ["torch.distributed.run", "torch.distributed.launch"],
  switches: [
    "help",
    "standalone",
    "module",
    "no_python",
    "run_path",
    "use_env",
    "virtual_local_rank",
  ],
  aliases: { h: "help", m: "module", r: "redirects", t: "tee" },
  abbreviable: [
    "nnodes",
    "nproc_per_node",
    "node_rank",
    "master_addr",
    "master_port",
    "rdzv_backend",
    "rdzv_endpoint",
  ],

  placement: [
    "nnodes",
    "nproc_per_node",
    "node_rank",
    "master_addr",
    "master_port",
    "rdzv_backend",
    "rdzv_endpoint",
    "rdzv_id",
    "standalone",
  ],

  isImpliedBy: (_settings, env, script) => needsTorchrun(env, script),

  statements(line) {
    return {
      nodeCount: hasOption(line, "standalone")
        ? { value: "1", source: "torchrun --standalone" }
        : optionValue(line, "nnodes"),
      nodeRank: optionValue(line, "node_rank"),
      ...statedMaster(line),
      processesPerNode: statedProcesses(optionValue(line, "nproc_per_node")),
    };
  },

  fallbacks: (line, env) => ({
    nodeCount: variable(env, "PET_NNODES"),
    nodeRank: variable(env, "PET_NODE_RANK"),
    assignsRanks: !isStatic(line, {}),
    masterAddr: isStatic(line, env)
      ? variable(env, "PET_MASTER_ADDR")
      : splitEndpoint(variable(env, "PET_RDZV_ENDPOINT")).masterAddr,
    usesAnyPort: setting("rdzv_endpoint", line, env)?.endsWith(":0"),
    rendezvousId: setting("rdzv_id", line, env),
  }),

  // An endpoint with port 0 does not count: that is any free port, which no other node can find.
  canMeetElastically: (line, env) =>
    !hasOption(line, "standalone") &&
    !isStatic(line, env) &&
    !(setting("rdzv_endpoint", line, env) ?? ":0").endsWith(":0"),

  complete(typed, launch) {
    // `gpu` and `auto` stay only where torchrun will make the job's own number of them.
    const isVague = ({ name, value = "" }: Option): boolean =>
      name === "nproc_per_node" &&
      !/^\d+$/.test(value) &&
      (value === "cpu" || launch.deviceCount !== launch.processesPerNode);
    const isReplaced = ({ name }: Option): boolean =>
      name === "rdzv_endpoint" && isEndpointReplaced(typed, launch);
    const line = withoutOptions(typed, (option) => isVague(option) || isReplaced(option));
    const wanted = { ...rendezvousOptions(line, launch), nproc_per_node: launch.processesPerNode };
    return toArgv(line, missingOptions(line, wanted));
  },

  masterOptions: (address, port, line) => ({
    master_addr: address,
    ...(!meetsAtServer(line, {}) && { rdzv_endpoint: joinEndpoint(address, port) }),
  }),

  setUp: (line, launch) => ({ env: variablesFor(launch), notes: endpointNotes(line, launch) }),
  graceMs: shutdownTimeoutMs,
  restartsWorkers,

  log: {
    firstFailure: /failed \(exitcode: (?<status>-?\d+)\) local_rank: \d+ \(pid: (?<pid>\d+)\)/g,
    eachFailure:
      /rank +: (?<rank>\d+) \(local_rank: \d+\)\s+exitcode +: (?<status>-?\d+) \(pid: (?<pid>\d+)\)/g,
    ownFile: /torch\/distributed\/(run|launcher\/api)\.py|elastic\/agent\//,
    noise: /^[IWE]\d{4} [\d:.]+ .*torch\/distributed\/|^\[.*\] torch\.distributed\./,
    // --tee adds the role and the local rank.
    prefix: /^\[(?!rank\d)[A-Za-z_]+\d+\]:/,
    report: { start: /ChildFailedError/, end: /^={20,}$/ },
  },
};

function rendezvousOptions(line: LauncherLine, launch: Launch): Record<string, string | number> {
  if (launch.elastic || hasOption(line, "standalone")) return {};
  const placement = { nnodes: launch.nodeCount, node_rank: launch.nodeRank };
  if (meetsAtServer(line, launch.env)) return placement;
  // Every back end but the static one ignores --master_addr, and meets on localhost by default.
  return isStatic(line, launch.env)
    ? { ...placement, master_addr: launch.masterAddr, master_port: launch.masterPort }
    : { ...placement, rdzv_endpoint: joinEndpoint(launch.masterAddr, launch.masterPort) };
}
