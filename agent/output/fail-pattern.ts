import { withFix } from "../base/errors.ts";
import type { Log } from "../base/log.ts";
import { searchWithin } from "../base/pattern.ts";

const PATTERN_MS = 100;
/** After a search that was cut short, output passes unsearched for this long. */
const REST_MS = 5 * PATTERN_MS;
const MAX_OPEN_LINE_BYTES = 65_536;
/** A progress bar ends a line only when it draws the next, so silence ends a line too. */
const SILENCE_MS = 500;
/** A pattern that is too slow for a long line gets this much of each of its ends. */
const END_LENGTH = 200;
const QUOTED_LENGTH = 120;

export type OnMatch = (line: string, rank: number | null) => void;

/** Looks for the first line that matches `--fail-pattern`. */
export class FailPattern {
  private readonly flushes: (() => void)[] = [];
  private restUntil = 0;
  private hasWarned = false;
  private hasMatched = false;

  constructor(
    private readonly pattern: RegExp,
    private readonly onMatch: OnMatch,
    private readonly log: Log,
  ) {}

  /** For one stream. Only whole lines are searched, or `loss=inf\b` would match half of `loss=info`. */
  observer(rank: number | null): (chunk: Buffer) => void {
    let openLine = Buffer.alloc(0);
    const flush = (): void => this.search(openLine, rank);
    const silence = setTimeout(flush, SILENCE_MS).unref();
    this.flushes.push(flush);
    return (chunk) => {
      const bytes = Buffer.concat([openLine, chunk]);
      const end = Math.max(bytes.lastIndexOf("\n"), bytes.lastIndexOf("\r")) + 1;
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
    let index = searchWithin(PATTERN_MS, this.pattern, text);
    if (index === undefined) {
      this.warn();
      text = text
        .split(/[\r\n]/)
        .flatMap(endsOf)
        .join("\n");
      index = searchWithin(PATTERN_MS, this.pattern, text);
      if (index === undefined) this.restUntil = performance.now() + REST_MS;
    }
    if (index === undefined || index < 0) return;
    this.hasMatched = true;
    const before = text.slice(Math.max(0, index - QUOTED_LENGTH), index).split(/[\r\n]/);
    const after = text.slice(index, index + QUOTED_LENGTH).trimEnd();
    this.onMatch(`${before.at(-1)}${/^\s*[^\r\n]*/.exec(after)?.[0]}`.trim(), rank);
  }

  private warn(): void {
    if (this.hasWarned) return;
    this.hasWarned = true;
    const problem = "the fail pattern is too slow on some output, where a match may go unseen";
    this.log.warning(withFix(problem, "leave out any .* at its start and end"));
  }
}

function endsOf(line: string): string[] {
  return line.length > 2 * END_LENGTH
    ? [line.slice(0, END_LENGTH), line.slice(-END_LENGTH)]
    : [line];
}
