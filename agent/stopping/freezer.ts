import { constants } from "node:os";
import type { Libc } from "../os/libc.ts";
import type { Process } from "../os/process-table.ts";

/** Each guard takes two descriptors. */
const MAX_GUARDED = 64;

/** The agent's only sender of SIGSTOP and SIGCONT. It knows what is frozen, so that nothing stays so. */
export class Freezer {
  private readonly frozen = new Map<string, { process: Process; release?: () => void }>();

  constructor(private readonly libc?: Libc) {}

  freeze(group: readonly Process[]): void {
    this.guard(group);
    for (const each of group) each.send("SIGSTOP");
  }

  /** Answers for processes that may stop themselves, as if it had frozen them. */
  guard(group: readonly Process[]): void {
    for (const each of group) {
      const isGuarded = this.frozen.has(each.id) || this.frozen.size >= MAX_GUARDED;
      // Should the agent itself be killed, the kernel thaws what it had frozen.
      const release = isGuarded
        ? this.frozen.get(each.id)?.release
        : this.libc?.signalAtExit(each.pid, constants.signals.SIGCONT);
      this.frozen.set(each.id, { process: each, release });
    }
  }

  /** Also wakes a process that someone else has stopped. */
  thaw(group: readonly Process[]): void {
    for (const each of group) {
      this.frozen.get(each.id)?.release?.();
      this.frozen.delete(each.id);
      each.send("SIGCONT");
    }
  }

  thawAll(): void {
    this.thaw([...this.frozen.values()].map(({ process }) => process));
  }
}
