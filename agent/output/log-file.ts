import { open } from "node:fs";
import { dirname } from "node:path";
import { promisify } from "node:util";
import { reasonOf } from "../base/errors.ts";
import { makeFolders } from "../base/folders.ts";
import { within } from "../base/waiting.ts";
import { Sink } from "./sink.ts";

const MAX_PENDING_BYTES = 8 * 2 ** 20;
const STALL_MS = 10_000;

/** All files take turns. On a hung disk each would hold one of the few threads that stdout needs too. */
let turn: Promise<unknown> = Promise.resolve();
function inTurn<T>(work: () => Promise<T>): Promise<T> {
  const done = turn.then(work);
  turn = done.catch(() => undefined);
  return done;
}

/** A copy of the output in --log-dir. A full or hung disk costs the copy, never the training. */
export class LogFile {
  private readonly sink: Sink;
  private written: Promise<unknown>;
  private pendingBytes = 0;
  private isGivenUp = false;

  constructor(
    readonly path: string,
    private readonly warn: (text: string) => void,
  ) {
    const descriptor = inTurn(() => openToAppend(path));
    this.written = descriptor.catch((error: unknown) => this.giveUp(reasonOf(error)));
    this.sink = new Sink(descriptor, path, warn, (reason) => {
      if (!this.isGivenUp) warn(`the output is not kept in ${path} for now: ${reason}`);
    });
  }

  async write(lent: Buffer): Promise<void> {
    if (this.isGivenUp) return;
    const bytes = Buffer.from(lent);
    this.pendingBytes += bytes.length;
    this.written = inTurn(() => this.sink.write(bytes)).then(
      () => (this.pendingBytes -= bytes.length),
    );
    if (this.pendingBytes > MAX_PENDING_BYTES) await this.flushed();
  }

  async flushed(): Promise<void> {
    if (this.isGivenUp) return;
    const done = this.written.then(() => true);
    if (!(await within(STALL_MS, done))) this.giveUp("its disk does not keep up");
  }

  private giveUp(reason: string): void {
    if (this.isGivenUp) return;
    this.isGivenUp = true;
    this.warn(`the output is not kept in ${this.path} from here on: ${reason}`);
  }
}

async function openToAppend(file: string): Promise<number> {
  await makeFolders(dirname(file));
  return promisify(open)(file, "a");
}
