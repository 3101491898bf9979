// The fall-back for processes that tell nothing: who is who, by what /proc shows of them.
import path from "node:path";
import { LAUNCHERS, readLauncherLine } from "../launchers/index.ts";
import { isPython, isShell, pythonOperandIndex } from "../launchers/line.ts";
import { ancestorsOf, areRelated, type Process } from "../os/process-table.ts";
import type { Member } from "./member.ts";

const runs =
  (test: (program: string) => boolean) =>
  (each: Process): boolean =>
    test(each.argv[0] ?? "") || test(each.link("exe") ?? "");

export const isShellProcess = runs(isShell);
export const isPythonProcess = runs(isPython);

export function isLauncherProcess(each: Process): boolean {
  return readLauncherLine(each.argv) !== undefined;
}

export const isTrainer = (each: Process): boolean =>
  isPythonProcess(each) && !isLauncherProcess(each);

/** The matching processes that have no matching ancestor. */
export function topmost(roots: readonly Process[], test: (each: Process) => boolean): Process[] {
  return roots.flatMap((each) => (test(each) ? [each] : topmost(each.children, test)));
}

export function rootsOf(tree: readonly Process[]): Process[] {
  return tree.filter(({ parent }) => !parent);
}

/** A worker has a LOCAL_RANK that its parent lacks. Some platforms give one to the whole container. */
export function hasOwnLocalRank({ env, parent }: Process): boolean {
  const isOwn = (name: string): boolean => env[name] !== (parent ?? process).env[name];
  return env.LOCAL_RANK !== undefined && (isOwn("LOCAL_RANK") || isOwn("TORCHELASTIC_RUN_ID"));
}

function rankOf({ env }: Process): number | null {
  return /^\d{1,9}$/.test(env.RANK ?? "") ? Number(env.RANK) : null;
}

/** Started by a launcher. Only then does its end speak for the training. */
function isLaunchedWorker(each: Process): boolean {
  const { parent, env } = each;
  if (!parent || !hasOwnLocalRank(each)) return false;
  return isLauncherProcess(parent) || env.TORCHELASTIC_RUN_ID !== parent.env.TORCHELASTIC_RUN_ID;
}

function hasWorkerArgument({ argv }: Process): boolean {
  return LAUNCHERS.some(({ workerArgument }) => argv.some((word) => workerArgument?.test(word)));
}

const isResourceTracker = ({ argv }: Process): boolean =>
  argv.some((word) => word.includes("multiprocessing.resource_tracker"));

/** Single-process accelerate sets no LOCAL_RANK, so there the launcher's child is the worker. */
function isLaunchersChild(each: Process): boolean {
  return each.parent !== undefined && isLauncherProcess(each.parent) && !isLauncherProcess(each);
}

function programOf({ argv }: Process): string {
  const [first = "", second = ""] = argv.slice(pythonOperandIndex(argv));
  return first === "-m" ? `-m ${second}` : path.basename(first);
}

/** A trainer may set LOCAL_RANK for itself, and then all that it starts looks like a worker. */
function seenThroughTrainer(each: Process): Process[] {
  const { parent } = each;
  if (!parent || !isPythonProcess(parent) || isLaunchedWorker(each) || isLaunchersChild(each))
    return [each];
  // Lightning's rank 0 starts the other ranks as copies of itself, and trains too.
  const twins = parent.children.filter(
    (child) => !child.isFork && hasOwnLocalRank(child) && programOf(child) === programOf(parent),
  );
  if (twins.length > 0) return [parent, ...twins];
  const localRanks = new Set(
    parent.children.filter(hasOwnLocalRank).map(({ env }) => env.LOCAL_RANK),
  );
  return localRanks.size === 1 && parent.handles("SIGTERM") ? [parent] : [each];
}

export const isWorker = (each: Process): boolean => hasOwnLocalRank(each) || isLaunchersChild(each);

export function findWorkers(tree: readonly Process[]): Process[] {
  const found = topmost(rootsOf(tree), isWorker).filter((each) => !isResourceTracker(each));
  return [...new Set(found.flatMap(seenThroughTrainer))];
}

