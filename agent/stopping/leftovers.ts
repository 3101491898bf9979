import type { Log } from "../base/log.ts";
import { formatDuration } from "../base/text.ts";
import { pollWhile } from "../base/waiting.ts";
import type { Process } from "../os/process-table.ts";
import { isOnlyCopying } from "../ranks/guess.ts";
import type { RankTable } from "../ranks/table.ts";
import type { Descendants } from "./descendants.ts";

/** For a launcher that a script has just ended to go, and for the last SIGTERM to take effect. */
const MOMENT_MS = 2000;

export interface LeftoverOptions {
  descendants: Descendants;
  /** Whether training is still running, or has failed, with no command left to report on it. */
  isAbandoned: (tree: Process[]) => boolean;
  ranks?: RankTable;
  commandIsLauncher?: boolean;
  /** A restart is waiting. */
  isUrgent?: boolean;
  graceMs: number;
  /** Resolves once the output has ended or fallen silent, which a blocked one has not. */
  outputPassed?: () => Promise<unknown>;
  /** The job is being stopped, and the other nodes wait for this one. */
  isStopping?: () => boolean;
  onAbandoned?: () => void;
  stop: AbortSignal;
  log: Log;
}

/**
 * Deals with what a finished command left running. Training that has lost its command is stopped at
 * once. Anything else, such as an upload, may use the grace to finish. True if there was such training.
 */
export async function clearLeftovers(options: LeftoverOptions): Promise<boolean> {
  const { descendants, isAbandoned, commandIsLauncher, graceMs, stop, log } = options;
  const momentMs = Math.min(MOMENT_MS, graceMs / 3);
  const isWaiting = (onlyIf: (tree: Process[]) => boolean = () => true): boolean => {
    const tree = stop.aborted ? [] : descendants.table.read();
    return tree.length > 0 && onlyIf(tree);
  };
  const nameOfOne = (): string => {
    const [first] = descendants.table.read();
    return `${first?.argv[0]}, pid ${first?.pid}`;
  };

  if (!(commandIsLauncher && isAbandoned(descendants.table.read())))
    await pollWhile(isWaiting, momentMs);
  const isHarmless = (): boolean => isWaiting((tree) => !isAbandoned(tree));
  if (isHarmless() && !options.isUrgent) {
    const restMs = graceMs - 2 * momentMs;
    log.info(
      `waiting up to ${formatDuration(restMs)} for what the command left running (${nameOfOne()})`,
    );
    await pollWhile(isHarmless, restMs);
    // A `tee` that a slow log reader holds back is not to blame.
    const isCopying = (): boolean => !options.isStopping?.() && isWaiting(isOnlyCopying);
    if (isCopying()) {
      log.info("waiting for `tee` to pass on the rest of the output");
      let hasPassed = false;
      void options.outputPassed?.().then(() => (hasPassed = true));
      await pollWhile(() => !hasPassed && isCopying());
    }
  }
  const hasAbandonedTraining = isAbandoned(descendants.table.read());
  if (hasAbandonedTraining) options.onAbandoned?.();
  if (isWaiting()) log.warning(`stopping what the command left running (${nameOfOne()})`);
  const isGraceUnused = hasAbandonedTraining || options.isUrgent === true || stop.aborted;
  await descendants.stop(isGraceUnused ? graceMs : momentMs, { ranks: options.ranks });
  return hasAbandonedTraining;
}
