// Turns a worker's output into plain lines: without colours, prefixes and chatter, and with every
// kind of traceback in Python's own form.
import { stripVTControlCharacters } from "node:util";
import { LOG_FORMATS } from "../launchers/index.ts";
import { isOwnFile } from "../ranks/frames.ts";

const MAX_SEARCHED_LENGTH = 2000;
/** Where its output is no terminal, rich wraps a message at this width. */
const RICH_WIDTH = 80;

export const HEADER = "Traceback (most recent call last):";
export const TRACEBACK = /Traceback \(most recent call last\):( \(RANK \d+\))?$/;
/** A frame of faulthandler's, which has no comma before `in`. */
export const DUMPED_FRAME = /^ {2}File ".*", line \d+ in /;

/** PyTorch puts it before an uncaught exception, and before its own C++ messages. */
const RANK_PREFIX = /^\[rank(\d+)\]: ?/;
const RAY_PREFIX = /^(\(\w+ pid=\d+[^)]*\) )+/;

export const anyOf = (patterns: (RegExp | undefined)[]): RegExp =>
  new RegExp(patterns.flatMap((each) => each?.source ?? []).join("|"));
const LAUNCHER_PREFIX = anyOf(LOG_FORMATS.map(({ prefix }) => prefix));
const NOISE = anyOf([
  /^\[trainagent\] (?!error)|^\{"time":.*"level":"(?!error)|^[\s^~]*$|^"""$/,
  ...LOG_FORMATS.map(({ noise }) => noise),
  // Native stacks, and the values that loguru prints below a line of source.
  /^frame #\d+|^Exception raised from |^\s*\d+ 0x[\da-f]{8,} |^=+ backtrace |^\s+[│└]/,
  // Advice that comes with every error of its kind.
  /^(CUDA|HIP) kernel errors might be|^For debugging consider|^Compile with `TORCH_USE|^Search for `/,
  /Some NCCL operations have failed|To avoid data inconsistency|^\s+(Possible Cause|Solution):/,
  /^Set the environment variable HYDRA_FULL_ERROR|^Set TORCH(_LOGS|DYNAMO_VERBOSE)=/,
  // What libraries print as any process ends.
  /^wandb:(?! ERROR)|destroy_process_group\(\) was not called|process group has NOT been destroyed/,
  /resource_tracker: There appear|^\[ERROR\] (TBE Subprocess|\S+ \(PID:.*\) ERR\d{5} )/,
  // NCCL's running commentary, and the warnings that it works around or only repeats.
  / NCCL INFO |NCCL WARN .*(Failed to open lib|\[(Proxy )?Service|aws-ofi-nccl initialization)/,
]);

export const isOwnFrame = (line: string): boolean => isOwnFile(line.replace(/^.*?File "/, ""));

/** Each update of a progress bar is a line, since each shows that the work went on. */
export function linesOf(text: string): string[] {
  return text.split(/[\r\n]/).map((line) =>
    stripVTControlCharacters(line.slice(0, MAX_SEARCHED_LENGTH))
      .trimEnd()
      .replace(LAUNCHER_PREFIX, "")
      .replace(RAY_PREFIX, "")
      // An error may begin on the line that a progress bar left unfinished.
      .replace(/^.*[\]|](?=\[rank\d+\]:)/, ""),
  );
}

/** The rank is null for a line without PyTorch's prefix. */
export function splitRank(line: string): { rank: number | null; text: string } {
  const [prefix = "", digits] = RANK_PREFIX.exec(line) ?? [];
  return { rank: digits === undefined ? null : Number(digits), text: line.slice(prefix.length) };
}

/** The lines that are `rank`'s or could be. Without a rank, all of them. */
export function plainLines(text: string, rank: number | null): string[] {
  return simplify(
    linesOf(text)
      .map(splitRank)
      .flatMap((line) => (rank === null || (line.rank ?? rank) === rank ? line.text : [])),
  );
}

/** Reads a block that starts at a line, and gives its plain lines and how many it took. */
type Reader = (lines: readonly string[], start: number) => [string[], number] | undefined;

export function simplify(lines: readonly string[]): string[] {
  const plain: string[] = [];
  for (let at = 0; at < lines.length;) {
    let block: ReturnType<Reader>;
    for (const read of READERS) block ??= read(lines, at);
    const [own, count] = block ?? [lines.slice(at, at + 1), 1];
    for (const line of own)
      if (!NOISE.test(line)) plain.push(line.replace(/^> File "/, '  File "'));
    at += count;
  }
  return plain;
}

function takeWhile(
  lines: readonly string[],
  start: number,
  fits: (line: string) => boolean,
): string[] {
  let end = start;
  while (end < lines.length && fits(lines[end] ?? "")) end++;
  return lines.slice(start, end);
}

/** Rich draws a box, and wraps long paths in it and the message below it. */
const readRichBox: Reader = (lines, start) => {
  if (!/[╭┌]─+ Traceback \(most recent call last\)/.test(lines[start] ?? "")) return undefined;
  const box = takeWhile(lines, start + 1, (line) => /^[│╰└]/.test(line));
  const plain = [HEADER];
  let place = "";
  for (const row of box.map((line) => line.slice(1, -1).trim())) {
    const [, source] = /^❱ *\d+ [│ ]*(.*)/.exec(row) ?? [];
    if (source) plain.push(`    ${source}`);
    place = row === "" || /^(❱|\d+( |$)|[│╭╰─])/.test(row) ? "" : place + row;
    const [, file, line, name] = /^(.+):(\d+) ?in ?(\S+)$/.exec(place.slice(-500)) ?? [];
    if (file) plain.push(`  File "${file}", line ${line}, in ${name}`);
    if (file) place = "";
  }
  const first = start + 1 + box.length;
  let previous: string | undefined;
  const message = takeWhile(lines, first, (line) => {
    const word = line.split(" ", 1)[0] ?? "";
    const isWrapped = previous === undefined || `${previous} ${word}`.length >= RICH_WIDTH;
    previous = line;
    return isWrapped && /^[^\s[╭]/.test(line) && !TRACEBACK.test(line);
  });
  const text = message.join(" ").slice(0, MAX_SEARCHED_LENGTH);
  return [[...plain, text], 1 + box.length + message.length];
};

const readExceptionGroup: Reader = (lines, start) => {
  if (!/^\s*\+ Exception Group Traceback/.test(lines[start] ?? "")) return undefined;
  const group = takeWhile(lines, start + 1, (line) => /^\s*[|+]/.test(line));
  const plain = group.flatMap((line) => /^\s*\| (.*)/.exec(line)?.[1] ?? []);
  return [[HEADER, ...plain], 1 + group.length];
};

/** Some loggers put their prefix before every line of a traceback. */
const readPrefixedTraceback: Reader = (lines, start) => {
  const first = lines[start] ?? "";
  if (!first.endsWith(HEADER) || first === HEADER) return undefined;
  const width = first.length - HEADER.length;
  const shapeOf = (line: string): string => line.slice(0, width).replace(/\d/g, "0").trimEnd();
  const block = takeWhile(lines, start, (line) => shapeOf(line) === shapeOf(first));
  return block.length > 1 ? [block.map((line) => line.slice(width)), block.length] : undefined;
};

/** Of faulthandler's dump, keeps the crashed thread's innermost frame and the user's own. */
const readFaultDump: Reader = (lines, start) => {
  const first = lines[start] ?? "";
  if (!first.includes("Fatal Python error: ")) return undefined;
  const dump = takeWhile(lines, start + 1, (line) =>
    /^$|^ {2}[FG<.B]|\(most recent call first\):$|^(Extension modules|Python runtime state)/.test(
      line,
    ),
  );
  const current = dump.findIndex((line) => /^(Current thread|Stack)/.test(line));
  const frames = current < 0 ? [] : takeWhile(dump, current + 1, (line) => line !== "");
  const dumped = frames.filter((line) => DUMPED_FRAME.test(line));
  const own = dumped.findIndex(isOwnFrame);
  return [[first, ...dumped.filter((_, at) => at === 0 || at === own)], 1 + dump.length];
};

/** PyTorch prints NCCL's own reason on a line of its own, which no word marks as an error. */
const readLastError: Reader = (lines, start) => {
  if (lines[start] !== "Last error:") return undefined;
  const reason = lines[start + 1] ?? "";
  return NOISE.test(reason) ? [[], 1] : [[`Last error: ${reason}`], 2];
};

const READERS = [
  readRichBox,
  readExceptionGroup,
  readPrefixedTraceback,
  readFaultDump,
  readLastError,
];
