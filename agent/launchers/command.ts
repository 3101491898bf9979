import path from "node:path";
import { variable, type Env } from "../base/sourced.ts";
import type { Settings } from "../settings/declaration.ts";
import { Disk } from "../settings/disk.ts";
import { EXPORTED } from "../settings/load.ts";
import { needsShell } from "../settings/shell-split.ts";
import { commandLine, oneOf } from "../settings/values.ts";
import { LAUNCHERS, PROGRAMS, readLauncherLine } from "./index.ts";
import type {
  Fallbacks,
  Launcher,
  LauncherLine,
  Preferences,
  RemoteVariables,
  StatedJob,
} from "./launcher.ts";
import { isPython, isShell } from "./line.ts";

export interface Command {
  /** The command as it was typed. It is empty when there is none. */
  argv: string[];
  /** Present when the agent completes a launcher's line. Any other command runs once per node. */
  line: LauncherLine | undefined;
  /** What that line says about the job. */
  stated: StatedJob;
  preferences: Preferences;
  /** What the launcher's own files add to the environment, in a job of several nodes. */
  remoteVariables?: RemoteVariables;
}

/** The types of the two settings that depend on the table of launchers. */
export const SETTING_TYPES = {
  launcher: oneOf(...LAUNCHERS.map(({ name }) => name)),
  command: {
    ...commandLine,
    parse(text: string): string[] | undefined {
      // A training command must not need a shell, which would hide the launcher's line.
      const first = /^\S+(?=\s)/.exec(text)?.[0] ?? "";
      const isTraining = first.endsWith(".py") || PROGRAMS.includes(path.basename(first));
      return isTraining && needsShell(text) ? undefined : commandLine.parse(text);
    },
  },
};

export async function readCommand(
  argv: string[],
  settings: Settings,
  env: Env,
  disk: Disk,
): Promise<Command> {
  const typed = argv[0]?.endsWith(".py")
    ? lineForScript(argv, settings, env)
    : readLauncherLine(argv);
  // A line without a script, such as `torchrun --help`, trains nothing and is not completed.
  const line = typed?.script.length ? typed : undefined;
  const ownHostfile = settings.hostfilePath?.value ?? env[EXPORTED.hostfile];
  const preferences: Preferences = {};
  for (const each of LAUNCHERS)
    Object.assign(preferences, await each.preferences?.(lineOf(each, line), settings, env, disk));
  const stated = (await line?.launcher.statements(line, disk, ownHostfile)) ?? {};
  const remoteVariables = await line?.launcher.remoteVariables?.(line, env, disk);
  return { argv, line, stated, preferences, remoteVariables };
}

/** The line, if it is that launcher's. */
export function lineOf(launcher: Launcher, line?: LauncherLine): LauncherLine | undefined {
  return line?.launcher === launcher ? line : undefined;
}

/** True for a shell or Python with nothing to run. On a terminal, someone wants its prompt. */
export function isPrompt([program = "", ...rest]: readonly string[]): boolean {
  const asksForPrompt = rest.every(
    (word, index) =>
      /^(-[il]+|--(login|norc|noprofile|rcfile))$/.test(word) || rest[index - 1] === "--rcfile",
  );
  return asksForPrompt && (isShell(program) || isPython(program));
}

function lineForScript(script: string[], settings: Settings, env: Env): LauncherLine {
  const launcher =
    LAUNCHERS.find(({ name }) => name === settings.launcher?.value) ??
    LAUNCHERS.findLast((each) => each.isImpliedBy?.(settings, env, script)) ??
    LAUNCHERS[0];
  // PYTHON_EXEC is how torchrun, too, is told which Python to start.
  const python = variable(env, "PYTHON_EXEC")?.value;
  const program = launcher.programs[0] ?? (python ? [python] : []);
  return { launcher, program, options: [], script };
}

/** A launch that a script starts, with what it would do by itself. */
export interface TypedLaunch {
  command: Command & { line: LauncherLine };
  fallbacks: Fallbacks;
}

export async function readTypedLaunch(
  argv: string[],
  settings: Settings,
  env: Env,
  cwd: string,
): Promise<TypedLaunch | undefined> {
  const disk = new Disk(cwd, settings.probeTimeout.value);
  // As typed, the launcher knows nothing of the agent's template.
  const command = await readCommand(argv, { ...settings, accelerateConfig: undefined }, env, disk);
  const { line } = command;
  if (!line) return undefined;
  const fallbacks = (await line.launcher.fallbacks?.(line, env, disk)) ?? {};
  return { command: { ...command, line }, fallbacks };
}
