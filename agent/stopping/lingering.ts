import type { Log } from "../base/log.ts";
import { pause } from "../base/waiting.ts";
import { descendantsOf, type ProcessTable } from "../os/process-table.ts";
import { WorkMeter } from "../os/work-meter.ts";
import type { Member } from "../ranks/member.ts";
import type { RankTable } from "../ranks/table.ts";

const LOOK_MS = 1000;
/** A Python that has raised is given this long without a sign of work to exit by itself. */
const QUIET_LOOKS = 5;

export interface LingeringOptions {
  ranks: RankTable;
  table: ProcessTable;
  graceMs: number;
  signal: AbortSignal;
  log: Log;
}

/**
 * Kills a rank that has raised an uncaught exception and then lingers, as JAX's does for five
 * minutes. One that writes may be saving in `atexit`, and is waited for as long as it does.
 */
export async function killIfLingering(member: Member, options: LingeringOptions): Promise<void> {
  const { ranks, table, graceMs, signal, log } = options;
  const meter = new WorkMeter();
  for (let looks = 1, quietLooks = 0; quietLooks < QUIET_LOOKS; looks++) {
    await pause(LOOK_MS, signal);
    const process = signal.aborted ? undefined : table.read().find(({ pid }) => pid === member.pid);
    if (!process) return;
    const work = meter.measure(process, descendantsOf(process), looks * LOOK_MS);
    // A wait for a device spins, and the traffic may be another's, so these count only within the grace.
    const mayBeBusy = work.computes || work.childComputes || work.maySend;
    const isBusy = work.usesDisk || work.childWrites || (mayBeBusy && looks * LOOK_MS < graceMs);
    quietLooks = isBusy ? 0 : quietLooks + 1;
  }
  const trainer = ranks.training(table.read()).find((each) => each.member === member);
  if (!trainer) return;
  const who = member.isTold ? `rank ${trainer.rank}` : `process ${member.pid}`;
  log.warning(`${who} raised an exception and has not exited, so it is killed`);
  member.hasLingered = true;
  trainer.process.send("SIGKILL");
}
