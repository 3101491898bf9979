// What the user likely meant otherwise: a setting without effect, or a script without workers.
import { withFix } from "../base/errors.ts";
import { warning, type Note } from "../base/log.ts";
import { formatDuration } from "../base/text.ts";
import type { Command } from "../launchers/command.ts";
import { LAUNCHERS } from "../launchers/index.ts";
import type { Launch } from "../launchers/launcher.ts";
import { isPython, pythonOperandIndex } from "../launchers/line.ts";
import { checkpointSources, type Settings } from "../settings/declaration.ts";

/** A warning for each setting that can't have its full effect on this command. */
export function ineffectiveSettings(
  settings: Settings,
  { line, argv: [program = ""] }: Command,
  launch: Launch,
): Note[] {
  const { grace, hangTimeout, stallTimeout, workerHook, launcher } = settings;
  const { saveOnStop, autoResume, saveEvery, faultTolerant } = settings;
  const launchersGraceMs = line?.launcher.graceMs?.(line, launch) ?? Infinity;
  const asked = LAUNCHERS.find(({ name }) => name === launcher?.value);
  const needHook = new Set(checkpointSources(settings));
  if (stallTimeout.value !== Infinity) needHook.add(stallTimeout.source);
  const texts = [
    launchersGraceMs < grace.value &&
      `the grace is ${formatDuration(grace.value)}, but where ${line?.launcher.name} itself ` +
        `stops the workers, after one has failed, it kills them in ${formatDuration(launchersGraceMs)}`,
    launch.elastic &&
      hangTimeout.value !== Infinity &&
      `${hangTimeout.source} has no effect on an elastic job, whose agents are not linked`,
    ...[...needHook].map(
      (source) =>
        !workerHook.value &&
        `${source} ${source === faultTolerant.source ? "only restarts the job" : "has no effect"} ` +
          `without the worker hook (${workerHook.source})`,
    ),
    saveEvery.value !== Infinity &&
      !autoResume.value &&
      `a Trainer resumes from the saves of ${saveEvery.source} only with --auto-resume`,
    launch.elastic &&
      saveOnStop.value &&
      `${saveOnStop.source} saves nothing on a stop in an elastic job of several nodes, whose agents are not linked`,
    asked?.workers !== undefined &&
      isPython(program) &&
      !line &&
      `${program} runs once on each node; for ${launcher?.source} ${asked.name}, start the command with the script`,
  ];
  return texts.filter((text) => text !== false).map(warning);
}

/** Warns of `python train.py` on several devices. The script may yet start workers of its own. */
export function loneScriptWarnings({ line, argv }: Command, launch: Launch): Note[] {
  const { deviceCount, processesPerNode } = launch;
  const [program = ""] = argv;
  const script = argv[pythonOperandIndex(argv)];
  if (line || !isPython(program) || !script?.endsWith(".py")) return [];
  if ((deviceCount ?? 0) < 2 || processesPerNode < 2) return [];
  const problem = `${program} ${script} is one process on a node with ${deviceCount} devices, unless the script starts its own workers`;
  const fix = `start the command with ${script} itself, which starts ${processesPerNode} workers`;
  return [warning(withFix(problem, fix))];
}
