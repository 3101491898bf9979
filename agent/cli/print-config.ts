import { withFix } from "../base/errors.ts";
import { logNotes, type Log } from "../base/log.ts";
import { hideSecretArguments, hideSecretVariable, showCommand } from "../base/secrets.ts";
import type { Env, Sourced } from "../base/sourced.ts";
import { formatDuration, shellQuote } from "../base/text.ts";
import { readTypedLaunch } from "../launchers/command.ts";
import { deviceCount } from "../plan/accelerator.ts";
import type { Plan } from "../plan/plan.ts";
import { findTopology, plan, probe, readContext, type Configuration } from "../prepare/context.ts";
import { foreseeWorkFolder } from "../prepare/work-folder.ts";
import { whyNotRunnable } from "../probe/runnable.ts";
import { foreseeLaunch, typedNodeCount } from "../scripts/placement.ts";
import { SETTING_KEYS, settingName, type Settings } from "../settings/declaration.ts";
import { EXPORTED } from "../settings/load.ts";
import type { Arguments } from "./options.ts";
import { formatTable } from "./table.ts";

const MAX_HOSTS_SHOWN = 4;

/** What a run would do. It writes nothing, uses no network, and does not judge the node. */
export async function printConfig(
  configuration: Configuration,
  containerEnv: Env,
  args: Arguments,
  log: Log,
): Promise<string> {
  const reasons: string[] = [];
  const isText = !args.json && !args.format;
  const recordingLog: Log = {
    ...log,
    info(text) {
      reasons.push(text);
      if (!isText) log.info(text);
    },
  };
  const planned = await planAndLog(configuration, recordingLog).catch((error: unknown) => {
    if (isText) reasons.forEach(log.info);
    throw error;
  });
  reasons.unshift(explainPlatform(planned.topology.platform, configuration.settings));

  const changesOf = (env: Env): [string, string][] =>
    Object.entries(env).filter(
      ([name, value]) =>
        containerEnv[name] !== value && configuration.savedPod?.variables[name] !== value,
    );
  if (args.format === "env") return formatExports(changesOf(withoutHook(planned, configuration)));
  if (args.format) return planned.files[args.format]?.text ?? "";
  const shownEnv = Object.fromEntries(
    changesOf(planned.env).map(([name, value]) => [name, hideSecretVariable(name, value)]),
  );
  const unset = Object.keys(configuration.env).filter((name) => !(name in planned.env));
  return args.json
    ? formatJson(planned, shownEnv, unset, reasons)
    : formatText(planned, shownEnv, unset, reasons, configuration.settings);
}

async function planAndLog(configuration: Configuration, log: Log): Promise<Plan> {
  const { settings, env, argv, savedPod, disk } = configuration;
  logNotes(log, configuration.notes);
  if (settings.bypass.value)
    log.warning(`with ${settings.bypass.source}, a run uses none of this but the command`);
  const context = await readContext(configuration);
  if (savedPod && !settings.root) {
    context.container = { ...context.container, hostname: undefined, files: {} };
    log.warning(
      withFix(
        `${savedPod.path} is a pod's environment, but tells nothing of its /etc/hosts or its devices`,
        "copy its /etc/hosts to DIR/etc/hosts and add --root DIR; add --processes-per-node",
      ),
    );
  }
  const topology = findTopology(context, log);
  if (topology.worldSizeReading) log.info(topology.worldSizeReading);
  const workFolder = await foreseeWorkFolder({ workDir: settings.workDir, env, topology }, disk);
  const planned = plan(context, topology, await probe(context), workFolder);
  logNotes(log, planned.notes);
  const shellLine = planned.intercepts && !settings.intercept ? foreseeLaunch(argv) : undefined;
  const launch =
    shellLine &&
    (await readTypedLaunch(shellLine, settings, planned.env, disk.cwd).catch(() => undefined));
  if (launch && typedNodeCount(launch) === 1) {
    const problem = `the shell line starts ${launch.command.line.launcher.name} for one node, so each node will train alone`;
    log.warning(withFix(problem, "add --intercept, or give the launcher's line as the command"));
  }
  const fault = argv.length > 0 && !savedPod && (await whyNotRunnable(context.command, env, disk));
  if (fault) log.warning(fault.message);
  return settings.bypass.value ? { ...planned, argv } : planned;
}

