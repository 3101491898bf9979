// The checkpoint files that a rank and its children write. This is the fall-back for a save that
// nobody tells of, so it goes by names.
import { stat } from "node:fs/promises";
import path from "node:path";
import type { Process } from "../../os/process-table.ts";

const EXTENSIONS =
  "(pt|pth|ckpt|bin|safetensors|distcp|pkl|pickle|np[yz]|h5|hdf5|keras|msgpack|pdparams)";
const CHECKPOINT = new RegExp(
  String.raw`checkpoint|ckpt|(step|epoch|iter)[-_=]?\d+/|\.${EXTENSIONS}\b`,
  "i",
);
/** Logs, locks, devices, shared memory and compilers' caches. */
const IGNORED = new RegExp(
  [
    String.raw`\.(log|out|err|txt|jsonl|csv|tsv|wandb|lock|pid)(\.\d+)?$`,
    String.raw`[/_.-](logs?|stdout|stderr|tfevents|metrics)(?![^/]*\.${EXTENSIONS}$)([_.-][^/]*)?$`,
    String.raw`^/(proc|sys|dev(?!/shm/))/|^/dev/shm/(torch_|nccl|rccl|cuda|sem\.|psm_|__KMP)`,
    String.raw`/(__pycache__|torchinductor_[^/]*|\.triton|\.nv|\.cache/huggingface)(/|$)`,
  ].join("|"),
  "i",
);
const MAX_NAMED_PATHS = 8;
/** On a network volume a look at a file's time makes the kernel send its pages, so looks are rare. */
const STAT_MS = 250;

export interface SeenFile {
  path: string;
  /** False for a path that a child's command line names. */
  isOpen: boolean;
  /** When it last changed. Undefined while the file system has not said. */
  changedAt: number | undefined;
}

interface Trace {
  /** Its offset, or else its time of change. */
  mark?: number;
  changedAt?: number;
  nextStatAt?: number;
}

export const isCheckpoint = (name: string): boolean => CHECKPOINT.test(name) && !IGNORED.test(name);

export class FileWatch {
  private traces = new Map<string, Trace>();

  constructor(private readonly timeOfChange = askFileSystem) {}

  /** It never waits for a file system. An answer counts from the next look on. */
  look(rank: Process, children: readonly Process[], now: number): SeenFile[] {
    const before = this.traces;
    this.traces = new Map();
    const seen: SeenFile[] = [];
    const note = (name: string, isOpen: boolean, offset?: number): void => {
      if (this.traces.has(name)) return;
      const trace = before.get(name) ?? {};
      this.traces.set(name, trace);
      if (offset === undefined) this.followTime(name, trace, now);
      else if (offset !== trace.mark) Object.assign(trace, { mark: offset, changedAt: now });
      seen.push({ path: name, isOpen, changedAt: trace.changedAt });
    };

    // A child's own stdout may be the save, as in `tar c . | gzip > checkpoint.tgz`.
    const output = rank.link("fd/1");
    for (const each of [rank, ...children]) {
      const isWanted = (name: string): boolean =>
        isCheckpoint(name) && name !== output && name !== each.link("fd/2");
      // pwrite and mmap move no offset. Such a file is also read, but so is a mapped data set.
      for (const file of each.writtenFiles(isWanted))
        note(file.path, true, file.isAlsoRead ? undefined : file.offset);
    }
    for (const name of children.flatMap(namedBy).slice(0, MAX_NAMED_PATHS)) note(name, false);
    return seen;
  }

  private followTime(name: string, trace: Trace, now: number): void {
    if (now < (trace.nextStatAt ?? 0)) return;
    trace.nextStatAt = Infinity;
    void this.timeOfChange(name).then((time) => {
      // A server's clock may differ, so its time counts only where there is none to compare it with.
      if (time !== trace.mark)
        trace.changedAt = trace.mark === undefined ? Math.min(time, now) : now;
      Object.assign(trace, { mark: time, nextStatAt: now + STAT_MS });
    });
  }
}

/** The checkpoints on a child's command line. A loop of `cp` hardly ever has a file open. */
function namedBy(child: Process): string[] {
  if (child.isFork) return [];
  const words = child.argv.slice(1).flatMap((each) => each.split(/[\s"';=<>]+/));
  // Of `checkpoint-5/$i.pt`, the folder is known.
  const names = words.map((each) => each.replace(/[^/]*[$*].*/, "")).filter(isCheckpoint);
  return names.map((each) => path.resolve(child.link("cwd") ?? "/", each));
}

let lastStat = Promise.resolve(0);

/** One at a time, so that a volume that hangs holds only one of Node's four threads. */
function askFileSystem(name: string): Promise<number> {
  const ask = async (): Promise<number> => (await stat(name).catch(() => undefined))?.mtimeMs ?? 0;
  return (lastStat = lastStat.then(ask));
}
