// Who gets a signal. The table of ranks says who trains, and /proc adds those that told nothing.
import type { Log } from "../base/log.ts";
import { plural } from "../base/text.ts";
import { ancestorsOf, areRelated, type Process } from "../os/process-table.ts";
import type { ForwardedSignal } from "../os/signals.ts";
import {
  findWorkers,
  hasOwnLocalRank,
  isLauncherProcess,
  isLogCopier,
  isPythonProcess,
  isShellProcess,
  isTrainer,
  isWorker,
  readsOutputOf,
  rootsOf,
  topmost,
} from "../ranks/guess.ts";
import { isProven } from "../ranks/member.ts";
import type { RankTable } from "../ranks/table.ts";

type Ranks = Pick<RankTable, "training"> | undefined;

/** The workers, and the processes to signal for them. With no worker, the command stands for one. */
export function findRecipients(
  tree: readonly Process[],
  ranks: Ranks,
  signal: NodeJS.Signals,
): { workers: Process[]; targets: Process[] } {
  const told = (ranks?.training(tree) ?? []).flatMap(({ member, process }) =>
    isProven(member) ? process : [],
  );
  const isGuessed = (each: Process): boolean => !areRelated(each, told);
  const guessed = findWorkers(tree).filter(isGuessed);
  // Workers without a parent may be only what a dead one left, beside a script that still runs.
  const isSure = told.length > 0 || guessed.some(({ parent }) => parent);
  const targets = [
    ...told.map((each) => handlerAbove(each, told, signal)),
    ...(isSure ? guessed : rootsOf(tree)).flatMap((each) => lookThrough(each, signal)),
  ];
  return { workers: [...told, ...guessed], targets: [...new Set(targets)] };
}

/**
 * Passes a signal such as SIGUSR1 to the workers that handle it. It would kill a launcher, or a
 * worker that has no handler yet, and with them the job.
 */
export function forwardSignal(
  signal: ForwardedSignal,
  tree: readonly Process[],
  ranks: Ranks,
  commandPid: number | undefined,
  log: Log,
): void {
  const command = tree.find(({ pid }) => pid === commandPid);
  const found = findRecipients(tree, ranks, signal);
  const isPlainCommand = found.workers.length === 0;
  if (isPlainCommand && (!command || tree.some(isLauncherProcess)))
    return log.warning(`${signal} is dropped: no worker is running`);
  const targets = isPlainCommand && command ? lookThrough(command, signal) : found.targets;
  const handlers = targets.filter((each) => each.handles(signal));
  for (const each of handlers) each.send(signal);

  if (isPlainCommand && command && (targets.includes(command) || command.handles(signal))) {
    // With no training below it, the command gets the signal as it would without the agent.
    if (handlers.length === 0) command.send(signal);
  } else if (handlers.length < targets.length) {
    const spared = plural(targets.length - handlers.length, "worker");
    log.warning(`${signal} is kept from ${spared} without a handler for it`);
  }
}

/** Every Python handles SIGINT, so that says nothing. */
const hasHandler = (each: Process, signal: NodeJS.Signals): boolean =>
  isPythonProcess(each) && each.handles(signal === "SIGINT" ? "SIGTERM" : signal);

/** A program that starts its rank itself, and has a handler, is the one to tell that rank. */
function handlerAbove(rank: Process, ranks: readonly Process[], signal: NodeJS.Signals): Process {
  const line = [rank, ...ancestorsOf(rank)];
  const own = line.slice(0, line.findLastIndex(isWorker) + 1 || undefined);
  return (
    own.findLast((each) => isTrainer(each) && !ranks.includes(each) && hasHandler(each, signal)) ??
    rank
  );
}

/**
 * Who gets a signal that is meant for `target`. Wrappers pass none on (a shell, a Python script
 * without a handler) or pass it to too many (`timeout`), so we look through them for the trainer.
 */
function lookThrough(target: Process, signal: NodeJS.Signals): Process[] {
  if (isLauncherProcess(target)) return [target];
  if (isPythonProcess(target)) {
    // Without a handler it would just die, and take the workers of an mp.spawn along. A rank's own
    // children are only its helpers.
    const isSaver = (each: Process): boolean => hasHandler(each, signal);
    const savers =
      isSaver(target) || hasOwnLocalRank(target) ? [] : topmost(target.children, isSaver);
    return savers.length > 0 ? savers : [target];
  }
  const trainers = trainersUnder(target);
  if (trainers.length > 0) return trainers.flatMap((each) => lookThrough(each, signal));
  const others = isShellProcess(target) ? target.children.filter((each) => !isLogCopier(each)) : [];
  return [target, ...others.flatMap((each) => lookThrough(each, signal))];
}

/** The Python programs below it, less those that only filter another's output. */
function trainersUnder({ children }: Process): Process[] {
  const programs = topmost(children, isTrainer).filter(({ isFork }) => !isFork);
  return programs.filter((each) => each.handles("SIGTERM") || !readsOutputOf(each, programs));
}
