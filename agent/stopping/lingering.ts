import { pause } from "../base/waiting.ts";
import type { Process, ProcessTable } from "../os/process-table.ts";
import { descendantsOf, WorkMeter } from "../os/work-meter.ts";

const LOOK_MS = 1000;
/** A Python that has raised is given this long without a sign of work to exit by itself. */
const QUIET_LOOKS = 5;

/**
 * Resolves to a process that has raised an uncaught exception and then lingers, as JAX's does for
 * five minutes. One that writes may be saving in `atexit`, and is waited for as long as it does.
 */
export async function findIfLingering(
  pid: number,
  table: ProcessTable,
  graceMs: number,
  giveUp: AbortSignal,
): Promise<Process | undefined> {
  const meter = new WorkMeter();
  for (let looks = 1, quietLooks = 0; ; looks++) {
    await pause(LOOK_MS, giveUp);
    const process = giveUp.aborted ? undefined : table.read().find((each) => each.pid === pid);
    if (!process) return undefined;
    const work = meter.measure(process, descendantsOf(process), looks * LOOK_MS);
    // A wait for a device spins, and the traffic may be another's, so these count only within the grace.
    const mayBeBusy = work.computes || work.childComputes || work.maySend;
    const isBusy = work.usesDisk || work.childWrites || (mayBeBusy && looks * LOOK_MS < graceMs);
    quietLooks = isBusy ? 0 : quietLooks + 1;
    if (quietLooks >= QUIET_LOOKS) return process;
  }
}
