// Finds a worker's own error in output that it may share with other workers and their launcher.
import { groupBy } from "../base/lists.ts";
import { LOG_FORMATS } from "../launchers/index.ts";
import type { OutputText } from "../output/tail.ts";
import { isSecondary, type Failure } from "./cause.ts";
import { findClues, withoutRepeats } from "./clues.ts";
import { diagnose, markGuess } from "./diagnosis.ts";
import {
  anyOf,
  DUMPED_FRAME,
  HEADER,
  linesOf,
  plainLines,
  simplify,
  splitRank,
  TRACEBACK,
} from "./output-lines.ts";
import { quoteChain, quoteLog } from "./quote.ts";
import { findSignature, matchGeneral, matchSignature } from "./signatures.ts";
import {
  LONG_MESSAGE_LINES,
  NATIVE_END,
  split,
  type Parts,
  type Raised,
  type Traceback,
} from "./tracebacks.ts";

const LAST_LINES = 5;
/** How far from the end an error may stand and still be the last word. */
const NEARBY_LINES = 40;
/** An error is proof only if it stands this close to the end. */
const FINAL_LINES = 3;
/** A loop that retries may have printed thousands of tracebacks, or chained them. */
const MAX_TRACEBACKS = 16;
const MAX_CHAIN_END = 4;

