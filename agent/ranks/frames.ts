// Python stacks of a hung job: reading them, and finding the ranks that are not like the others.
import path from "node:path";
import { orUndefined } from "../base/errors.ts";
import { formatRanges, printable } from "../base/text.ts";

export const MAX_FRAMES = 24;
export const MAX_FRAME_LENGTH = 160;
export const MAX_GROUPS = 8;
export const MAX_RANGES_LENGTH = 120;

/** Workers whose stacks are equal. */
export interface RankStacks {
  ranks: number[];
  /** `function (file:line)`, innermost first. Empty where no stack could be had. */
  frames: string[];
}

/** The same for a whole job, in a size that does not grow with it. */
export interface StackGroup {
  /** Such as `0-6, 8`. */
  ranks: string;
  count: number;
  frames: string[];
}

const FRAME = /^(.*?) \((.*):(\S+)\)$/;
const FAULTHANDLER_FRAME = /File "([^"\n]*)", line (\d+|\?\?\?) in (\S+)/g;
const LIBRARY = /^(torch|deepspeed|accelerate|transformers|python[\d.]+)\/|^</;

function formatFrame(name: string, file: string, line: number | string): string {
  // Where Python is installed says nothing, and may differ from node to node.
  const short = file.replace(/^.*\/(site|dist)-packages\/|^.*\/lib\/(?=python[\d.]+\/)/, "");
  return printable(`${name} (${short.slice(-100)}:${line})`, MAX_FRAME_LENGTH);
}

/** The innermost frames and the outermost, since those are the script's own. */
function bounded(frames: string[]): string[] {
  const half = MAX_FRAMES / 2;
  return frames.length <= MAX_FRAMES ? frames : [...frames.slice(0, half), ...frames.slice(-half)];
}

export type Frame = [name: string, file: string, line: number];

/** The main thread's frames in a dump of faulthandler, which prints that thread last. */
export function parseFaulthandler(dump: string): Frame[] {
  const threads = dump.split(/^.*(?:hread 0x.*|Stack) \(most recent call first\):$/m);
  const frames = [...(threads[1] ? (threads.at(-1) ?? "") : "").matchAll(FAULTHANDLER_FRAME)];
  return frames.map(([, file = "", line, name = ""]) => [name, file, Number(line) || 0]);
}

export const formatFrames = (frames: readonly Frame[]): string[] =>
  bounded(frames.map((each) => formatFrame(...each)));

export function readFaulthandler(text: string): string[] {
  return formatFrames(parseFaulthandler(text.slice(text.lastIndexOf("Fatal Python error"))));
}

interface SpiedThread {
  thread_name: string | null;
  frames: { name: string; filename: string; line: number }[];
}

export function readPySpy(json: string): string[] | undefined {
  return orUndefined(() => {
    const threads = JSON.parse(json.slice(json.indexOf("["))) as SpiedThread[];
    const main = threads.find((each) => each.thread_name === "MainThread") ?? threads.at(-1);
    return (
      main && bounded(main.frames.map((each) => formatFrame(each.name, each.filename, each.line)))
    );
  });
}

/** The odd ranks first. Of too many kinds, the oddest and the commonest are kept. */
export function mergeStacks(stacks: readonly RankStacks[]): RankStacks[] {
  const merged = new Map<string, RankStacks>();
  for (const { ranks, frames } of stacks) {
    const key = frames.join("\n");
    const alike = merged.get(key) ?? { ranks: [], frames };
    merged.set(key, alike);
    alike.ranks.push(...ranks);
  }
  const waits = ({ frames }: RankStacks): number => Number(collectiveOf(frames) !== undefined);
  const sorted = [...merged.values()].sort(
    (a, b) => a.ranks.length - b.ranks.length || waits(a) - waits(b),
  );
  return sorted.filter((_, index) => index < MAX_GROUPS - 1 || index === sorted.length - 1);
}

export function groupStacks(stacks: readonly RankStacks[]): StackGroup[] {
  return mergeStacks(stacks).map(({ ranks, frames }) => {
    const ranges = printable(formatRanges(ranks), MAX_RANGES_LENGTH);
    return { ranks: ranges, count: new Set(ranks).size, frames };
  });
}

function partsOf(frames: readonly string[]): { name: string; file: string; line: string }[] {
  return frames.map((each) => {
    const [, name = each, file = "", line = ""] = FRAME.exec(each) ?? [];
    return { name, file, line };
  });
}

export function collectiveOf(frames: readonly string[]): string | undefined {
  return partsOf(frames).findLast(({ file }) => file.endsWith("distributed_c10d.py"))?.name;
}

export function nameRanks({ ranks, count }: StackGroup): string {
  return `rank${count === 1 ? "" : "s"} ${ranks}`;
}

/** "rank 15 is in the data loader" */
export function describeGroup(group: StackGroup): string {
  const [who, isOne] = [nameRanks(group), group.count === 1];
  const parts = partsOf(group.frames);
  const [innermost] = parts;
  if (!innermost) return `${who} gave no stack`;
  const collective = collectiveOf(group.frames);
  if (collective !== undefined) return `${who} ${isOne ? "waits" : "wait"} in ${collective}`;

  const isIn = (folder: string): boolean => parts.some(({ file }) => file.startsWith(folder));
  const { name, file, line } = parts.find((each) => !LIBRARY.test(each.file)) ?? innermost;
  let place = `${name} (${path.basename(file)}:${line})`;
  if (isIn("torch/autograd/")) place = "the backward pass";
  if (isIn("torch/serialization.py")) place = "torch.save or torch.load";
  if (isIn("torch/utils/data/")) place = "the data loader";
  return `${who} ${isOne ? "is" : "are"} in ${place}`;
}

/** The innermost frames, and the script's own line that led there. */
export function keyFrames(group: Pick<StackGroup, "frames">): string[] {
  const own = partsOf(group.frames).findIndex(({ file }) => !LIBRARY.test(file));
  return group.frames.filter((_, index) => index < 3 || index === own);
}
