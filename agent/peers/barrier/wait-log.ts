import { QUIET_WAIT_MS } from "../../base/log.ts";
import { formatDuration } from "../../base/text.ts";
import type { BarrierContext, BarrierDecision } from "./messages.ts";

const CHECK_EVERY_MS = 250;
const CHANGE_EVERY_MS = 1000;
const REMINDER_EVERY_MS = 30_000;

/** Logs whom a node waits for: nothing of a short wait, then changes soon, and repeats seldom. */
export class WaitLog {
  private printed: string | undefined;
  private printedAt = -Infinity;
  private readonly startedAt = performance.now();
  private readonly timer = setInterval(() => this.print(), CHECK_EVERY_MS);

  constructor(
    private readonly context: BarrierContext,
    public latest: string,
  ) {}

  update(text: string): void {
    this.latest = text;
    this.context.onWaiting?.(text);
    this.print();
  }

  stop(): void {
    clearInterval(this.timer);
    this.printedAt = Infinity;
  }

  logDecision(decision: BarrierDecision): void {
    const { hello, log } = this.context;
    // A failed node logs nothing here: it has logged its failure, and came only to pass that on.
    if (hello.failure !== null) return;
    if (decision.type === "end")
      return log[decision.reason === "finished" ? "info" : "error"](decision.text);
    log.info(`all ${hello.nodeCount} nodes are here`);
    for (const text of decision.warnings) log.warning(text);
  }

  private print(): void {
    const now = performance.now();
    const quietMs = this.latest === this.printed ? REMINDER_EVERY_MS : CHANGE_EVERY_MS;
    if (now - this.startedAt < QUIET_WAIT_MS || now - this.printedAt < quietMs) return;
    [this.printed, this.printedAt] = [this.latest, now];
    const waited = formatDuration(Math.floor((now - this.startedAt) / 1000) * 1000);
    this.context.log.info(`waiting (${waited}): ${this.latest}`);
  }
}
