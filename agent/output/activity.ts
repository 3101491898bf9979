import type { Log } from "../base/log.ts";
import { limitedSearch, type Search } from "./pattern.ts";
import { openLineStart } from "./tail.ts";

const MAX_LINE_BYTES = 4096;
/** How often silence makes the agent look for output that went elsewhere: with a time-out, and without. */
const CHECK_MS = { needed: 400, otherwise: 60_000 };
/** Once progress is seen, the pattern rests, so that a flood of output costs little. */
const REST_MS = 50;
const TOO_SLOW = "the progress pattern is too slow on some output, which then counts as progress";

export interface ProgressOptions {
  /** Output is measured even on a terminal, which the command then does not get. */
  isNeeded: boolean;
  /** Silence here says nothing, since the node that prints is not linked to this one. */
  isUnknown: boolean;
  pattern: RegExp | undefined;
  failPattern?: RegExp;
}

/** How long the training has made no progress. The clock stands still while the log is not read. */
export class Activity {
  private progressAt = performance.now();
  private blockedAt = 0;
  private blockedWrites = 0;
  private redirected = { bytes: 0, readAt: performance.now() };
  private readonly search: Search | undefined;

  /** `readRedirected` gives a count that changes when output goes to a file or into another program. */
  constructor(
    private readonly options: ProgressOptions | undefined,
    private readonly readRedirected: () => number,
    log: Log,
  ) {
    this.search = options?.pattern && limitedSearch(options.pattern, TOO_SLOW, log);
  }

  get idleMs(): number {
    if (!this.search) this.checkRedirected();
    const end = this.blockedWrites > 0 ? this.blockedAt : performance.now();
    return Math.max(0, end - this.progressAt);
  }

  /** For one stream, whose lines may be split between chunks. */
  observer(): (chunk: Buffer) => void {
    let openLine = Buffer.alloc(0);
    let restUntil = 0;
    return (chunk) => {
      const now = performance.now();
      if (this.search) {
        if (now < restUntil) return;
        const bytes = Buffer.concat([openLine, chunk]);
        // A search that is cut short counts as a match, since it does not prove a hang.
        const isProgress = this.search(bytes.toString()) !== -1;
        const kept = isProgress ? bytes.length : openLineStart(bytes);
        openLine = bytes.subarray(kept).subarray(-MAX_LINE_BYTES);
        if (!isProgress) return;
        // A pattern that is slow rests longer, so that it takes little of the agent's time.
        restUntil = now + Math.max(REST_MS, 5 * (performance.now() - now));
      }
      this.progressAt = this.blockedAt = now;
    };
  }

  private checkRedirected(): void {
    const now = performance.now();
    const everyMs = this.options?.isNeeded ? CHECK_MS.needed : CHECK_MS.otherwise;
    if (now - Math.max(this.progressAt, this.redirected.readAt) < everyMs) return;
    const bytes = this.readRedirected();
    if (bytes !== this.redirected.bytes) this.progressAt = this.blockedAt = now;
    this.redirected = { bytes, readAt: now };
  }

  async whileBlockedBy(write: Promise<void>): Promise<void> {
    if (this.blockedWrites++ === 0) this.blockedAt = performance.now();
    await write;
    if (--this.blockedWrites === 0) this.progressAt += performance.now() - this.blockedAt;
  }
}
