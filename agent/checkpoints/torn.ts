// Steps over a torn checkpoint, by giving it a name that the scripts' searches don't match.
import { lstat, readdir, rename } from "node:fs/promises";
import path from "node:path";
import { reasonOf, withFix } from "../base/errors.ts";
import { greatest, least } from "../base/lists.ts";
import { standing } from "./history.ts";
import type { Checkpoint } from "./page.ts";
import { namesStep } from "./units.ts";

/** Some file systems keep their times to two seconds. */
const MTIME_SLACK_MS = 2000;
const MOVE_IT = "move it aside, so that the script resumes from the one before";

export interface TornOptions {
  /** All that the job has saved, oldest first. */
  known: readonly Checkpoint[];
  /** Under --auto-resume, and only on a node that has written a part of it. */
  mayRename: boolean;
  isAutoResumed: boolean;
  /** Paths that the job needs, so that no folder above them may move. */
  needed: readonly string[];
}

export const describeUnknown = (checkpoint: string): string =>
  withFix(
    `the checkpoint ${checkpoint} may be torn: a node was lost while it saved`,
    `if the script can't load it, ${MOVE_IT}`,
  );

/** Gives the warning for the log. Nothing is ever deleted. */
export async function stepOver(torn: Checkpoint, options: TornOptions): Promise<string> {
  const who = torn.rank === null ? "a process" : `rank ${torn.rank}`;
  const how = torn.endedAt === null ? `${who} died while it saved` : `the save failed in ${who}`;
  const problem = `the checkpoint ${torn.path} is torn: ${how}`;
  if (!options.isAutoResumed) return withFix(problem, `${MOVE_IT}; --auto-resume does that`);
  if (!options.mayRename) return problem;
  const changes = await timesOfChange(torn.path);
  // Another node has moved it, or the save died before it wrote anything there.
  if (changes.length === 0) return problem;
  if (greatest(changes) < torn.beganAt - MTIME_SLACK_MS)
    return `${who} died while it saved ${torn.path}, which is still as it was before that save`;
  const obstacle = await findObstacle(torn, least(changes), options);
  if (obstacle)
    return withFix(`${problem}; it is left in place, since ${obstacle.reason}`, obstacle.fix);
  try {
    const target = await freeName(torn.path);
    await rename(torn.path, target);
    return `${problem}; it is now ${target}`;
  } catch (error) {
    if (!(await exists(torn.path))) return problem;
    return withFix(`${problem}; it can't be renamed: ${reasonOf(error)}`, MOVE_IT);
  }
}

async function findObstacle(
  torn: Checkpoint,
  oldestChange: number,
  { known, needed }: TornOptions,
): Promise<{ reason: string; fix: string } | undefined> {
  const whole = known.filter(({ state }) => state === "whole");
  const isFolder = (await lstat(torn.path).catch(() => undefined))?.isDirectory();
  const isInside = (each: string): boolean => `${each}/`.startsWith(`${torn.path}/`);
  // A fine-tuning may save below the checkpoint that it began from.
  const isOlder = oldestChange < torn.beganAt - MTIME_SLACK_MS && !namesStep(torn.path, torn.step);
  if (isFolder && (isOlder || [...needed, ...whole.map((each) => each.path)].some(isInside)))
    return { reason: "that folder holds more than this save", fix: "move its newest files aside" };

  const others = standing(known).filter((each) => whole.includes(each));
  const isLeft = await Promise.all(others.map((each) => exists(each.path)));
  if (whole.length === 0 || isLeft.includes(true)) return undefined;
  return {
    reason: "no other checkpoint is left, and the job would start from step 0",
    fix: "move it aside to start anew, and have the script keep two checkpoints",
  };
}

const exists = (file: string): Promise<boolean> => lstat(file).then(Boolean, () => false);

/** A folder's own time does not change when a file in it is written again. */
async function timesOfChange(place: string): Promise<number[]> {
  const names = await readdir(place).catch(() => []);
  const times: number[] = [];
  for (const each of [place, ...names.map((name) => path.join(place, name))]) {
    const stats = await lstat(each).catch(() => undefined);
    if (stats) times.push(stats.mtimeMs);
  }
  return times;
}

async function freeName(place: string): Promise<string> {
  for (let number = 1; ; number++) {
    const name = `torn-${number > 1 ? `${number}-` : ""}${path.basename(place)}`;
    const target = path.join(path.dirname(place), name);
    if (!(await exists(target))) return target;
  }
}
