import type { Log } from "../base/log.ts";
import { formatDuration } from "../base/text.ts";
import { aborted, within } from "../base/waiting.ts";
import type { Child } from "../os/child.ts";
import type { Libc } from "../os/libc.ts";
import { canSeeProcesses, ProcTable } from "../os/proc.ts";
import { ancestorsOf, type Process } from "../os/process-table.ts";
import type { ForwardedSignal, Signals, StopSignal } from "../os/signals.ts";
import type { RankTable } from "../ranks/table.ts";
import { Freezer } from "./freezer.ts";
import { stopDescendants, type StopContext } from "./order.ts";
import { forwardSignal } from "./recipients.ts";
import { SaveWatch } from "./saves/watch.ts";

/** The processes that the agent answers for. Without /proc, that is only the command's group. */
export class Descendants {
  /** One, or without a launcher one for each worker. */
  commands: Child[] = [];
  readonly table: ProcTable;
  readonly freezer: Freezer;
  /** The processes whose descendants are being stopped, ahead of any stop of the whole job. */
  private readonly stopping = new Set<number>();

  constructor(
    private readonly signals: Signals,
    private readonly log: Log,
    private readonly libc: Libc | undefined,
  ) {
    this.freezer = new Freezer(libc);
    // With libc the agent adopts orphans, and needs no sessions to find them.
    this.table = new ProcTable(libc, () => (libc ? [] : this.commands.map(({ pid }) => pid)));
    // What ran before the agent was exec'd, such as the `tee` in `> >(tee log)`, is not its to end.
    this.table.disown(this.table.read());
  }

  forward(signal: ForwardedSignal, ranks: RankTable | undefined): void {
    if (canSeeProcesses())
      forwardSignal(signal, this.table.read(), ranks, this.commands[0]?.pid, this.log);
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
    const isAlreadySignalled = (each: Process): boolean =>
      ancestorsOf(each).some(({ pid }) => this.stopping.has(pid)) ||
      context.isAlreadySignalled?.(each) === true;
    const options = { table, freezer, signal, graceMs, hurry, log };
    await stopDescendants({ ...context, ...options, isAlreadySignalled });
  }

  /** The same stop for one process's descendants alone, while the rest of the command goes on. */
  async stopBelow(
    pid: number,
    graceMs: number,
    signal: StopSignal,
    ranks: RankTable,
  ): Promise<void> {
    const { libc, log } = this;
    const { hurry } = this.signals;
    const own = { table: new ProcTable(libc, undefined, pid), freezer: new Freezer(libc) };
    const saves = new SaveWatch(own, ranks, undefined);
    this.stopping.add(pid);
    const stop = stopDescendants({ ...own, ranks, saves, signal, graceMs, hurry, log });
    await stop.finally(() => this.stopping.delete(pid));
  }

  private sendToGroups(signal: NodeJS.Signals): void {
    for (const command of this.commands) command.send(signal);
  }
}
