// Chooses the few lines of an error that are shown, in the order in which they were printed.
import { safe, type SafeText } from "../base/safe.ts";
import { HEADER, isOwnFrame } from "./output-lines.ts";
import { findSignature } from "./signatures.ts";
import type { Raised } from "./tracebacks.ts";

export const MAX_LINES = 14;
export const MAX_LINE_LENGTH = 400;
/** The hook adds this line to an exception in torch.save or torch.load. */
export const TOLD_FILE = /^The file is (\/.*)/;
const MAX_LOG_LINES = 8;
const MESSAGE_LINES = 7;
const INNER_FRAMES = 3;

/** Where not all lines fit, those of a higher number go first. */
const WORTH = { error: 0, clue: 1, ownFrame: 2, detail: 3, innermost: 4, middle: 5, rest: 6 };

/** Lines that are shown together or not at all. */
type Piece = [lines: string[], worth: number];

export function quoteChain(
  chain: readonly Raised[],
  clues: readonly string[],
  signature: string | null,
): SafeText[] {
  const pieces = chain.flatMap(({ link, frames, message }, place): Piece[] => {
    const isOuter = place === 0 || place === chain.length - 1;
    const proof = proofIn(message, signature);
    const worth = isOuter || proof >= 0 ? WORTH.error : WORTH.middle;
    const worthOf = (at: number): number =>
      at === 0 || at === proof ? worth : isOuter && at < 3 ? WORTH.detail : WORTH.rest;
    return [
      [link ? [link] : [], worth],
      ...(isOuter ? framePieces(frames, chain.length === 1) : []),
      ...message.flatMap((line, at): Piece[] => {
        if (TOLD_FILE.test(line)) return [[[line], WORTH.clue]];
        return at < MESSAGE_LINES || at === proof ? [[[line], worthOf(at)]] : [];
      }),
    ];
  });
  const cluePieces = clues.map((line): Piece => [[line], WORTH.clue]);
  return [quote(HEADER), ...fit([...pieces, ...cluePieces], MAX_LINES - 1)];
}

/** For an error without a traceback: the last lines, and the one that shows its family. */
export function quoteLog(lines: readonly string[], signature: string | null): SafeText[] {
  const proof = proofIn(lines, signature);
  const pieces = lines.map((line, at): Piece => [[line], at === proof ? 0 : lines.length - at]);
  return fit(pieces, MAX_LOG_LINES);
}

export const quote = (line: string): SafeText => safe(line, MAX_LINE_LENGTH);

function proofIn(lines: readonly string[], signature: string | null): number {
  const { pattern } = findSignature(signature) ?? {};
  return lines.findIndex((line) => pattern?.test(line));
}

function framePieces(frames: readonly string[][], hasRoom: boolean): Piece[] {
  const own = frames.findLastIndex(([file = ""]) => isOwnFrame(file));
  return frames.flatMap((frame, at): Piece[] => {
    const lines = frame.slice(0, 2);
    if (at === own) return [[lines, WORTH.ownFrame]];
    if (at === frames.length - 1) return [[lines, WORTH.innermost]];
    return hasRoom && at >= frames.length - INNER_FRAMES ? [[lines, WORTH.rest]] : [];
  });
}

function fit(pieces: readonly Piece[], room: number): SafeText[] {
  const kept = new Set<Piece>();
  for (const piece of pieces.toSorted(([, a], [, b]) => a - b)) {
    if (piece[0].length > room) continue;
    room -= piece[0].length;
    kept.add(piece);
  }
  return pieces.flatMap((piece) => (kept.has(piece) ? piece[0].map(quote) : []));
}
