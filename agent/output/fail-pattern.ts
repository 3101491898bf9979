import type { Log } from "../base/log.ts";
import { limitedSearch, PATTERN_MS, type Search } from "./pattern.ts";
import { openLineStart } from "./tail.ts";

/** After a search that was cut short, output passes unsearched for this long. */
const REST_MS = 5 * PATTERN_MS;
const MAX_OPEN_LINE_BYTES = 65_536;
/** A progress bar ends a line only when it draws the next, so silence ends a line too. */
const SILENCE_MS = 500;
/** A pattern that is too slow for a long line gets this much of each of its ends. */
const END_LENGTH = 200;
const QUOTED_LENGTH = 120;
const TOO_SLOW = "the fail pattern is too slow on some output, where a match may go unseen";

export type OnMatch = (line: string, rank: number | null) => void;

/** Looks for the first line that matches `--fail-pattern`. */
export class FailPattern {
  private readonly flushes: (() => void)[] = [];
  private readonly indexIn: Search;
  private restUntil = 0;
  private hasMatched = false;

  constructor(
    pattern: RegExp,
    private readonly onMatch: OnMatch,
    log: Log,
  ) {
    this.indexIn = limitedSearch(pattern, TOO_SLOW, log);
  }

  /** For one stream. Only whole lines are searched, or `loss=inf\b` would match half of `loss=info`. */
  observer(rank: number | null): (chunk: Buffer) => void {
    let openLine = Buffer.alloc(0);
    const flush = (): void => this.search(openLine, rank);
    const silence = setTimeout(flush, SILENCE_MS).unref();
    this.flushes.push(flush);
    return (chunk) => {
      const bytes = Buffer.concat([openLine, chunk]);
      const end = openLineStart(bytes);
      const isEndless = bytes.length - end > MAX_OPEN_LINE_BYTES;
      this.search(isEndless ? bytes : bytes.subarray(0, end), rank);
      openLine = bytes.subarray(isEndless ? -END_LENGTH : end);
      if (openLine.length > 0) silence.refresh();
    };
  }

  /** Searches the lines that have no end, once the output is over. */
  flush(): void {
    for (const flush of this.flushes) flush();
  }

  private search(bytes: Buffer, rank: number | null): void {
    if (this.hasMatched || bytes.length === 0 || performance.now() < this.restUntil) return;
    let text = bytes.toString().replace(/\r?\n$|\r$/, "");
    let index = this.indexIn(text);
    if (index === undefined) {
      text = endsOfLines(text);
      index = this.indexIn(text);
      if (index === undefined) this.restUntil = performance.now() + REST_MS;
    }
    if (index === undefined || index < 0) return;
    this.hasMatched = true;
    const before = text.slice(Math.max(0, index - QUOTED_LENGTH), index).split(/[\r\n]/);
    const after = text.slice(index, index + QUOTED_LENGTH).trimEnd();
    this.onMatch(`${before.at(-1)}${/^\s*[^\r\n]*/.exec(after)?.[0]}`.trim(), rank);
  }
}

function endsOfLines(text: string): string {
  const endsOf = (line: string): string[] =>
    line.length > 2 * END_LENGTH ? [line.slice(0, END_LENGTH), line.slice(-END_LENGTH)] : [line];
  return text
    .split(/[\r\n]/)
    .flatMap(endsOf)
    .join("\n");
}