const EXCEPTION = /\w(Error|Exception)\b:/;
const LAUNCHER_FILE = anyOf(LOG_FORMATS.map(({ ownFile }) => ownFile));
const ERROR_WORD = /error|exception|fatal|abort|terminate called|what\(\)|segmentation|NCCL WARN/i;
const PYTHON_WARNING = /:\d+: \w*Warning: |^ {2}warnings\.warn\(/;
const HARMLESS = /^\W*warn(ing)?\b|\wWarning: |\bignor(ed|ing)\b|\bretry(ing)?\b|\bskipping\b/i;
/** After such an error every later call to the device fails, also those of destructors. */
const DEVICE_ERROR = /(CUDA|HIP|cuDNN|NPU) error|CUBLAS_STATUS/;

export type Explanation = Pick<Failure, "rank" | "lines" | "signature" | "isGuess">;

/** Of each rank's last exception that PyTorch marked as uncaught, the least likely to be secondary. */
export function uncaughtError(output: OutputText, only?: number): Explanation | undefined {
  const marked = [...linesOf(output.stdout), ...linesOf(output.stderr)]
    .map(splitRank)
    .filter(({ rank }) => rank !== null && (only === undefined || rank === only));
  const errors = groupBy(marked, ({ rank }) => rank).flatMap((own) => {
    const { rank } = own[0];
    const last = split(simplify(own.map(({ text }) => text)), LONG_MESSAGE_LINES).tracebacks.at(-1);
    return last ? [explainChain(last.chain, rank, streamsOf(output, rank))] : [];
  });
  return firstOwn(errors);
}

/**
 * The last thing that `rank`, or else the command, said before it failed. A launcher's traceback
 * counts only under `any`, and then only where there is no other.
 */
export function lastError(
  output: OutputText,
  rank: number | null,
  tracebacks: "any" | "own" | "none" = "own",
): Explanation {
  const streams = streamsOf(output, rank);
  const [stdout, stderr] = streams.map((lines) => split(lines)) as [Parts, Parts];
  const nearby = [stderr, stdout]
    .flatMap((stream) => stream.tracebacks.slice(-MAX_TRACEBACKS).reverse())
    .filter(({ distance }) => distance <= NEARBY_LINES && tracebacks !== "none")
    .filter((each) => !isFollowedByAbort(each, stderr.others));
  const own = nearby.filter((each) => !isLaunchers(each));
  const main = own.filter(({ isOfThread }) => !isOfThread);
  const alarming = [stdout, stderr].flatMap(({ others }) =>
    others.slice(-NEARBY_LINES).filter(isAlarming),
  );
  const around = [
    ...own.flatMap(({ chain }) => chain.flatMap(({ message }) => message)),
    ...alarming,
  ];
  const chosen = [main, own, tracebacks === "any" ? nearby : []].find(({ length }) => length > 0);
  const errors = (chosen ?? []).map(({ chain, distance, isOfThread }) =>
    markGuess(
      explainChain(withMessage(chain, around), rank, streams),
      distance > FINAL_LINES || isOfThread,
    ),
  );
  const error = firstOwn(errors);
  if (error) return error;
  if (alarming.length === 0)
    return { rank, lines: quoteLog(stderr.others.slice(-LAST_LINES), null), signature: null };
  if (tracebacks === "none")
    return { rank, lines: quoteLog(withoutRepeats(alarming), null), signature: null };
  return { rank, ...explainLog(alarming, [stdout, stderr], streams) };
}

/** An exception that was logged as the last thing before an exit with 0. */
export function loggedException(output: OutputText, rank: number | null): Explanation | undefined {
  const streams = streamsOf(output, rank);
  return streams
    .flatMap((lines) => split(lines).tracebacks.slice(-MAX_TRACEBACKS))
    .filter((each) => each.distance <= FINAL_LINES && !each.isOfThread && !isLaunchers(each))
    .map(({ chain }) => markGuess(explainChain(chain, rank, streams), true))
    .findLast((error) => !isSecondary(error));
}

/** Explains an exception that a worker told of itself. Its output can only add a library's reason. */
export function toldError(traceback: string, rank: number | null, output: OutputText): Explanation {
  const lines = plainLines(traceback, null);
  // Python prints no header for a SyntaxError in the script itself.
  const whole = lines.some((line) => TRACEBACK.test(line)) ? lines : [HEADER, ...lines];
  const chain = split(whole, LONG_MESSAGE_LINES).tracebacks.flatMap((each) => each.chain);
  return explainChain(chain, rank, streamsOf(output, rank));
}

export const hasTraceback = ({ lines }: Explanation): boolean => lines[0] === HEADER;

function explainChain(all: Raised[], rank: number | null, streams: string[][]): Explanation {
  const chain = all.filter((_, at) => at < MAX_CHAIN_END || at >= all.length - MAX_CHAIN_END);
  const messages = chain.flatMap(({ message }) => message);
  const clues = findClues(messages, streams);
  const diagnosis = diagnose(chain, clues);
  return { rank, lines: quoteChain(chain, clues.lines, diagnosis.signature), ...diagnosis };
}

/** Explains an end without a traceback: an abort in native code, or an error that was only logged. */
function explainLog(
  alarming: string[],
  parts: Parts[],
  streams: string[][],
): Omit<Explanation, "rank"> {
  // What stands before an abort may be another error, which was caught.
  const abortAt = alarming.findIndex((line) => NATIVE_END.test(line));
  const abort = abortAt < 0 ? [] : alarming.slice(abortAt);
  const message = matchSignature(abort) === null ? alarming : abort;
  const clues = findClues(message, streams);
  const diagnosis = diagnose([{ frames: [], message }], clues);

  const final = parts
    .flatMap(({ others }) => others.filter((line) => !DUMPED_FRAME.test(line)).slice(-FINAL_LINES))
    .filter((line) => !HARMLESS.test(line));
  const ofFinal = matchAny(final);
  const isFinal = ofFinal !== null && ofFinal === matchAny(message);
  // A stray line, such as "Permission denied", is too weak to advise on.
  const signature = findSignature(diagnosis.signature)?.isGeneral
    ? matchGeneral(final)
    : diagnosis.signature;
  const lines = quoteLog(withoutRepeats([...clues.lines, ...alarming]), signature);
  return markGuess({ ...diagnosis, signature, lines }, !isFinal);
}

function isAlarming(line: string): boolean {
  if (PYTHON_WARNING.test(line)) return false;
  return ERROR_WORD.test(line) || DUMPED_FRAME.test(line) || matchAny([line]) !== null;
}

/** An abort after a traceback shows that it was caught, unless the abort is only its consequence. */
function isFollowedByAbort({ chain, distance }: Traceback, stderr: readonly string[]): boolean {
  const after = distance === 0 ? [] : stderr.slice(-distance);
  const abortAt = after.findIndex((line) => NATIVE_END.test(line));
  if (abortAt < 0) return false;
  const abort = after.slice(abortAt, abortAt + 2).join("\n");
  const message = chain.at(-1)?.message[0] ?? "";
  const isConsequence =
    abort.includes("without an active exception") ||
    (DEVICE_ERROR.test(message) && DEVICE_ERROR.test(abort));
  return abortAt > 0 || !isConsequence;
}

/** Where several workers print at once, a traceback's own message may stand in another's. */
function withMessage(chain: Raised[], around: readonly string[]): Raised[] {
  const last = chain.at(-1);
  if (!last || /^[\w.]+(\(\w+\))?(:|$)/.test(last.message[0] ?? "")) return chain;
  const found = [...around, ...last.message].findLast((line) => EXCEPTION.test(line));
  return found ? [...chain.slice(0, -1), { ...last, message: [found] }] : chain;
}

const matchAny = (lines: string[]): string | null => matchSignature(lines) ?? matchGeneral(lines);
const streamsOf = ({ stdout, stderr }: OutputText, rank: number | null): string[][] =>
  [stdout, stderr].map((text) => plainLines(text, rank));
const firstOwn = (errors: Explanation[]): Explanation | undefined =>
  errors.find((each) => !isSecondary(each)) ?? errors[0];
const isLaunchers = ({ chain }: Traceback): boolean =>
  chain.some(({ frames }) => frames.some(([file = ""]) => LAUNCHER_FILE.test(file)));
