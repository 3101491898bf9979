// Whether a process uploads or downloads. Only its own connections count, since the node's other
// traffic goes on through a hang.
import { sum } from "../base/lists.ts";
import type { Process } from "./process-table.ts";

/** In one second. A tracker's metrics and the polls of a store stay far below it. */
const TRANSFER_BYTES = 64 * 1024;
/** What was carried since an older look may have been the training itself. */
const RECENT_MS = 5000;

export class TransferMeter {
  private last = { at: -Infinity, bytes: new Map<number, number>() };
  private rates = new Map<number, number>();

  /** `bytes` is what each connection has carried so far, by its inode. */
  note(bytes: Map<number, number>, now: number): void {
    const { at, bytes: before } = this.last;
    this.last = { at: now, bytes };
    this.rates = new Map();
    if (now - at > RECENT_MS) return;
    const seconds = Math.max(1, (now - at) / 1000);
    for (const [inode, total] of bytes)
      this.rates.set(inode, (total - (before.get(inode) ?? 0)) / seconds);
  }

  /** Between the last two notes. A quiet node spares the look at each descriptor. */
  transfers(group: readonly Pick<Process, "sockets">[]): boolean {
    const isEnough = (inodes: Iterable<number>): boolean =>
      sum([...inodes], (inode) => this.rates.get(inode) ?? 0) >= TRANSFER_BYTES;
    return (
      isEnough(this.rates.keys()) && isEnough(new Set(group.flatMap((each) => each.sockets())))
    );
  }
}
