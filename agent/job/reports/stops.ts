// Carries the paths that a stop left half written to the attempts after it, and says what came of both.
import type { Log } from "../../base/log.ts";
import { describeStop } from "../../stopping/summary.ts";
import { describeTornFiles, findTornFiles, type TornFiles } from "../../stopping/torn-files.ts";
import type { AttemptResult } from "../state/machine.ts";
import { readUnfinishedWrites } from "./write.ts";

export class StopHistory {
  private unfinished: string[] | undefined;

  /** An agent's first attempt has only the reports in `folder` to go by, so this precedes its own. */
  async findTorn(
    { cause, stop }: AttemptResult,
    folder: string | undefined,
    nodeRank: number,
  ): Promise<TornFiles | undefined> {
    const isFailure = cause?.kind === "failed";
    const earlier =
      this.unfinished ?? (isFailure && folder ? await readUnfinishedWrites(folder, nodeRank) : []);
    const torn = isFailure ? findTornFiles(cause.lines, earlier) : undefined;
    this.unfinished = [...new Set([...(stop?.unfinishedWrites ?? []), ...(torn?.paths ?? [])])];
    return torn;
  }
}

export function logStop(
  { stop, cause }: AttemptResult,
  torn: TornFiles | undefined,
  savesOnStop: boolean,
  log: Log,
): void {
  if (stop?.groups.length) {
    const isHarmed = stop.groups.some(
      ({ outcome }) => outcome === "failed" || outcome === "killed",
    );
    // After a failure the ranks can't save together, and the first cause has the fix that matters.
    const advisesSaving = cause?.kind === "stopped" && !savesOnStop;
    log[isHarmed ? "warning" : "info"](describeStop(stop, advisesSaving));
  }
  if (torn) log.warning(describeTornFiles(torn));
}
