import type { Log } from "../base/log.ts";
import { pause } from "../base/waiting.ts";
import {
  ancestorsOf,
  areRelated,
  descendantsOf,
  type Process,
  type ProcessTable,
} from "../os/process-table.ts";
import { WorkMeter } from "../os/work-meter.ts";
import { isLogCopier } from "../ranks/guess.ts";
import { isProven, type Member } from "../ranks/member.ts";
import { WORKER_LINGERS } from "../ranks/protocol.ts";
import type { RankTable } from "../ranks/table.ts";
import { Writes } from "./saves/writes.ts";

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
 * minutes. One that saves, serves or writes is waited for as long as it does.
 */
export async function killIfLingering(member: Member, options: LingeringOptions): Promise<void> {
  const { ranks, table, graceMs, signal, log } = options;
  const meter = new WorkMeter();
  const writes = new Writes(member, ranks, Date.now());
  for (let looks = 1, quietLooks = 0; ; looks++) {
    await pause(LOOK_MS, signal);
    const isIdle = await saysItIsIdle(member);
    const tree = signal.aborted ? [] : table.read();
    const process = tree.find(({ pid }) => pid === member.pid);
    if (!process) return;
    const children = descendantsOf(process);
    writes.look(process, children, Date.now());
    const work = meter.measure(process, children, looks * LOOK_MS);
    // A wait for a device spins, and the traffic may be another's, so these count only within the grace.
    const mayBeBusy = work.computes || work.childComputes || work.maySend;
    const isBusy = work.usesDisk || work.childWrites || (mayBeBusy && looks * LOOK_MS < graceMs);
    quietLooks = isBusy || !isIdle || writes.isOpen(Date.now()) ? 0 : quietLooks + 1;
    if (looks < QUIET_LOOKS) continue;

    const trainer = ranks.training(tree).find((each) => each.member === member);
    if (!trainer || !(isProven(member) || runsAlone(process, tree, ranks))) return;
    if (quietLooks < QUIET_LOOKS) continue;
    const who = member.isTold ? `rank ${trainer.rank}` : `process ${member.pid}`;
    log.warning(`${who} raised an exception and has not exited, so it is killed`);
    member.hasLingered = true;
    return process.send("SIGKILL");
  }
}

/** No answer is no proof: the process may have become another program. */
async function saysItIsIdle({ scriptEnd, endpoint }: Member): Promise<boolean> {
  return scriptEnd !== undefined || (await endpoint?.request(WORKER_LINGERS, null)) === true;
}

/** A rank that is only guessed or inherited may be a server's. It is not, if nothing else could train. */
function runsAlone(process: Process, tree: readonly Process[], ranks: RankTable): boolean {
  const worker = ancestorsOf(process).find(({ pid }) => ranks.get(pid)?.role === "worker");
  const others = worker ? descendantsOf(worker) : tree;
  return others.every((each) => areRelated(each, [process]) || isLogCopier(each));
}
