import { fstatSync } from "node:fs";
import path from "node:path";
import { orUndefined } from "../base/errors.ts";
import type { Level, Log } from "../base/log.ts";
import { safeLines } from "../base/safe.ts";
import { LogFile } from "./log-file.ts";
import { Sink } from "./sink.ts";

export type StreamName = "stdout" | "stderr";

const NEWLINE = 0x0a;
const MAX_EARLY_LINES = 100;
const STUCK_MS = 60_000;
const LABELS: Record<Level, string> = { info: "", warning: "warning: ", error: "error: " };

/** Everything that the agent prints: the child's two streams unchanged, and its own lines. */
export class Output {
  quiet = false;
  format: "text" | "json" = "text";
  /** Added to each JSON line, as it becomes known. */
  readonly fields: { nodeRank?: number; attempt?: number } = {};
  lastError: string | undefined;
  readonly log: Log = {
    info: (text) => !this.quiet && this.say("info", text),
    warning: (text) => this.say("warning", text),
    error: (text) => this.say("error", (this.lastError = safeLines(text))),
  };
  private readonly stdout = new Sink(1, "stdout", this.log.warning, (reason) =>
    this.log.warning(`stdout is lost: ${reason}`),
  );
  /** Where both lead to one place, one queue keeps their order. */
  private readonly sinks = {
    stdout: this.stdout,
    stderr: areOneFile(1, 2) ? this.stdout : new Sink(2, "stderr", this.log.warning),
  };
  private readonly isMidLine = { stderr: false, file: false };
  private file: LogFile | undefined;
  private readonly rankFiles = new Map<number, LogFile>();
  /** The file's name depends on the rank, and some lines come before that is known. */
  private readonly earlyLines: string[] = [];

  constructor() {
    // Loading execa makes Node set shared pipes non-blocking, which would hand EAGAIN to other
    // writers, such as the script around a `trainagent` line.
    for (const stream of [process.stdout, process.stderr]) {
      (stream as { _handle?: { setBlocking?(on: boolean): void } })._handle?.setBlocking?.(true);
    }
  }

  get keepsFile(): boolean {
    return this.file !== undefined;
  }

  /** True if the log's reader has taken nothing for so long that it is no longer waited for. */
  get isStuck(): boolean {
    return Object.values(this.sinks).some(({ blockedMs }) => blockedMs >= STUCK_MS);
  }

  keepIn(file: string): void {
    this.file = new LogFile(file, this.log.warning);
    void this.file.write(Buffer.from(this.earlyLines.join("")));
  }

  /** `rank` is given where the bytes are known to be one worker's. */
  async write(stream: StreamName, bytes: Buffer, rank?: number): Promise<void> {
    this.isMidLine.file = bytes.at(-1) !== NEWLINE;
    if (this.sinks[stream] === this.sinks.stderr) this.isMidLine.stderr = this.isMidLine.file;
    const files = [this.file, rank === undefined ? undefined : this.fileOfRank(rank)];
    await Promise.all([
      this.sinks[stream].write(bytes),
      ...files.flatMap((file) => file?.write(bytes) ?? []),
    ]);
  }

  async flushed(): Promise<void> {
    const files = [this.file, ...this.rankFiles.values()];
    await Promise.all(files.flatMap((file) => file?.flushed() ?? []));
    await this.sinks.stdout.flushed();
    await this.sinks.stderr.flushed();
  }

  private fileOfRank(rank: number): LogFile | undefined {
    if (this.file && !this.rankFiles.has(rank)) {
      const file = path.join(path.dirname(this.file.path), `rank-${rank}.log`);
      this.rankFiles.set(rank, new LogFile(file, this.log.warning));
    }
    return this.rankFiles.get(rank);
  }

  private say(level: Level, text: string): void {
    const message = safeLines(text);
    const record = { time: new Date(), level, source: "trainagent", ...this.fields, message };
    const line = `${this.format === "json" ? JSON.stringify(record) : `[trainagent] ${LABELS[level]}${indented(message)}`}\n`;
    const onOwnLine = (where: "stderr" | "file"): Buffer => {
      const bytes = Buffer.from(this.isMidLine[where] ? `\n${line}` : line);
      this.isMidLine[where] = false;
      return bytes;
    };
    void this.sinks.stderr.write(onOwnLine("stderr"));
    if (this.file) void this.file.write(onOwnLine("file"));
    else if (this.earlyLines.length < MAX_EARLY_LINES) this.earlyLines.push(line);
  }
}

/** No line of a message can pass for a new one, whatever a user's text has put there. */
const indented = (message: string): string => message.replace(/\n(?! {2})/g, "\n  ");

function areOneFile(...descriptors: [number, number]): boolean {
  const [a, b] = descriptors.map((each) => orUndefined(() => fstatSync(each)));
  return a !== undefined && a.dev === b?.dev && a.ino === b.ino;
}
