import { accelerate } from "./accelerate/index.ts";
import { deepspeed } from "./deepspeed/index.ts";
import { direct } from "./direct.ts";
import type { Launcher, LauncherLine } from "./launcher.ts";
import { parseLine, programLength } from "./line.ts";
import { torchrun } from "./torchrun/index.ts";

/** Every launcher. A bare script gets the last that is implied, or else the first. */
export const LAUNCHERS: readonly [Launcher, ...Launcher[]] = [
  direct,
  torchrun,
  accelerate,
  deepspeed,
];

/** The usual command of each launcher that has one. */
export const PROGRAMS = LAUNCHERS.flatMap(({ programs }) => programs[0]?.[0] ?? []);
export const LOG_FORMATS = LAUNCHERS.flatMap(({ log }) => log ?? []);

/** Reads a user's command, or a running process's arguments, as a launcher's line if it is one. */
export function readLauncherLine(argv: readonly string[]): LauncherLine | undefined {
  for (const launcher of LAUNCHERS) {
    const length = programLength(launcher, argv);
    if (length > 0) return parseLine(launcher, argv.slice(0, length), argv.slice(length));
  }
  return undefined;
}

/** Every name by which a launcher is started: its programs, and its modules under `python -m`. */
export const PROGRAM_NAMES = LAUNCHERS.flatMap(({ programs }) =>
  programs.map(([name = ""]) => name),
);
export const MODULE_NAMES = LAUNCHERS.flatMap(({ modules }) => modules);
