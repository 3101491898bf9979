// Whether a process whose stack stands still is at work. CPU time alone proves nothing, since
// NCCL's waiters spin, and neither does output, since a logger's heartbeat goes on through a hang.
import { sum } from "../base/lists.ts";
import type { Process, Usage } from "./process-table.ts";

/** Each is an amount in one second. A heartbeat in the log stays far below them. */
const MAIN_THREAD_BYTES = 4096;
const WRITTEN_BYTES = 256 * 1024;
const CPU_MS = 200;

export interface Work {
  /** It reads or writes, as in saving a checkpoint. */
  usesDisk: boolean;
  computes: boolean;
  mainThreadComputes: boolean;
  /** The same for its descendants, such as a compiler or an evaluation script. */
  childComputes: boolean;
  childWrites: boolean;
  /** Something in its network namespace sends. That may be any process there. */
  maySend: boolean;
}

/** Compares one process's usage, and its descendants', with that at the last look. */
export class WorkMeter {
  private last = { at: 0, usages: new Map<string, Usage>() };

  measure(process: Process, descendants: Process[], now: number): Work {
    const { at, usages: before } = this.last;

    const usages = new Map([process, ...descendants].map((each) => [each.id, each.usage()]));
    this.last = { at: now, usages };
    const seconds = Math.max(1, (now - at) / 1000);
    const rate = (group: Process[], key: keyof Usage): number => {
      const growth = ({ id }: Process): number =>
        (usages.get(id)?.[key] ?? 0) - (before.get(id)?.[key] ?? 0);
      return before.size === 0 ? 0 : sum(group, growth) / seconds;
    };
    return {
      usesDisk:
        rate([process], "mainThreadBytes") >= MAIN_THREAD_BYTES ||
        rate([process], "writtenBytes") >= WRITTEN_BYTES,
      computes: rate([process], "cpuMs") >= CPU_MS,
      mainThreadComputes: rate([process], "mainThreadCpuMs") >= CPU_MS,
      childComputes: rate(descendants, "cpuMs") >= CPU_MS,
      childWrites: rate(descendants, "writtenBytes") >= WRITTEN_BYTES,
      maySend: rate([process], "networkBytes") >= WRITTEN_BYTES,
    };
  }
}