/** The plan's variables as they would be without the hook, whose folder exists only in a run. */
function withoutHook({ env, launcherEnv }: Plan, configuration: Configuration): Env {
  const { PYTHONPATH, PATH } = { ...configuration.env, ...launcherEnv };
  const dropped = ["PYTHONPATH", "PATH", EXPORTED.pythonPath, EXPORTED.launchers];
  const kept = Object.entries(env).filter(([name]) => !dropped.includes(name));
  return { ...Object.fromEntries(kept), ...(PYTHONPATH && { PYTHONPATH }), ...(PATH && { PATH }) };
}

function explainPlatform({ value, source }: Sourced<string>, settings: Settings): string {
  return settings.platform
    ? `the platform is ${value} because ${source} says so, whatever the signs are`
    : `the platform is ${value} because this container has ${source}; --platform names another`;
}

function valuesOf({
  topology,
  processesPerNode,
}: Plan): Record<string, Sourced<unknown> | undefined> {
  const { platform, nodeRank, nodeCount, masterAddr, masterPort, hosts, jobId } = topology;
  return { platform, nodeRank, nodeCount, processesPerNode, masterAddr, masterPort, hosts, jobId };
}

function formatJson(planned: Plan, env: Env, unset: string[], reasons: string[]): string {
  const values = Object.entries(valuesOf(planned));
  const { inventory } = planned.accelerator;
  const sources = values.flatMap(([key, each]) => (each ? [[key, each.source] as const] : []));
  const report = {
    ...Object.fromEntries(values.map(([key, each]) => [key, each?.value ?? null])),
    accelerator: { kind: inventory.kind, count: deviceCount(planned.accelerator) },
    sources: { ...Object.fromEntries(sources), accelerator: inventory.source },
    explanation: reasons,
    command: hideSecretArguments(planned.argv),
    env,
    unset,
    workers: planned.workers ?? [],
    files: Object.fromEntries(Object.values(planned.files).map(({ path, text }) => [path, text])),
  };
  return `${JSON.stringify(report, null, 2)}\n`;
}

function formatText(
  planned: Plan,
  env: Env,
  unset: string[],
  reasons: string[],
  settings: Settings,
): string {
  const { inventory } = planned.accelerator;
  const devices =
    inventory.kind === "cpu"
      ? "cpu"
      : `${inventory.kind} x ${deviceCount(planned.accelerator) ?? "unknown"}`;
  const values = Object.entries({
    ...valuesOf(planned),
    accelerator: { value: devices, source: inventory.source },
  });
  const shown = new Set(["nodes", "command", ...values.map(([key]) => key)]);
  const others = SETTING_KEYS.filter((key) => !shown.has(key)).map(
    (key) => [key, settings[key]] as const,
  );
  const rows = [...values, ...others].flatMap(([key, each]) =>
    each ? [[settingName(key), showValue(key, each.value), each.source]] : [],
  );
  const section = (title: string, body: string): string =>
    `\n${title}\n${body.replace(/^(?=.)/gm, "  ")}`;
  return [
    formatTable([["VALUE", "", "SOURCE"], ...rows]),
    section("why", reasons.map((reason) => `${reason}\n`).join("")),
    section("command", `${showCommand(planned.argv) || "(none)"}\n`),
    section("environment", assignments(env) + unset.map((name) => `unset ${name}\n`).join("")),
    ...(planned.workers ?? []).map((own, index) =>
      section(`environment of worker ${index}`, assignments(own)),
    ),
    ...Object.values(planned.files).map(({ path, text }) => section(path, text)),
  ].join("");
}

function assignments(env: Env): string {
  return Object.entries(env)
    .map(([name, value]) => `${name}=${shellQuote(value)}\n`)
    .join("");
}

function showValue(key: string, value: unknown): string {
  if (typeof value === "number" && /^grace$|Timeout$|Warning$|Delay$|Reset$|Every$/.test(key))
    return formatDuration(value);
  if (!Array.isArray(value) || value.length <= MAX_HOSTS_SHOWN) return String(value);
  return `${String(value[0])},...,${String(value.at(-1))}`;
}

/** Formats lines for `eval`. A secret is left out, since a masked one would overwrite the real one. */
function formatExports(changes: [name: string, value: string][]): string {
  return changes
    .filter(([name]) => /^[A-Za-z_]\w*$/.test(name))
    .map(([name, value]) => {
      // With it, a later `trainagent` in the same shell would look for a running agent.
      if (name === EXPORTED.socketKey) return `# ${name} is set by a running agent only\n`;
      const isSecret = hideSecretVariable(name, value) !== value;
      return isSecret ? `# ${name} is a secret\n` : `export ${name}=${shellQuote(value)}\n`;
    })
    .join("");
}
