import type { Log } from "../base/log.ts";
import { formatDuration } from "../base/text.ts";
import { aborted, within } from "../base/waiting.ts";
import type { Child } from "../os/child.ts";
import type { Libc } from "../os/libc.ts";
import { canSeeProcesses, ProcTable } from "../os/proc.ts";
import type { ForwardedSignal, Signals } from "../os/signals.ts";
import { forwardSignal } from "./forward.ts";
import { Freezer } from "./freezer.ts";
import { stopDescendants, type StopContext } from "./order.ts";

/** The processes that the agent answers for. Without /proc, that is only the command's group. */
export class Descendants {
  /** One, or with --launcher direct one for each worker. */
  commands: Child[] = [];
  readonly table: ProcTable;
  readonly freezer: Freezer;

  constructor(
    private readonly signals: Signals,
    private readonly log: Log,
    libc: Libc | undefined,
  ) {
    this.freezer = new Freezer(libc);
    // With libc the agent adopts orphans, and needs no sessions to find them.
    this.table = new ProcTable(libc, () => (libc ? [] : this.commands.map(({ pid }) => pid)));
  }

  forward(signal: ForwardedSignal): void {
    if (canSeeProcesses())
      forwardSignal(signal, this.table.read(), this.commands[0]?.pid, this.log);
    else this.sendToGroups(signal);
  }

  async stop(graceMs: number, context: StopContext = {}): Promise<void> {
    const { stopSignal: signal, hurry, stop } = this.signals;
    if (!canSeeProcesses()) {
      this.sendToGroups(signal);
      const ends = Promise.all(this.commands.map(({ status }) => status));
      await within(graceMs, Promise.race([ends, aborted(hurry)]));
      return this.sendToGroups("SIGKILL");
    }
    if (this.table.read().length === 0) return;
    const { table, freezer, log } = this;
    if (stop.aborted) log.info(`got ${signal}: stopping, with ${formatDuration(graceMs)} of grace`);
    await stopDescendants({ ...context, table, freezer, signal, graceMs, hurry, log });
  }

  private sendToGroups(signal: NodeJS.Signals): void {
    for (const command of this.commands) command.send(signal);
  }
}
