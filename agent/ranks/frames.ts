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
  return kept.map(([name, file, line]) => {
    // Where Python is installed says nothing, and may differ from node to node.
    const short = file.replace(/^.*\/(site|dist)-packages\/|^.*\/lib\/(?=python[\d.]+\/)/, "");
    return safe(`${name} (${short.slice(-100)}:${line})`, MAX_FRAME_LENGTH);
  });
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
