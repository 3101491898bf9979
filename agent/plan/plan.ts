import path from "node:path";
import { usageError } from "../base/errors.ts";
import { warning, type Note } from "../base/log.ts";
import { byDefault, describe, type Env, type Sourced } from "../base/sourced.ts";
import { range } from "../base/text.ts";
import { lineOf, type Command } from "../launchers/command.ts";
import { LAUNCHERS } from "../launchers/index.ts";
import type { Installation, Launch, PlannedFile } from "../launchers/launcher.ts";
import { withMasterAddress } from "../launchers/line.ts";
import type { Inventory } from "../probe/accelerator.ts";
import { HOOK_FOLDER } from "../python/files.ts";
import { variableName, type Settings } from "../settings/declaration.ts";
import { EXPORTED, TOKEN_VARIABLE } from "../settings/load.ts";
import type { Topology } from "../topology/topology.ts";
import { chooseDevices, deviceCount, idsForWorkers, type Accelerator } from "./accelerator.ts";
import { cacheVariables } from "./caches.ts";
import {
  checkpointVariables,
  hookVariables,
  interceptionVariables,
  jobVariables,
} from "./environment.ts";
import { signsOfOtherDevices } from "./other-devices.ts";
import { ineffectiveSettings, loneScriptWarnings } from "./warnings.ts";

export interface PlanInput {
  topology: Topology;
  command: Command;
  settings: Settings;
  env: Env;
  inventory: Inventory;
  /** The names in /dev. */
  deviceFiles?: string[];
  installation: Installation | undefined;
  python: string | undefined;
  versions: ReadonlyMap<string, string>;
  workFolder: string;
  hostfilePath: string | undefined;
  cacheDir?: string;
  attempt: Attempt;
  /** For a launch that a script starts. It shares the job's hook, but has this folder for its files. */
  launchFolder?: string;
}

/** After the barrier these are node 0's values, which may differ from this node's settings. */
export interface Attempt {
  number: number;
  maxRestarts: number;
  watchesForHangs: boolean;
  /** Opens the attempt's socket to the command. */
  socketKey: string;
  /** Where the hook goes, if not into the work folder. */
  shelter?: string;
}

/** All that a run does, as data. `print-config` shows the very object that `run` carries out. */
export interface Plan {
  topology: Topology;
  accelerator: Accelerator;
  processesPerNode: Sourced<number>;
  attempt: Attempt;
  /** Empty when there is no command. */
  argv: string[];
  env: Env;
  /** The part of `env` that comes from the launcher's own files. The checks judge it too. */
  launcherEnv: Env;
  /** The part of `env` that names this node's compile caches. */
  caches: Env;
  /** Without a launcher, what each worker has in its environment besides. */
  workers: Env[] | undefined;
  /** The launchers' files. */
  files: Record<string, PlannedFile>;
  workFolder: string;
  /** Where the worker hook is written, unless it is off. */
  hookFolder: string | undefined;
  /** True if the launchers that the command starts ask the agent for their line. */
  intercepts: boolean;
  notes: Note[];
}

/** A script that prints its environment would otherwise match its own fail pattern. */
const WITHHELD = [TOKEN_VARIABLE, variableName("failPattern")];

/** What the user's programs inherit of the agent's environment. */
export const inheritedEnv = (env: Env): Env =>
  Object.fromEntries(Object.entries(env).filter(([name]) => !WITHHELD.includes(name)));

