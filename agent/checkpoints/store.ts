// This node's copy of the ledger in --log-dir, which outlives every pod.
import { readFile, rename, rm, writeFile } from "node:fs/promises";
import path from "node:path";
import * as v from "valibot";
import { within } from "../base/waiting.ts";
import { decode, list, name, parse } from "../rpc/schemas.ts";
import { history } from "./history.ts";
import { checkpoint, WINDOW } from "./page.ts";

const DISK_MS = 2000;

const stored = v.object({
  version: v.literal(1),
  jobId: v.nullable(name),
  history,
  /** This node's own parts of the latest attempt's checkpoints. */
  own: list(checkpoint, WINDOW),
});
export type Stored = Pick<v.InferOutput<typeof stored>, "history" | "own">;

export class Store {
  private readonly file: string;
  /** On a volume that hangs, each write would hold one of the few threads that the log needs too. */
  private writing: Promise<void> | undefined;
  /** What is to be on the disk after the current write. Null is no file. */
  private next: Stored | null | undefined;

  constructor(
    folder: string,
    nodeRank: number,
    private readonly jobId: string | null,
  ) {
    this.file = path.resolve(folder, `ledger-node-${nodeRank}.json`);
  }

  /** Undefined if there is none, or if it is another job's. */
  async read(): Promise<Stored | undefined> {
    const text = await within(DISK_MS, readFile(this.file, "utf8")).catch(() => undefined);
    const found = parse(stored, decode(text ?? ""));
    return found?.jobId === this.jobId ? found : undefined;
  }

  write(next: Stored | null): void {
    this.next = next;
    this.writing ??= this.writeAll();
  }

  async written(): Promise<void> {
    if (this.writing) await within(DISK_MS, this.writing);
  }

  private async writeAll(): Promise<void> {
    const remove = (): Promise<void> => rm(this.file).catch(() => undefined);
    while (this.next !== undefined) {
      const { next, file, jobId } = this;
      this.next = undefined;
      // An old copy could call a finished save open, so it is worse than none.
      await (next === null
        ? remove()
        : writeFile(`${file}.tmp`, JSON.stringify({ version: 1, jobId, ...next }))
            .then(() => rename(`${file}.tmp`, file))
            .catch(remove));
    }
    this.writing = undefined;
  }
}
