// Plans a `trainagent` line of a script, by the same steps as the container's own command. It runs
// in the client, so the line's files and its env script see the script's user and descriptors.
import path from "node:path";
import { usageError } from "../base/errors.ts";
import { logNotes } from "../base/log.ts";
import type { Output } from "../output/output.ts";
import type { Plan } from "../plan/plan.ts";
import {
  applyEnvScript,
  plan,
  probe,
  readConfiguration,
  readContext,
  type Configuration,
  type Invocation,
} from "../prepare/context.ts";
import { runPreflight } from "../prepare/preflight.ts";
import { claimWorkFolder, writeAtomically } from "../prepare/work-folder.ts";
import { GROUPS, SETTING_KEYS, variableName, type Settings } from "../settings/declaration.ts";
import { topologyOfLaunch } from "../topology/launch.ts";
import type { JobFacts } from "./protocol.ts";

/** The settings that can differ from launch to launch. All others concern the whole job. */
const OF_A_LAUNCH = [
  ...Object.keys({ ...GROUPS.topology, ...GROUPS.launch, ...GROUPS.checks, ...GROUPS.inspection }),
  ...["grace", "workerHook", "saveOnStop", "autoResume", "saveEvery", "quiet", "logFormat"],
];
/** The job's topology is settled, and its own command and hostfile are not this line's. */
const NOT_INHERITED = [...Object.keys(GROUPS.topology), "command", "hostfilePath"];

export interface Line extends Pick<Plan, "argv" | "env" | "workers"> {
  graceMs: number;
  /** Holds its launcher's files. Absent for a line that runs as typed, because of --bypass. */
  folder?: string;
}

export async function planLine(given: Invocation, job: JobFacts, output: Output): Promise<Line> {
  const { log } = output;
  const exported = Object.fromEntries(
    Object.entries(given.env).filter(([name, value]) => job.plan.env[name] !== value),
  );
  // The job has read its own variables already, and their paths may not hold in this folder.
  const isJobs = (name: string): boolean =>
    !(name in exported) && SETTING_KEYS.some((key) => variableName(key) === name);
  const env = Object.fromEntries(Object.entries(given.env).filter(([name]) => !isJobs(name)));
  const invocation = { ...given, env };
  const own = await applyEnvScript(await readConfiguration(invocation), invocation);
  const settings = inherit(own, job);
  const graceMs = settings.grace.value;
  output.quiet = settings.quiet.value;
  output.format = settings.logFormat.value;
  if (own.argv.length === 0)
    throw usageError("there is no command to run", "give one, as in `trainagent train.py`");
  for (const { key, source } of given.flags) {
    if (!OF_A_LAUNCH.includes(key))
      log.warning(`${source} has no effect here; give it to the container's own agent`);
  }
  if (own.settings.bypass.value)
    return { argv: own.argv, env: own.env, workers: undefined, graceMs };

  const context = await readContext({ ...own, settings });
  const changes = { ...exported, ...own.assigned };
  const { topology, notes } = topologyOfLaunch(job.plan.topology, context, changes);
  const probed = await probe(context, job.plan.accelerator.inventory);
  const { attempt, workFolder } = job.plan;
  const folder = await claimWorkFolder({ workDir: settings.workDir, env, topology });
  const planned = plan(context, topology, probed, workFolder, { attempt, launchFolder: folder });
  logNotes(log, [...own.notes, ...notes, ...planned.notes]);
  // The job's own checks have given the warnings.
  await runPreflight(context, planned, { ...log, warning: () => undefined });
  for (const file of Object.values(planned.files)) await writeAtomically(file);
  return { ...planned, graceMs, folder };
}

/** The job's settings stand in for the defaults. */
function inherit({ settings: own }: Configuration, { settings, plan }: JobFacts): Settings {
  const workDir = settings.workDir && { ...settings.workDir, value: path.dirname(plan.workFolder) };
  const inherited = SETTING_KEYS.flatMap((key) => {
    const isUnset = (own[key]?.precedence ?? "default") === "default";
    const setting = isUnset && !NOT_INHERITED.includes(key) && { ...settings, workDir }[key];
    return setting ? [[key, { ...setting, precedence: "default" }] as const] : [];
  });
  return { ...own, ...Object.fromEntries(inherited) };
}
