// Imported before anything else: PID 1 ignores a SIGTERM for which it has no handler yet.

export const STOP_SIGNALS = ["SIGTERM", "SIGINT"] as const;
/** Unhandled, SIGUSR1 would open Node's debugger, and the others would end the agent. */
const FORWARDED_SIGNALS = ["SIGUSR1", "SIGUSR2", "SIGHUP", "SIGQUIT"] as const;

export type StopSignal = (typeof STOP_SIGNALS)[number];
export type ForwardedSignal = (typeof FORWARDED_SIGNALS)[number];

class Signals {
  /** Set by whatever runs a child. A signal that finds none is dropped. */
  onForward: ((signal: ForwardedSignal) => void) | undefined;
  /** While a prompt has the terminal, Ctrl-C is the prompt's business. */
  ignoresInterrupt = false;
  private readonly stopper = new AbortController();
  private readonly hurrier = new AbortController();
  /** Aborts when the agent is told to stop. */
  readonly stop: AbortSignal = this.stopper.signal;
  /** Aborts on a Ctrl-C during a stop. A second SIGTERM does not, since runtimes may repeat it. */
  readonly hurry: AbortSignal = this.hurrier.signal;

  constructor() {
    for (const name of STOP_SIGNALS) process.on(name, () => this.requestStop(name));
    for (const name of FORWARDED_SIGNALS) process.on(name, () => this.onForward?.(name));
  }

  get stopSignal(): StopSignal {
    return (this.stop.reason as StopSignal | undefined) ?? "SIGTERM";
  }

  private requestStop(name: StopSignal): void {
    if (name === "SIGINT" && this.ignoresInterrupt) return;
    if (name === "SIGINT" && this.stop.aborted) this.hurrier.abort();
    this.stopper.abort(name);
  }
}

export const signals = new Signals();
export type { Signals };
