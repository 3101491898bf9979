// The stages that `run`, `print-config` and `doctor` share, so that a dry run can't drift from a real one.
import path from "node:path";
import { AgentError, asAgentError } from "../base/errors.ts";
import { logNotes, warning, type Log } from "../base/log.ts";
import type { Env } from "../base/sourced.ts";
import { lineBehindAssignments, splitAssignments } from "../launchers/assignments.ts";
import { readCommand, SETTING_TYPES, type Command } from "../launchers/command.ts";
import { makePlan, type Plan, type PlanInput } from "../plan/plan.ts";
import { probeAccelerator, vendorToolRunner } from "../probe/accelerator.ts";
import { probeContainer, type Container } from "../probe/container.ts";
import { sourceEnvScript } from "../probe/env-script.ts";
import { probeInstallation } from "../probe/installation.ts";
import { probeSoftware } from "../probe/software.ts";
import { toolRunner } from "../probe/tool.ts";
import type { Entry } from "../settings/layers.ts";
import { loadSettings, type Loaded } from "../settings/load.ts";
import { resolveTopology } from "../topology/resolve.ts";
import type { Topology } from "../topology/topology.ts";
import { sagemakerVariables, withoutTrainWord } from "./sagemaker.ts";

/** What the user typed, and the environment that the agent started in. */
export interface Invocation {
  flags: Entry[];
  argv: string[];
  env: Env;
  /** Nothing will be run, so this may be a laptop that explains a pod. */
  isDryRun?: boolean;
}

export interface Configuration extends Loaded {
  argv: string[];
  /** The `NAME=value` words that stood before the command. They are part of `env`. */
  assigned: Env;
}

export interface NodeContext extends Configuration {
  command: Command;
  container: Container;
}

export type Probed = Pick<PlanInput, "inventory" | "installation" | "python" | "versions">;

export function readConfiguration(invocation: Invocation): Configuration {
  const { configuration, error } = loadConfiguration(invocation);
  if (error) throw error;
  return configuration;
}

/** Gives the good settings even where some are bad, since --hold-on-failure may be among them. */
export function loadConfiguration({ flags, argv: words, env, isDryRun }: Invocation): {
  configuration: Configuration;
  error?: AgentError;
} {
  const { assigned, argv: typed } = splitAssignments(words);
  const loaded = loadSettings(flags, { ...env, ...assigned }, { isDryRun, types: SETTING_TYPES });
  const { settings } = loaded;
  const argv = withoutTrainWord(typed, loaded);
  const configuration = {
    ...loaded,
    env: { ...loaded.env, ...assigned },
    assigned,
    argv: argv.length > 0 ? argv : (settings.command?.value ?? []),
  };
  const problems = Object.values(loaded.problems);
  if (problems.length === 0)
    return { configuration: argv.length > 0 ? configuration : withoutShell(configuration) };
  const error = new AgentError([...problems, ...topologyProblems(configuration)].join("\n"));
  return { configuration, error };
}

/** Takes `A=1 torchrun ...` out of its shell. A line that does not fit the job stays there. */
function withoutShell(configuration: Configuration): Configuration {
  const command = lineBehindAssignments(configuration.argv);
  if (!command || configuration.settings.bypass.value) return configuration;
  const plain = {
    ...configuration,
    ...command,
    env: { ...configuration.env, ...command.assigned },
  };
  try {
    resolveTopology(readContext(plain));
    return plain;
  } catch (error) {
    const why = `the command is left to a shell, and its line is not completed: ${asAgentError(error).message}`;
    return { ...configuration, notes: [...configuration.notes, warning(why)] };
  }
}

/** Told along with the bad settings, since each new try may mean another wait in the queue. */
function topologyProblems(configuration: Configuration): string[] {
  // The env script has not run yet, and may well give the topology.
  if (configuration.settings.bypass.value || configuration.settings.envScript) return [];
  try {
    resolveTopology(readContext(configuration));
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
  const { envScript, probeTimeout } = configuration.settings;
  if (!envScript) return configuration;
  const after = await sourceEnvScript(envScript, configuration.env, probeTimeout.value);
  // The env file's variables are left for the file to give again, so they keep their precedence.
  const isFromFile = (name: string): boolean =>
    !invocation.env[name] && after[name] === configuration.env[name];
  const env = Object.fromEntries(Object.entries(after).filter(([name]) => !isFromFile(name)));
  const sourced = readConfiguration({ ...invocation, env });
  return { ...sourced, env: { ...after, ...sourced.assigned } };
}

export function readContext(configuration: Configuration): NodeContext {
  const { argv, settings } = configuration;
  const container = probeContainer(configuration.env, settings.root);
  const env = { ...configuration.env, ...sagemakerVariables(container, settings) };
  return {
    ...configuration,
    env,
    command: readCommand(argv, settings, env),
    container: { ...container, env },
  };
}

export function findTopology(context: NodeContext, log: Log): Topology {
  const { topology, notes } = resolveTopology(context);
  logNotes(log, notes);
  return topology;
}

/** Runs the vendors' tools, unless the devices are `known`, and the launcher's Python beside them. */
export async function probe(
  { settings, container, command, env }: NodeContext,
  known?: Probed["inventory"],
): Promise<Probed> {
  const run = toolRunner(env, settings.probeTimeout.value);
  const runVendorTool = vendorToolRunner(container, settings.probeTimeout.value);
  const cpuSource = settings.accelerator.value === "auto" ? command.preferences.cpu : undefined;
  const wanted =
    cpuSource === undefined ? settings.accelerator : { value: "cpu" as const, source: cpuSource };
  const isKnown = known && (wanted.value === "auto" || wanted.value === known.kind);
  const [inventory, installation] = await Promise.all([
    isKnown ? known : probeAccelerator(wanted, container, runVendorTool),
    command.line && probeInstallation(command.line, env, run),
  ]);
  const { python, versions } = probeSoftware(command, env);
  return { inventory, installation, python, versions };
}

/** `run` gives what only a real run has. A dry run plans the first attempt. */
export function plan(
  context: NodeContext,
  topology: Topology,
  probed: Probed,
  workFolder: string,
  run: Partial<Pick<PlanInput, "attempt" | "launch">> = {},
): Plan {
  const { command, env, settings } = context;
  const { hostfilePath, maxRestarts, hangTimeout } = settings;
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
    hostfilePath: hostfilePath && path.resolve(hostfilePath.value),
    attempt,
    launch: run.launch,
  });
}
