// Which open files are part of a save. It goes by names and offsets, and never asks a file system.
import type { Process } from "../../os/process-table.ts";

const EXTENSIONS = "(pt|pth|ckpt|bin|safetensors|distcp|pkl|np[yz]|h5|msgpack)";

/** Patterns of paths. The hook gets them too, so they must mean the same in Python. */
export const PATH_RULES = {
  /** Logs, locks, devices, shared memory and compilers' caches. */
  ignored: [
    String.raw`\.(log|out|err|jsonl|csv|tsv|wandb|lock|pid)(\.\d+)?$`,
    String.raw`[/_.-](logs?|stdout|stderr|tfevents|metrics)(?![^/]*\.${EXTENSIONS}$)([_.-][^/]*)?$`,
    String.raw`^/(proc|sys|dev(?!/shm/))/|^/dev/shm/(torch_|nccl|rccl|cuda|sem\.|psm_|__KMP)`,
    String.raw`/(__pycache__|torchinductor_[^/]*|\.triton|\.nv|\.cache/huggingface)(/|$)`,
  ].join("|"),
  checkpoint: String.raw`checkpoint|ckpt|\.${EXTENSIONS}\b`,
};
const IGNORED = new RegExp(PATH_RULES.ignored, "i");
export const CHECKPOINT = new RegExp(PATH_RULES.checkpoint, "i");

/** A file that stays open is taken for finished once it has not grown for this long. */
const CHECKPOINT_IDLE_MS = 10_000;
const OTHER_IDLE_MS = 1000;
/** A log under another name grows by less than this in a second. */
const OTHER_GROWTH_BYTES = 16 * 1024;

export interface Write {
  path: string;
  /** By its name. Any other file may as well be a cache or a log. */
  isCheckpoint: boolean;
}

/** Follows the files that one worker and its children write. */
export class WriteWatch {
  /** The open checkpoint files at the last look, growing or not. */
  openCheckpoints: string[] = [];
  private known = new Map<string, { offset: number; grewAt: number }>();

  look(worker: Process, children: readonly Process[], now: number): Write[] {
    const before = this.known;
    this.known = new Map();
    this.openCheckpoints = [];
    const writes: Write[] = [];
    for (const each of [worker, ...children]) {
      for (const { path, offset, isAlsoRead } of each.writtenFiles((name) => !IGNORED.test(name))) {
        const isCheckpoint = CHECKPOINT.test(path);
        // A data loader fills caches, and a memory-mapped data set is open for writing too.
        if ((each !== worker && !isCheckpoint) || (isAlsoRead && offset === 0)) continue;
        const last = before.get(path);
        const leastGrowth = isCheckpoint ? 1 : OTHER_GROWTH_BYTES;
        const isSame = last && Math.abs(offset - last.offset) < leastGrowth;
        const state = isSame ? last : { offset, grewAt: now };
        this.known.set(path, state);
        if (isCheckpoint && !isAlsoRead) this.openCheckpoints.push(path);
        const idleMs = isCheckpoint && !isAlsoRead ? CHECKPOINT_IDLE_MS : OTHER_IDLE_MS;
        const hasOnlyTrickled = !isCheckpoint && now - state.grewAt >= idleMs;
        // A trickle must not add up to growth, so its mark moves along.
        if (hasOnlyTrickled) state.offset = offset;
        if (now - state.grewAt < idleMs) writes.push({ path, isCheckpoint });
      }
    }
    return writes;
  }
}
