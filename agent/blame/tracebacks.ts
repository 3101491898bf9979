// Parts plain lines into Python's tracebacks and everything else.
import { LOG_FORMATS } from "../launchers/index.ts";
import { anyOf, TRACEBACK } from "./output-lines.ts";

/** Nothing marks a message's end, so this many lines are taken for it, besides indented ones. */
const MESSAGE_LINES = 7;
/** How long a message may be where something does mark its end. */
export const LONG_MESSAGE_LINES = 200;

const FRAME = /^ {2}File "/;
const CHAINED = /^(During handling of the above exception|The above exception was the direct)/;
/** A message that brings along the traceback of another process. */
const WRAPPER = /with the following error:$|ExceptionGroup|CheckpointException/;
/** Python reports such an exception and goes on, so it ended nothing. */
const DESTRUCTOR = /Exception ignored (in|while|on)\b|Error in atexit\._run_exitfuncs:/;
const THREAD = /Exception in thread .*:$/;
/** Native code ends a process with these. */
export const NATIVE_END = anyOf([
  /^terminate called |watchdog thread terminated with exception/,
  /^Memory access fault by GPU|^\[?F\d{3,4} \d\d:/,
]);
const MESSAGE_END = anyOf([TRACEBACK, DESTRUCTOR, THREAD, NATIVE_END]);
const LOG_LINE =
  /^\[[EWFI][\d ]|^\[?(\d{4}-\d\d-\d\d|INFO|WARNING|DEBUG)|\d%\||(it\/s|s\/it)[\],]|^\{'\w*loss|:\d+: \w*Warning: /;

/** One exception of a chain. */
export interface Raised {
  /** The line that joins it to the one before. */
  link?: string;
  /** Each is a `File` line and its source, the outermost first. */
  frames: string[][];
  message: string[];
}

export interface Traceback {
  /** In the order of the output. */
  chain: Raised[];
  /** How many lines of output follow it. */
  distance: number;
  /** True if it ended only a thread. */
  isOfThread: boolean;
}

export interface Parts {
  tracebacks: Traceback[];
  others: string[];
}

export function split(lines: readonly string[], messageLines = MESSAGE_LINES): Parts {
  const { tracebacks, others }: Parts = { tracebacks: [], others: [] };
  for (let at = 0; at < lines.length;) {
    const line = lines[at] ?? "";
    if (!TRACEBACK.test(line)) {
      if (!DESTRUCTOR.test(line) && !THREAD.test(line)) others.push(line);
      at++;
      continue;
    }
    const before = lines[at - 1] ?? "";
    const isDestructors = DESTRUCTOR.test(before);
    const { chain, end } = readChain(lines, at, isDestructors ? 1 : messageLines);
    // An exception that was made but never raised has no traceback of its own.
    if (CHAINED.test(before) && chain[0]) {
      chain[0].link = others.pop();
      chain.unshift({ frames: [], message: others.splice(-1) });
    }
    if (!isDestructors)
      tracebacks.push({ chain, distance: others.length, isOfThread: THREAD.test(before) });
    at = skipReport(lines, end, chain.at(-1)?.message[0] ?? "");
  }
  for (const each of tracebacks) each.distance = Math.max(0, others.length - each.distance);
  return { tracebacks, others };
}

/** A launcher's own exception is followed by its report of the workers. */
function skipReport(lines: readonly string[], start: number, message: string): number {
  const { report } = LOG_FORMATS.find((each) => each.report?.start.test(message)) ?? {};
  if (!report) return start;
  const end = lines.findIndex((line, at) => at >= start && report.end.test(line));
  return end < 0 ? lines.length : end + 1;
}

function readChain(
  lines: readonly string[],
  start: number,
  messageLines: number,
): { chain: Raised[]; end: number } {
  const chain: Raised[] = [];
  for (let at = start, link: string | undefined; ;) {
    const frames: string[][] = [];
    // Workers that print at once mix their headers into each other's frames.
    for (; /^\s/.test(lines[at] ?? "") || TRACEBACK.test(lines[at] ?? ""); at++) {
      const line = lines[at] ?? "";
      if (FRAME.test(line)) frames.push([line]);
      else if (!TRACEBACK.test(line)) frames.at(-1)?.push(line);
    }
    const next = findNext(lines, at);
    const end = next?.messageEnd ?? endOfMessage(lines, at, messageLines);
    chain.push({ link, frames, message: withoutLog(lines.slice(at, end)) });
    if (!next) return { chain, end };
    ({ at, link } = next);
  }
}

/** The exception that is joined to the message at `start`, if there is one. */
function findNext(
  lines: readonly string[],
  start: number,
): { at: number; link?: string; messageEnd: number } | undefined {
  // Ray prints a remote task's frames without a header.
  if (lines[start]?.includes("RayTaskError") && FRAME.test(lines[start + 1] ?? ""))
    return { at: start + 1, messageEnd: start + 1 };
  const at = endOfMessage(lines, start, LONG_MESSAGE_LINES);
  const [before = "", header = ""] = [lines[at - 1], lines[at]];
  if (at === start || !TRACEBACK.test(header)) return undefined;
  if (CHAINED.test(before)) return { at, link: before, messageEnd: at - 1 };
  const isInner = header.startsWith("Original ") || WRAPPER.test(before);
  return isInner ? { at, link: header, messageEnd: at } : undefined;
}

function endOfMessage(lines: readonly string[], start: number, limit: number): number {
  const last = Math.min(lines.length, start + LONG_MESSAGE_LINES);
  let at = Math.min(start + 1, last);
  for (let count = 1; at < last && !MESSAGE_END.test(lines[at] ?? ""); at++)
    if (!/^\s/.test(lines[at] ?? "") && ++count > limit) break;
  return at;
}

function withoutLog(message: string[]): string[] {
  const end = message.findIndex((line, at) => at > 0 && LOG_LINE.test(line));
  return end < 0 ? message : message.slice(0, end);
}
