// Who is who among the descendants: workers, launchers and wrapping shells.
import path from "node:path";
import { LAUNCHERS, readLauncherLine } from "../launchers/index.ts";
import { isPython, isShell, pythonOperandIndex } from "../launchers/line.ts";
import { ancestorsOf, type Process } from "../os/process-table.ts";

const runs =
  (test: (program: string) => boolean) =>
  (each: Process): boolean =>
    test(each.argv[0] ?? "") || test(each.link("exe") ?? "");

export const isShellProcess = runs(isShell);
const isPythonProcess = runs(isPython);

export function isLauncherProcess(each: Process): boolean {
  return readLauncherLine(each.argv) !== undefined;
}

const isTrainer = (each: Process): boolean => isPythonProcess(each) && !isLauncherProcess(each);

/** The matching processes that have no matching ancestor. */
function topmost(roots: readonly Process[], test: (each: Process) => boolean): Process[] {
  return roots.flatMap((each) => (test(each) ? [each] : topmost(each.children, test)));
}

export function rootsOf(tree: readonly Process[]): Process[] {
  return tree.filter(({ parent }) => !parent);
}

/** A worker has a LOCAL_RANK that its parent lacks. Some platforms give one to the whole container. */
function hasOwnLocalRank({ env, parent }: Process): boolean {
  const isOwn = (name: string): boolean => env[name] !== (parent ?? process).env[name];
  return env.LOCAL_RANK !== undefined && (isOwn("LOCAL_RANK") || isOwn("TORCHELASTIC_RUN_ID"));
}

export function rankOf({ env }: Process): number | null {
  return /^\d{1,9}$/.test(env.RANK ?? "") ? Number(env.RANK) : null;
}

/** Started by a launcher or by a nested agent. Only then does its end speak for the training. */
export function isLaunchedWorker(each: Process): boolean {
  const { parent, env } = each;
  if (!parent || !hasOwnLocalRank(each)) return false;
  return isLauncherProcess(parent) || env.TORCHELASTIC_RUN_ID !== parent.env.TORCHELASTIC_RUN_ID;
}

export function hasWorkerArgument({ argv }: Process): boolean {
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

export function findWorkers(tree: readonly Process[]): Process[] {
  const isWorker = (each: Process): boolean => hasOwnLocalRank(each) || isLaunchersChild(each);
  const found = topmost(rootsOf(tree), isWorker).filter((each) => !isResourceTracker(each));
  return [...new Set(found.flatMap(seenThroughTrainer))];
}

/** The Python programs that train, each with its rank, or with the usual one where none is set. */
export function rankedPythons(
  tree: readonly Process[],
  nodeRank: number,
): [rank: number, worker: Process][] {
  const workers = findWorkers(tree);
  const tops = topmost(workers.length > 0 ? workers : rootsOf(tree), isTrainer);
  const trainers = tops.filter((each) => !readsOutputOf(each, tops));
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

/**
 * Who gets a signal that is meant for `target`. Wrappers pass none on (a shell, a Python script
 * without a handler) or pass it to too many (`timeout`), so we look through them for the trainer.
 */
export function recipients(target: Process, signal: NodeJS.Signals): Process[] {
  if (isLauncherProcess(target)) return [target];
  if (isPythonProcess(target)) {
    // Without a handler it would just die, and take the workers of an mp.spawn along. Every Python
    // handles SIGINT, so that says nothing. A rank's own children are only its helpers.
    const telling = signal === "SIGINT" ? "SIGTERM" : signal;
    const isSaver = (each: Process): boolean => isPythonProcess(each) && each.handles(telling);
    const savers =
      isSaver(target) || hasOwnLocalRank(target) ? [] : topmost(target.children, isSaver);
    return savers.length > 0 ? savers : [target];
  }
  const trainers = trainersUnder(target);
  if (trainers.length > 0) return trainers.flatMap((each) => recipients(each, signal));
  const others = isShellProcess(target) ? target.children.filter((each) => !isLogCopier(each)) : [];
  return [target, ...others.flatMap((each) => recipients(each, signal))];
}

/** The Python programs below it, less those that only filter another's output. */
function trainersUnder({ children }: Process): Process[] {
  const programs = topmost(children, isTrainer).filter(({ isFork }) => !isFork);
  return programs.filter((each) => each.handles("SIGTERM") || !readsOutputOf(each, programs));
}

export function relaysOutputOf(wrapper: Process, writers: readonly Process[]): boolean {
  if (isShellProcess(wrapper)) return readsOutputOf(wrapper, writers);
  const isRedirected = (each: Process): boolean =>
    each.link("fd/1")?.startsWith("pipe:") === true && each.link("fd/1") !== wrapper.link("fd/1");
  return !isLauncherProcess(wrapper) && wrapper.children.some(isRedirected);
}

function readsOutputOf(reader: Process, writers: readonly Process[]): boolean {
  const input = reader.link("fd/0");
  return input?.startsWith("pipe:") === true && writers.some((each) => each.link("fd/1") === input);
}

/** A count that grows with the output that the training sends to a file, or through `tee` and its like. */
export function redirectedBytes(tree: readonly Process[]): number {
  const trainers = rankedPythons(tree, 0).map(([, each]) => each);
  // A nested agent or a wrapper may pass their output on to a file.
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
export function isSideJob(each: Process, isKnownWorker: (root: Process) => boolean): boolean {
  const root = ancestorsOf(each).at(-1) ?? each;
  return hasOwnLocalRank(root) && !isKnownWorker(root) && !hasWorkerArgument(root);
}