/** The launchers and their workers that are new. Only a script can start one beside the known ones. */
export function guessRoles(
  tree: readonly Process[],
  memberOf: (each: Process) => Member | undefined,
  isScript: boolean,
): [Process, "launcher" | "worker", rank: number | null][] {
  const found: ReturnType<typeof guessRoles> = [];
  const search = (each: Process): void => {
    const { role, isTold } = memberOf(each) ?? {};
    // Any other child of a launcher that has named its workers is an orphan of one of them.
    if (role === "worker" || (role === "launcher" && isTold)) return;
    if (!each.isFork && role !== "launcher") {
      if (isLauncherProcess(each)) found.push([each, "launcher", null]);
      else if (isLaunchedWorker(each)) return void found.push([each, "worker", rankOf(each)]);
    }
    each.children.forEach(search);
  };
  for (const root of rootsOf(tree))
    if (memberOf(root)?.role ?? (isScript && !isSideJob(root))) search(root);
  return found;
}

/** The programs that seem to train, apart from those above and below the ranks that are `told`. */
export function guessRanks(
  tree: readonly Process[],
  told: readonly Process[],
  nodeRank: number,
): [rank: number, trainer: Process][] {
  return findTrainers(tree, nodeRank).filter(([, each]) => !areRelated(each, told));
}

/** Each has its rank, or the usual one where none is set. */
function findTrainers(tree: readonly Process[], nodeRank: number): [number, Process][] {
  const workers = findWorkers(tree);
  const pythons = topmost(workers.length > 0 ? workers : rootsOf(tree), isTrainer);
  const others = workers.filter((each) => !areRelated(each, pythons) && !isLauncherProcess(each));
  const trainers = [...pythons.filter((each) => !readsOutputOf(each, pythons)), ...others];
  const spawned = (workers.length > 0 ? [] : trainers)
    .flatMap(({ children }) => children)
    .filter(({ argv, isFork }) => !isFork && argv.includes("--multiprocessing-fork"));
  if (spawned.length > 0) return spawned.map((each, at) => [nodeRank * spawned.length + at, each]);
  return trainers.map((each) => [rankOf(each) ?? nodeRank, each]);
}

/** A `| tee log` must outlive its writer, and ends by itself. */
export function isLogCopier({ argv }: Process): boolean {
  return path.basename(argv[0] ?? "") === "tee";
}

/** Nothing is left but `tee` and the shells that wait for it, so its input has an end. */
export function isOnlyCopying(tree: readonly Process[]): boolean {
  const others = tree.filter((each) => !isLogCopier(each));
  return (
    others.every((each) => isShellProcess(each) && each.children.length > 0) &&
    !tree.some((each) => isLogCopier(each) && readsOutputOf(each, others))
  );
}

export function relaysOutputOf(wrapper: Process, writers: readonly Process[]): boolean {
  if (isShellProcess(wrapper)) return readsOutputOf(wrapper, writers);
  const isRedirected = (each: Process): boolean =>
    each.link("fd/1")?.startsWith("pipe:") === true && each.link("fd/1") !== wrapper.link("fd/1");
  return !isLauncherProcess(wrapper) && wrapper.children.some(isRedirected);
}

export function readsOutputOf(reader: Process, writers: readonly Process[]): boolean {
  const input = reader.link("fd/0");
  return input?.startsWith("pipe:") === true && writers.some((each) => each.link("fd/1") === input);
}

/** A count that grows with the output that the training sends to a file, or through `tee` and its like. */
export function redirectedBytes(tree: readonly Process[]): number {
  const trainers = findTrainers(tree, 0).map(([, each]) => each);
  // A wrapper may pass their output on to a file.
  const writers = trainers.length > 0 ? [...trainers, ...trainers.flatMap(ancestorsOf)] : tree;
  const readers = tree.filter((each) => readsOutputOf(each, writers));
  return [
    ...writers.map((each) => (each.fileOffset(1) ?? 0) + (each.fileOffset(2) ?? 0)),
    ...readers.map((each) => each.usage().mainThreadBytes),
  ].reduce((sum, bytes) => sum + bytes, 0);
}

/**
 * True for what a worker has started in the background, such as an evaluation, and has let go of.
 * It has come to the agent as an orphan, but still has that worker's LOCAL_RANK.
 */
function isSideJob(root: Process): boolean {
  return hasOwnLocalRank(root) && !hasWorkerArgument(root);
}

/** Whether a launcher or a worker is among what a command has left running. */
export function hasTraining(tree: readonly Process[]): boolean {
  return tree.some(
    (each) =>
      !isSideJob(ancestorsOf(each).at(-1) ?? each) &&
      (isLaunchedWorker(each) ||
        (!each.isFork && (isLauncherProcess(each) || hasWorkerArgument(each)))),
  );
}
