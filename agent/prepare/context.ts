// The stages that `run`, `print-config` and `doctor` share, so that a dry run can't drift from a real one.
import { AgentError, asAgentError } from "../base/errors.ts";
import { logNotes, type Log } from "../base/log.ts";
import type { Env } from "../base/sourced.ts";
import { splitAssignments } from "../launchers/assignments.ts";
import { readCommand, SETTING_TYPES, type Command } from "../launchers/command.ts";
import { makePlan, type Plan, type PlanInput } from "../plan/plan.ts";
import { probeAccelerator, vendorToolRunner } from "../probe/accelerator.ts";
import { probeContainer, type Container } from "../probe/container.ts";
import { sourceEnvScript } from "../probe/env-script.ts";
import { probeInstallation } from "../probe/installation.ts";
import { probeSoftware } from "../probe/software.ts";
import { Disk } from "../settings/disk.ts";
import type { Entry } from "../settings/layers.ts";
import { firstDisk, loadSettings, type Loaded } from "../settings/load.ts";
import { resolveTopology } from "../topology/resolve.ts";
import type { Topology } from "../topology/topology.ts";
import { sagemakerVariables, withoutTrainWord } from "./sagemaker.ts";

/** What the user typed, and the environment that the agent started in. */
export interface Invocation {
  flags: Entry[];
  argv: string[];
  env: Env;
  /** The folder at which its relative paths start. */
  cwd: string;
  /** Nothing will be run, so this may be a laptop that explains a pod. */
  isDryRun?: boolean;
}

export interface Configuration extends Loaded {
  argv: string[];
  disk: Disk;
  /** The `NAME=value` words that stood before the command. They are part of `env`. */
  assigned: Env;
}

export interface NodeContext extends Configuration {
  command: Command;
  container: Container;
}

export type Probed = Pick<PlanInput, "inventory" | "installation" | "python" | "versions">;

export async function readConfiguration(invocation: Invocation): Promise<Configuration> {
  const { configuration, error } = await loadConfiguration(invocation);
  if (error) throw error;
  return configuration;
}

/** Gives the good settings even where some are bad, since --hold-on-failure may be among them. */
export async function loadConfiguration(
  invocation: Invocation,
): Promise<{ configuration: Configuration; error?: AgentError }> {
  const { flags, env, cwd, isDryRun } = invocation;
  const early = firstDisk(flags, env, cwd);
  const typed = await splitAssignments(invocation.argv, early);
  const options = { isDryRun, types: SETTING_TYPES };
  const loaded = await loadSettings(flags, { ...env, ...typed.assigned }, early, options);
  const { settings } = loaded;
  const disk = new Disk(cwd, settings.probeTimeout.value);
  const words = await withoutTrainWord(typed.argv, loaded, disk);
  const command = await splitAssignments(
    words.length > 0 ? words : (settings.command?.value ?? []),
    disk,
  );
  const assigned = { ...typed.assigned, ...command.assigned };
  const configuration = {
    ...loaded,
    env: { ...loaded.env, ...assigned },
    assigned,
    disk,
    argv: command.argv,
  };
  const problems = Object.values(loaded.problems);
  if (problems.length === 0) return { configuration };
  problems.push(...(await topologyProblems(configuration)));
  return { configuration, error: new AgentError(problems.join("\n")) };
}

/** Told along with the bad settings, since each new try may mean another wait in the queue. */
async function topologyProblems(configuration: Configuration): Promise<string[]> {
  // The env script has not run yet, and may well give the topology.
  if (configuration.settings.bypass.value || configuration.settings.envScript) return [];
  try {
    resolveTopology(await readContext(configuration));
    return [];
  } catch (error) {
    return [asAgentError(error).message].filter(Boolean);
  }
}

/** What the env script exports acts as if the container had it, settings included. */
export async function applyEnvScript(
  configuration: Configuration,
  invocation: Invocation,
): Promise<Configuration> {
  const { envScript } = configuration.settings;
  if (!envScript) return configuration;
  const after = await sourceEnvScript(envScript, configuration.env, configuration.disk);
  // The env file's variables are left for the file to give again, so they keep their precedence.
  const isFromFile = (name: string): boolean =>
    !invocation.env[name] && after[name] === configuration.env[name];
  const env = Object.fromEntries(Object.entries(after).filter(([name]) => !isFromFile(name)));
  const sourced = await readConfiguration({ ...invocation, env });
  return { ...sourced, env: { ...after, ...sourced.assigned } };
}

export async function readContext(configuration: Configuration): Promise<NodeContext> {
  const { argv, settings, disk } = configuration;
  const container = probeContainer(configuration.env, settings.root);
  const env = { ...configuration.env, ...(await sagemakerVariables(container, settings, disk)) };
  return {
    ...configuration,
    env,
    command: await readCommand(argv, settings, env, disk),
    container: { ...container, env },
  };
}

export function findTopology(context: NodeContext, log: Log): Topology {
  const { topology, notes } = resolveTopology(context);
  logNotes(log, notes);
  return topology;
}

/** Runs the vendors' tools, unless the devices are `known`, and the launcher's Python beside them. */
export async function probe(context: NodeContext, known?: Probed["inventory"]): Promise<Probed> {
  const { settings, container, command, env, disk } = context;
  const runVendorTool = vendorToolRunner(container, settings.probeTimeout.value);
  const cpuSource = settings.accelerator.value === "auto" ? command.preferences.cpu : undefined;
  const wanted =
    cpuSource === undefined ? settings.accelerator : { value: "cpu" as const, source: cpuSource };
  const isKnown = known && (wanted.value === "auto" || wanted.value === known.kind);
  const [inventory, installation, { python, versions }] = await Promise.all([
    isKnown ? known : probeAccelerator(wanted, container, runVendorTool),
    command.line && probeInstallation(command.line, env, disk),
    probeSoftware(command, env, disk),
  ]);
  return { inventory, installation, python, versions };
}

/** `run` gives what only a real run has. A dry run plans the first attempt. */
export function plan(
  context: NodeContext,
  topology: Topology,
  probed: Probed,
  workFolder: string,
  run: Partial<Pick<PlanInput, "attempt" | "launchFolder">> = {},
): Plan {
  const { command, env, settings } = context;
  const { hostfilePath, cacheDir, maxRestarts, hangTimeout } = settings;
  const attempt = run.attempt ?? {
    number: 0,
    maxRestarts: maxRestarts.value,
    watchesForHangs: !topology.elastic && hangTimeout.value !== Infinity,
    socketKey: "",
  };
  return makePlan({
    ...probed,
    deviceFiles: context.container.deviceFiles,
    topology,
    command,
    settings,
    env,
    workFolder,
    hostfilePath: hostfilePath && context.disk.resolve(hostfilePath.value),
    cacheDir: cacheDir && context.disk.resolve(cacheDir.value),
    attempt,
    launchFolder: run.launchFolder,
  });
}
