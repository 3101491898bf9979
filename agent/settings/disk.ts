// The user's files. Their volume may hang, so each call runs off the main thread and has a limit.
import { createReadStream } from "node:fs";
import { readFile, stat } from "node:fs/promises";
import path from "node:path";
import { buffer } from "node:stream/consumers";
import { toBytes } from "../base/bytes.ts";
import { AgentError, EXIT, reasonOf, usageError, withFix } from "../base/errors.ts";
import type { Sourced } from "../base/sourced.ts";
import { formatDuration } from "../base/text.ts";
import { within } from "../base/waiting.ts";
import { decodeText, MAX_FILE_BYTES } from "./text.ts";

type Call<T> = (file: Buffer) => Promise<T>;

/** The files that still owe an answer. Each holds one of Node's four threads, and gets no second. */
const silentFiles = new Set<string>();
/** What each pipe held. It gives that only once, and a restart reads the files again. */
const pipes = new Map<string, Buffer>();

export class Disk {
  constructor(
    /** The folder at which relative paths start. */
    readonly cwd: string,
    readonly limitMs: number,
  ) {}

  resolve(name: string): string {
    return path.resolve(this.cwd, name);
  }

  /** The call's result, or undefined if it fails. A file that does not answer is an error. */
  async ask<T>(name: string, call: Call<T>): Promise<T | undefined> {
    const answer = await this.settle(name, call);
    return answer.status === "fulfilled" ? answer.value : undefined;
  }

  async has(name: string): Promise<boolean> {
    return (await this.ask(name, stat)) !== undefined;
  }

  /** The text of another program's file, or undefined if it can't be read. */
  peek(name: string): Promise<string | undefined> {
    return this.ask(name, (file) => readFile(file, "utf8"));
  }

  async readBytes({ value: name, source }: Sourced<string>): Promise<Buffer> {
    const answer = await this.settle(name, readWhole);
    if (answer.status === "rejected") {
      throw usageError(
        `cannot read ${name} (${source}): ${reasonOf(answer.reason)}`,
        "correct the path, or mount the file into the container",
      );
    }
    if (answer.value.length <= MAX_FILE_BYTES) return answer.value;
    throw usageError(`${name} (${source}) is larger than 1 MB`, "check that it is the right file");
  }

  async readText(file: Sourced<string>): Promise<string> {
    const text = decodeText(await this.readBytes(file));
    if (!text.includes("\0")) return text;
    const fix = "save it as UTF-8; for UTF-16 without a BOM, use iconv -f UTF-16LE -t UTF-8";
    throw usageError(`${file.value} (${file.source}) is not text`, fix);
  }

  private async settle<T>(name: string, call: Call<T>): Promise<PromiseSettledResult<T>> {
    // The path is not normalised, since `link/..` is the kernel's to follow.
    const file = path.isAbsolute(name) ? name : `${this.cwd}/${name}`;
    if (!silentFiles.has(file)) {
      const work = call(toBytes(file)).finally(() => silentFiles.delete(file));
      const [answer] = (await within(this.limitMs, Promise.allSettled([work]))) ?? [];
      if (answer) return answer;
      silentFiles.add(file);
    }
    const problem = `${name} did not answer within ${formatDuration(this.limitMs)}`;
    const fix = "check its volume, or what writes to it; if it is only slow, raise --probe-timeout";
    throw new AgentError(withFix(problem, fix), EXIT.checkFailed);
  }
}

export function readStart(file: Buffer, length: number): Promise<Buffer> {
  return buffer(createReadStream(file, { end: length - 1 }));
}

async function readWhole(file: Buffer): Promise<Buffer> {
  const bytes = pipes.get(String(file)) ?? (await readStart(file, MAX_FILE_BYTES + 1));
  if ((await stat(file)).isFIFO()) pipes.set(String(file), bytes);
  return bytes;
}
