import { EXIT } from "../base/errors.ts";
import type { Log } from "../base/log.ts";
import type { Env } from "../base/sourced.ts";
import { aborted, pollWhile, unlessAborted, within } from "../base/waiting.ts";
import { exitCodeOf } from "../blame/cause.ts";
import { startChild } from "../os/child.ts";
import { ADDON_NAME, loadLibc, type Libc } from "../os/libc.ts";
import { canSeeProcesses } from "../os/proc.ts";
import type { ProcessTable } from "../os/process-table.ts";
import { Reaper } from "../os/reaper.ts";
import type { Signals } from "../os/signals.ts";
import type { Output } from "../output/output.ts";
import { Descendants } from "../stopping/descendants.ts";
import { killDescendants } from "../stopping/order.ts";
import { Training, type RunResult, type TrainingOptions } from "./training.ts";

/** A log reader that has stalled must not keep an agent that was told to stop. */
const LAST_OUTPUT_MS = 1000;
const KILL_PROBES_MS = 500;

/** The agent as an init: it runs one command, and answers for everything that descends from it. */
export class Init {
  readonly libc: Libc | undefined;
  private readonly reaper: Reaper | undefined;
  readonly descendants: Descendants;
  private readonly log: Log;
  private training: Training | undefined;

  constructor(
    readonly signals: Signals,
    readonly output: Output,
    env: Env,
  ) {
    this.log = output.log;
    this.libc = loadLibc(env);
    this.reaper = this.libc && new Reaper(this.libc);
    this.descendants = new Descendants(signals, this.log, this.libc);
  }

  get processTable(): ProcessTable {
    return this.descendants.table;
  }

  warnOfLimits(): void {
    if (!this.libc && process.platform === "linux") {
      this.log.warning(
        `orphans are not reaped and trainagent status gets no answer: ` +
          `no folder is both writable and executable. ` +
          `Copy ${ADDON_NAME} next to trainagent, or mount an emptyDir at /tmp`,
      );
    }
    if (!canSeeProcesses()) {
      this.log.warning(
        "/proc does not show this container, so signals go to the command's whole group",
      );
    }
  }

  /** Starts the command with its output relayed. It is for the caller to stop it. */
  start(options: TrainingOptions): Training {
    const { signals, output, descendants, libc, reaper } = this;
    const training = new Training({ signals, output, descendants, libc, reaper }, options);
    signals.onForward = (signal) => descendants.forward(signal, training.ranks);
    return (this.training = training);
  }

  /** For a command that has no peers to consider. */
  async run(options: TrainingOptions): Promise<RunResult> {
    const { stop } = this.signals;
    if (stop.aborted) return { exitCode: EXIT.stopped };
    const training = this.start(options);
    void aborted(stop).then(() => training.stop());
    return training.ended;
  }

  /** Waits for the command's output, so that the agent's last lines come after it. */
  async outputPassed(): Promise<void> {
    if (this.training) await this.unlessStalled(this.training.streams.drained());
  }

  /** Gives a shell the terminal, as if the agent were not there. */
  async runPrompt({ argv, env, graceMs }: TrainingOptions): Promise<number> {
    const { signals, libc } = this;
    const shell = startChild(argv, { env, libc, ownSession: false });
    this.descendants.commands = [shell];
    signals.ignoresInterrupt = true;
    signals.onForward = (signal) => signal !== "SIGQUIT" && shell.send(signal);
    const status = await Promise.race([shell.status, aborted(signals.stop)]);
    return status === undefined ? this.idle(graceMs) : exitCodeOf(status);
  }

  /** Stays up, reaping, until told to stop. What was started by hand meanwhile gets its grace. */
  async idle(graceMs: number): Promise<number> {
    await aborted(this.signals.stop);
    this.descendants.table.includesVisitors = process.pid === 1;
    await this.descendants.stop(graceMs);
    return EXIT.stopped;
  }

  /** For a stop that comes while only the agent's own probes are running. */
  async killProbes(): Promise<void> {
    await within(KILL_PROBES_MS, killDescendants(this.descendants.table));
  }

  async exit(code: number): Promise<never> {
    this.descendants.freezer.thawAll();
    let isFlushed = false;
    void this.outputPassed()
      .then(() => this.output.flushed())
      .then(() => (isFlushed = true));
    await this.unlessStalled(pollWhile(() => !isFlushed && !this.output.isStuck));
    process.once("exit", () => this.libc?.exit(code));
    process.exit(code);
  }

  private async unlessStalled(output: Promise<unknown>): Promise<void> {
    await unlessAborted(output, this.signals.stop);
    await within(LAST_OUTPUT_MS, output);
  }
}
