// Plans a `trainagent` line of a script, by the same steps as the container's own command.
import { usageError } from "../base/errors.ts";
import { logNotes, type Log } from "../base/log.ts";
import type { Plan } from "../plan/plan.ts";
import {
  applyEnvScript,
  plan,
  probe,
  readConfiguration,
  readContext,
  type NodeContext,
  type Probed,
} from "../prepare/context.ts";
import { runPreflight } from "../prepare/preflight.ts";
import { GROUPS, SETTING_KEYS, variableName, type Settings } from "../settings/declaration.ts";
import { topologyOfLaunch } from "../topology/launch.ts";
import type { LaunchRequest } from "./protocol.ts";

/** The job in which the script runs. */
export interface ScriptJob {
  context: NodeContext;
  probed: Probed;
  plan: Plan;
}

/** The settings that can differ from launch to launch. All others concern the whole job. */
const OF_A_LAUNCH = [
  ...Object.keys({ ...GROUPS.topology, ...GROUPS.launch, ...GROUPS.checks, ...GROUPS.inspection }),
  ...["grace", "workerHook", "saveOnStop", "autoResume", "quiet"],
].filter((key) => key !== "workDir");
/** The job's topology is settled, and its own command and hostfile are not this line's. */
const NOT_INHERITED = [...Object.keys(GROUPS.topology), "command", "hostfilePath"];

/** Undefined for a line that runs as typed, because of --bypass. */
export async function planLine(
  { flags = [], argv, env, cwd }: LaunchRequest,
  job: ScriptJob,
  launch: number,
  log: Log,
): Promise<{ planned: Plan; settings: Settings } | undefined> {
  const exported = Object.fromEntries(
    Object.entries(env).filter(([name, value]) => job.plan.env[name] !== value),
  );
  // The job has read its own variables already, and their paths may not hold in this folder.
  const isJobs = (name: string): boolean =>
    !(name in exported) && SETTING_KEYS.some((key) => variableName(key) === name);
  const ownEnv = Object.fromEntries(Object.entries(env).filter(([name]) => !isJobs(name)));
  const invocation = { flags, argv, env: ownEnv, cwd };
  const own = await applyEnvScript(await readConfiguration(invocation), invocation);
  if (own.argv.length === 0)
    throw usageError("there is no command to run", "give one, as in `trainagent train.py`");
  for (const { key, source } of flags) {
    if (!OF_A_LAUNCH.includes(key))
      log.warning(`${source} has no effect here; give it to the container's own agent`);
  }
  if (own.settings.bypass.value) return undefined;

  const settings = inherit(own.settings, job.context);
  const context = await readContext({ ...own, settings });
  const { topology, notes } = topologyOfLaunch(job.plan.topology, context, {
    ...exported,
    ...own.assigned,
  });
  const probed = await probe(context, job.probed.inventory);
  const { attempt, workFolder } = job.plan;
  const planned = plan(context, topology, probed, workFolder, { attempt, launch });
  const said = [...own.notes, ...notes, ...planned.notes];
  logNotes(log, settings.quiet.value ? said.filter(({ level }) => level !== "info") : said);
  await runPreflight(context, planned, log);
  return { planned, settings };
}

/** The job's settings stand in for the defaults. */
function inherit(own: Settings, job: NodeContext): Settings {
  const inherited = SETTING_KEYS.flatMap((key) => {
    const isUnset = (own[key]?.precedence ?? "default") === "default";
    const setting = isUnset && !NOT_INHERITED.includes(key) ? job.settings[key] : undefined;
    return setting ? [[key, { ...setting, precedence: "default" }] as const] : [];
  });
  return { ...own, ...Object.fromEntries(inherited) };
}
