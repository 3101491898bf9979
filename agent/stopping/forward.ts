import type { Log } from "../base/log.ts";
import { plural } from "../base/text.ts";
import type { Process } from "../os/process-table.ts";
import type { ForwardedSignal } from "../os/signals.ts";
import { findWorkers, isLauncherProcess, recipients } from "../ranks/guess.ts";

/**
 * Passes a signal such as SIGUSR1 to the workers that handle it. It would kill a launcher, or a
 * worker that has no handler yet, and with them the job.
 */
export function forwardSignal(
  signal: ForwardedSignal,
  tree: readonly Process[],
  commandPid: number | undefined,
  log: Log,
): void {
  const command = tree.find(({ pid }) => pid === commandPid);
  const workers = findWorkers(tree);
  if (workers.length === 0 && (!command || tree.some(isLauncherProcess))) {
    return log.warning(`${signal} is dropped: no worker is running`);
  }
  const tops = workers.length > 0 || !command ? workers : [command];
  const targets = tops.flatMap((each) => recipients(each, signal));
  const handlers = targets.filter((each) => each.handles(signal));
  for (const each of handlers) each.send(signal);

  const isPlainCommand = workers.length === 0 && command !== undefined;
  if (isPlainCommand && (targets.includes(command) || command.handles(signal))) {
    // With no training below it, the command gets the signal as it would without the agent.
    if (handlers.length === 0) command.send(signal);
  } else if (handlers.length < targets.length) {
    const spared = plural(targets.length - handlers.length, "worker");
    log.warning(`${signal} is kept from ${spared} without a handler for it`);
  }
}
