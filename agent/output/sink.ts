import { write } from "node:fs";
import { promisify } from "node:util";
import { errorCode, reasonOf } from "../base/errors.ts";
import { plural } from "../base/text.ts";
import { pause } from "../base/waiting.ts";

const writeSome = promisify(write);
const RETRY_MS = 5;
const PASSING_ERRORS = ["ENOSPC", "EDQUOT", "EIO", "EFBIG"];
/** A disk that is nearly full takes some writes and refuses others, which is all one spell. */
const CALM_MS = 1000;

/**
 * Writes to a descriptor in order, off the main thread: process.stdout blocks on files and
 * terminals, and a blocked agent handles no signal. What a full disk refuses is dropped, and later
 * writes are tried again. After any other error it drops all that it is given.
 */
export class Sink {
  private queue = Promise.resolve();
  private isBroken = false;
  private lostBytes = 0;
  private failedAt = 0;
  /** Since when the current write has made no progress. */
  private waitingSince: number | undefined;

  constructor(
    private readonly descriptor: number | Promise<number>,
    private readonly name: string,
    private readonly warn: (text: string) => void,
    private readonly onError?: (reason: string) => void,
  ) {}

  /** Resolves once the bytes are out. Waiting for that is what gives back-pressure. */
  write(bytes: Buffer): Promise<void> {
    return (this.queue = this.queue.then(() => this.writeAll(bytes)));
  }

  get blockedMs(): number {
    return performance.now() - (this.waitingSince ?? performance.now());
  }

  flushed(): Promise<void> {
    return this.queue;
  }

  private async writeAll(bytes: Buffer): Promise<void> {
    for (let offset = 0; offset < bytes.length && !this.isBroken;) {
      this.waitingSince ??= performance.now();
      try {
        offset += (await writeSome(await this.descriptor, bytes, offset)).bytesWritten;
        this.waitingSince = undefined;
      } catch (error) {
        // Whoever shares the descriptor may have made it non-blocking.
        if (errorCode(error) !== "EAGAIN") return this.drop(bytes.length - offset, error);
        await pause(RETRY_MS);
      }
    }
    if (this.isBroken || this.lostBytes === 0 || performance.now() < this.failedAt + CALM_MS)
      return;
    const lost = plural(this.lostBytes, "byte");
    this.warn(`${this.name} can be written again; ${lost} of output are missing there`);
    this.lostBytes = 0;
  }

  private drop(length: number, error: unknown): void {
    const isFirst = this.lostBytes === 0;
    this.waitingSince = undefined;
    this.failedAt = performance.now();
    this.lostBytes += length;
    this.isBroken = !PASSING_ERRORS.includes(errorCode(error) ?? "");
    if (isFirst) this.onError?.(reasonOf(error));
  }
}