export function makePlan(input: PlanInput): Plan {
  const { topology, command, inventory, settings, workFolder, attempt } = input;
  const remote = topology.nodeCount.value > 1 ? command.remoteVariables : undefined;
  const env = { ...input.env, ...remote?.env };
  const { line } = command;
  if (topology.elastic && line && !line.launcher.canMeetElastically) {
    throw usageError(
      `${topology.nodeCount.source} is an elastic range, which ${line.launcher.name} can't follow`,
      `launch with ${LAUNCHERS.find((each) => "canMeetElastically" in each)?.name}, or give the job a fixed size`,
    );
  }
  const labels = nodeLabels(topology);
  const nodeRank = topology.nodeRank.value;
  const stated = topology.processesPerNode;
  const processes = stated?.precedence === "template" ? undefined : stated;
  const node = { rank: nodeRank, labels: command.stated.hosts?.value ?? labels, processes };
  const accelerator = chooseDevices(inventory, command, node, env);
  const processesPerNode = settleProcesses(topology, accelerator, command);

  const launch: Launch = {
    nodeRank,
    nodeCount: topology.nodeCount.value,
    processesPerNode: processesPerNode.value,
    masterAddr: topology.masterIp ?? topology.masterAddr.value,
    bypassesDns: topology.masterIp !== undefined,
    masterPort: topology.masterPort.value,
    elastic: topology.elastic,
    attempt: attempt.number,
    maxRestarts: attempt.maxRestarts,
    graceMs: settings.grace.value,
    labels,
    deviceKind: inventory.kind,
    otherDevices: signsOfOtherDevices(input),
    deviceCount: deviceCount(accelerator),
    deviceIds: idsForWorkers(accelerator, processesPerNode.value),
    workFolder: input.launchFolder ?? workFolder,
    hostfilePath: input.hostfilePath,
    template: command.preferences.template,
    env,
    python: input.python,
    versions: input.versions,
    installation: input.installation,
  };
  const setUps = LAUNCHERS.map((each) => each.setUp?.(lineOf(each, line), launch) ?? {});
  const typed = line && launch.bypassesDns ? withMasterAddress(line, launch) : line;
  const hasPeers = topology.nodeCount.value > 1 && !topology.elastic;
  const mayIntercept =
    hasPeers && !line && !input.launchFolder && settings.intercept?.value !== false;
  const needsHook = settings.workerHook.value || mayIntercept;
  const hookParent = attempt.shelter ?? workFolder;
  // PYTHONPATH has no way to quote a colon.
  const hasHook = needsHook && !hookParent.includes(":");
  const hookFolder = hasHook ? path.join(hookParent, HOOK_FOLDER) : undefined;
  const intercepts = mayIntercept && hasHook;
  // A script's launch inherits the job's.
  const caches = input.launchFolder ? {} : cacheVariables(input.cacheDir, topology, env);
  const isGuess = deviceCount(accelerator) === null && !topology.processesPerNode;
  const guess = `processes per node: ${describe(processesPerNode)}; set --processes-per-node`;
  return {
    topology,
    accelerator,
    processesPerNode,
    attempt,
    argv: typed?.launcher.complete(typed, launch) ?? command.argv,
    env: {
      ...inheritedEnv(env),
      ...accelerator.env,
      ...caches,
      ...jobVariables(launch, !line),
      ...Object.fromEntries(setUps.flatMap((each) => Object.entries(each.env ?? {}))),
      ...(attempt.watchesForHangs && { [EXPORTED.allStacks]: "true" }),
      ...(hookFolder && hookVariables(hookFolder, env)),
      ...(hookFolder && intercepts && interceptionVariables(hookFolder, env)),
      ...(!settings.workerHook.value && { [variableName("workerHook")]: "false" }),
      ...checkpointVariables(settings, env),
      [EXPORTED.socketKey]: attempt.socketKey,
    },
    launcherEnv: remote?.env ?? {},
    caches,
    workers: line?.launcher.workers?.(launch),
    files: Object.fromEntries(setUps.flatMap(({ files = {} }) => Object.entries(files))),
    workFolder,
    hookFolder,
    intercepts,
    notes: [
      ...(remote?.notes ?? []),
      ...accelerator.notes,
      ...loneScriptWarnings(command, launch),
      ...setUps.flatMap(({ notes = [] }) => notes),
      ...(isGuess ? [warning(guess)] : []),
      ...(needsHook && !hasHook
        ? [
            warning(
              `the workers run without the hook, since ${workFolder} has a colon; choose another --work-dir`,
            ),
          ]
        : []),
      ...ineffectiveSettings(settings, command, launch),
    ],
  };
}

/** DeepSpeed refuses a name twice, as when several nodes share a machine. */
function nodeLabels({ hosts, nodeCount }: Topology): string[] {
  const areDistinct = hosts && new Set(hosts.value).size === nodeCount.value;
  return areDistinct ? hosts.value : range(nodeCount.value).map((rank) => `node-${rank}`);
}

/**
 * A choice of fewer devices is the user's own word, and so outranks a shared template's count,
 * and a platform's count of devices.
 */
function settleProcesses(
  { processesPerNode: stated, countsDevices }: Topology,
  accelerator: Accelerator,
  command: Command,
): Sourced<number> {
  const fitting = defaultProcesses(accelerator, command);
  const isChosen = Boolean(accelerator.visible?.chosenBy && accelerator.visible.devices.length);
  const isOverruled = stated?.precedence === "template" && isChosen && fitting.value < stated.value;
  // A list that the runtime reads only in part may name a device that is lost.
  const { devices = [], unread } = accelerator.visible ?? {};
  const isNarrowed = countsDevices && isChosen && !unread && devices.length < (stated?.value ?? 0);
  return !stated || isOverruled || isNarrowed ? fitting : stated;
}

function defaultProcesses(accelerator: Accelerator, { preferences }: Command): Sourced<number> {
  if (preferences.oneProcess) return byDefault(1, preferences.oneProcess);
  const { visible, namedIds, inventory, env } = accelerator;
  if (visible?.devices.length) {
    return byDefault(visible.devices.length, visible.chosenBy?.source ?? inventory.source);
  }
  if (namedIds?.length && Object.keys(env).length > 0) {
    return byDefault(namedIds.length, "the chosen devices");
  }
  return byDefault(1, inventory.kind === "cpu" ? "default on CPU" : "no device count");
}
