// A worker's Python stack: reading it, and spelling its frames.
import path from "node:path";
import { safe, type SafeText } from "../base/safe.ts";

export const MAX_FRAMES = 24;
export const MAX_FRAME_LENGTH = 160;

export type Frame = [name: string, file: string, line: number];

const FRAME = /^(.*?) \((.*):(\S+)\)$/;
const FAULTHANDLER_FRAME = /File "([^"\n]*)", line (\d+|\?\?\?) in (\S+)/g;

export const isOwnFile = (file: string): boolean =>
  !/^<|-packages\/|\/lib\/python[\d.]+\/|\/torchinductor_/.test(file);

/** The main thread's frames in a dump of faulthandler, which prints that thread last. */
export function parseFaulthandler(dump: string): Frame[] {
  const threads = dump.split(/^.*(?:hread 0x.*|Stack) \(most recent call first\):$/m);
  const frames = [...(threads[1] ? (threads.at(-1) ?? "") : "").matchAll(FAULTHANDLER_FRAME)];
  return frames.map(([, file = "", line, name = ""]) => [name, file, Number(line) || 0]);
}

/** `function (file:line)` for the innermost frames and the outermost, which are the script's own. */
export function formatFrames(frames: readonly Frame[]): SafeText[] {
  const half = MAX_FRAMES / 2;
  const kept = frames.filter((_, at) => at < half || at >= frames.length - half);
  return kept.map(([name, file, line]) =>
    safe(`${name} (${shorten(file)}:${line})`, MAX_FRAME_LENGTH),
  );
}

/** Where Python is installed says nothing, and may differ from node to node. */
const shorten = (file: string): string =>
  file.replace(/^.*\/(site|dist)-packages\/|^.*\/lib\/(?=python[\d.]+\/)/, "").slice(-100);

/**
 * "wait at torch/utils/file_baton.py:50": the innermost package's line beyond the user's own code.
 * Without a package, it is the function of the standard library that the user's code called.
 */
export function libraryPlaceOf(frames: readonly Frame[]): SafeText | null {
  const own = frames.findIndex(([, file]) => isOwnFile(file));
  const beyond = (own < 0 ? frames : frames.slice(0, own)).filter(([, file]) => file[0] !== "<");
  const frame = beyond.find(([, file]) => file.includes("-packages/")) ?? beyond.at(-1);
  if (!frame) return null;
  const [name, file, line] = frame;
  return safe(`${name} at ${shorten(file)}:${line}`, MAX_FRAME_LENGTH - 3);
}

/** Undoes `formatFrames`. */
export function partsOf(frames: readonly string[]): { name: string; file: string; line: string }[] {
  return frames.map((each) => {
    const [, name = each, file = "", line = ""] = FRAME.exec(each) ?? [];
    return { name, file, line };
  });
}

export function collectiveOf(frames: readonly string[]): SafeText | undefined {
  const frame = partsOf(frames).findLast(({ file }) => file.endsWith("distributed_c10d.py"));
  return frame && safe(frame.name);
}

/** "read_sample at data.py:88", or "train.py:37" outside any function. */
export function formatPlace([name, file, line]: Frame): SafeText {
  const place = `${name === "<module>" ? "" : `${name} at `}${path.basename(file)}:${line}`;
  return safe(place, MAX_FRAME_LENGTH - 3);
}
