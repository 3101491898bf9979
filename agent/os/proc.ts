// The agent's descendants, as /proc shows them.
import {
  existsSync,
  constants as fileFlags,
  readdirSync,
  readFileSync,
  readlinkSync,
} from "node:fs";
import { constants } from "node:os";
import { parseEnviron, splitAtNul } from "../base/bytes.ts";
import { orUndefined } from "../base/errors.ts";
import { sum } from "../base/lists.ts";
import type { Env } from "../base/sourced.ts";
import type { Libc } from "./libc.ts";
import { watchPid } from "./pidfd.ts";
import type { OpenFile, Process, ProcessTable, Usage } from "./process-table.ts";
import { ifKnown, readProc, UNKNOWN } from "./read-proc.ts";
import { readTcpBytes } from "./tcp.ts";

const PF_FORKNOEXEC = 0x40;
/** How often an exit is looked for where there is no pidfd. */
const POLL_MS = 250;
/** /proc counts CPU time in this unit on every architecture. */
const TICK_MS = 10;

interface Stat {
  isZombie: boolean;
  isWorking: boolean;
  isStopped: boolean;
  isUninterruptible: boolean;
  /** Its name and the addresses of its arguments, which change when it runs another program. */
  layout: string;
  cpuMs: number;
  parent: number;
  session: number;
  flags: number;
  threads: number;
  startTime: string;
  exitStatus: number;
}

/** What stays the same until a process runs another program. It is read once, and kept between scans. */
interface Program {
  argv?: string[];
  env?: Env;
  exe?: string;
}

class ProcEntry implements Process {
  readonly children: Process[] = [];
  private mayBlock: boolean | undefined;
  private readonly seenAt = performance.now();

  constructor(
    readonly pid: number,
    private readonly stat: Stat,
    readonly parent: Process | undefined,
    private readonly program: Program,
  ) {}

  get id(): string {
    return `${this.pid}@${this.stat.startTime}`;
  }

  get argv(): string[] {
    return (this.program.argv ??= this.fromMemory("cmdline", splitAtNul)) ?? [];
  }

  get env(): Env {
    return (this.program.env ??= this.fromMemory("environ", parseEnviron)) ?? {};
  }

  get isFork(): boolean {
    return (this.stat.flags & PF_FORKNOEXEC) !== 0;
  }

  link(name: "exe" | "cwd" | `fd/${number}`): string | undefined {
    const read = (): string | undefined =>
      orUndefined(() => readlinkSync(`/proc/${this.pid}/${name}`));
    return name === "exe" ? (this.program.exe ??= read()) : read();
  }

  fileOffset(descriptor: 1 | 2): number | undefined {
    if (!/^\/(?!dev\/(?!shm))/.test(this.link(`fd/${descriptor}`) ?? "")) return undefined;
    return Number(/^pos:\s*(\d+)/.exec(this.text(`fdinfo/${descriptor}`))?.[1] ?? 0);
  }

  writtenFiles(isWanted: (path: string) => boolean): OpenFile[] {
    const { O_WRONLY, O_RDWR, O_APPEND } = fileFlags;
    const descriptors = ifKnown(listNumbers(`${this.pid}/fd`)) ?? [];
    return descriptors.flatMap((descriptor) => {
      const path = this.link(`fd/${descriptor}`) ?? "";
      const isFile = path.startsWith("/") && !path.endsWith(" (deleted)");
      if (!isFile || !isWanted(path)) return [];
      const info = this.text(`fdinfo/${descriptor}`);
      const [, offset = 0, octal = "0"] = /^pos:\s*(\d+)\nflags:\s*(\d+)/.exec(info) ?? [];
      const flags = parseInt(octal, 8);
      if (!(flags & (O_WRONLY | O_RDWR)) || flags & O_APPEND) return [];
      return { path, offset: Number(offset), isAlsoRead: (flags & O_RDWR) !== 0 };
    });
  }

  sockets(): number[] {
    return (ifKnown(listNumbers(`${this.pid}/fd`)) ?? []).flatMap((descriptor) => {
      const [, inode] = /^socket:\[(\d+)\]$/.exec(this.link(`fd/${descriptor}`) ?? "") ?? [];
      return inode ? Number(inode) : [];
    });
  }

  isAlive(): boolean {
    const now = this.statNow();
    return now !== undefined && isLiving(now);
  }

  isWorking(): boolean {
    return this.statNow()?.isWorking ?? false;
  }

  isStopped(): boolean {
    return this.statNow()?.isStopped ?? false;
  }

  waitsForAnother(): boolean {
    return this.stat.threads === 1 && /^(do_wait|\w*pipe_(read|wait))\b/.test(this.text("wchan"));
  }

  usage(): Usage {
    const [, queuedNs = 0] = this.text("schedstat").split(" ");
    const [all, main] = [this.text("io"), this.text(`task/${this.pid}/io`)];
    const sent = [...this.text("net/dev").matchAll(/:\s*(?:\d+\s+){8}(\d+)/g)];
    const bytes = (io: string, name: string): number =>
      Number(new RegExp(`^${name}: (\\d+)`, "m").exec(io)?.[1] ?? 0);
    return {
      cpuMs: (this.statNow()?.cpuMs ?? 0) + Number(queuedNs) / 1e6,
      mainThreadCpuMs:
        (readStat(`${this.pid}/task/${this.pid}`)?.cpuMs ?? 0) + Number(queuedNs) / 1e6,
      writtenBytes: bytes(all, "wchar"),
      mainThreadBytes: bytes(main, "rchar") + bytes(main, "wchar"),
      networkBytes: sum(sent, ([, count]) => Number(count)),
    };
  }

  endStatus(): number | null {
    const now = this.statNow();
    return now?.isZombie ? decodeStatus(now.exitStatus) : null;
  }

  handles(signal: NodeJS.Signals): boolean {
    return this.hasInMask("SigCgt", signal) || this.hasInMask("SigBlk", signal);
  }

  ignores(signal: NodeJS.Signals): boolean {
    return this.hasInMask("SigIgn", signal);
  }

  send(signal: NodeJS.Signals, threadId = this.pid): void {
    const isOwn = threadId === this.pid || existsSync(`/proc/${this.pid}/task/${threadId}`);
    const isSame = performance.now() - this.seenAt < PID_REUSE_MS || this.statNow() !== undefined;
    if (isOwn && isSame) orUndefined(() => process.kill(threadId, signal));
  }

  /** Undefined if it can't be read just now, so that nothing is remembered of it. */
  private fromMemory<T>(name: string, parse: (bytes: Buffer) => T): T | undefined {
    const bytes = this.isMemoryLocked() ? UNKNOWN : this.read(name);
    return bytes === UNKNOWN ? undefined : parse(bytes ?? Buffer.alloc(0));
  }

  /**
   * `cmdline` and `environ` are read from the process's memory, under a lock. A thread that is stuck in
   * a driver or on a volume may hold it for ever, and the reader would be stuck too, as `ps` is.
   */
  private isMemoryLocked(): boolean {
    const hasStuckThread = (): boolean =>
      (ifKnown(listNumbers(`${this.pid}/task`)) ?? []).some(
        (thread) => readStat(`${this.pid}/task/${thread}`)?.isUninterruptible,
      );
    return (this.mayBlock ??=
      this.stat.isUninterruptible || (this.stat.threads > 1 && hasStuckThread()));
  }

  private hasInMask(name: string, signal: NodeJS.Signals): boolean {
    const mask = new RegExp(`^${name}:\\s*(\\w+)`, "m").exec(this.text("status"))?.[1];
    return ((BigInt(`0x${mask ?? 0}`) >> BigInt(constants.signals[signal] - 1)) & 1n) === 1n;
  }

  private statNow(): Stat | undefined {
    const now = readStat(this.pid, this.stat);
    return now?.startTime === this.stat.startTime ? now : undefined;
  }

  private text(name: string): string {
    return ifKnown(this.read(name))?.toString() ?? "";
  }

  private read(name: string): Buffer | undefined | typeof UNKNOWN {
    return readProc(() => readFileSync(`/proc/${this.pid}/${name}`));
  }
}

/** The exit code, or minus the signal. */
function decodeStatus(waitStatus: number): number {
  const signal = waitStatus & 0x7f;
  return signal === 0 ? waitStatus >> 8 : -signal;
}

/** False without /proc, or with that of another PID namespace, whose numbers we must not signal. */
export function canSeeProcesses(): boolean {
  return orUndefined(() => readlinkSync("/proc/self")) === String(process.pid);
}

export function isDescendant(pid: number): boolean {
  const parent = canSeeProcesses() ? readStat(pid)?.parent : undefined;
  return parent !== undefined && (parent === process.pid || isDescendant(parent));
}

/** No pid is freed and given out again this quickly. */
const PID_REUSE_MS = 1000;

/** One small read, where a look at all processes takes hundreds. Not every kernel has the file. */
function mayHaveChildren(): boolean {
  return orUndefined(() => readFileSync("/proc/thread-self/children", "utf8")) !== "";
}

export class ProcTable implements ProcessTable {
  /** For PID 1: also list what `kubectl exec` has started, whose parent is outside the container. */
  includesVisitors = false;
  private lastStats = new Map<number, Stat>();
  private programs = new Map<string, Program>();
  /** Processes older than the agent, as of the last read. A host has hundreds, and none is ours. */
  private strangers = { at: -Infinity, pids: new Set<number>() };
  private readonly disowned = new Set<string>();

  constructor(
    private readonly libc: Libc | undefined,
    /** Where the agent can't adopt orphans, these still find what the command left behind. */
    private readonly sessions: () => (number | undefined)[] = () => [],
    /** The process whose descendants are listed. */
    private readonly top = process.pid,
  ) {}

  tcpBytes(): Map<number, number> {
    return readTcpBytes(this.libc);
  }

  disown(group: readonly Process[]): void {
    for (const { id } of group) this.disowned.add(id);
  }

  read({ allowStale = false } = {}): Process[] {
    const sessions = this.sessions();
    if (
      !canSeeProcesses() ||
      (sessions.length === 0 && !this.includesVisitors && !mayHaveChildren())
    )
      return [];
    const stats = this.readStats(allowStale);
    const byParent = new Map<number, [number, Stat][]>();
    for (const [pid, stat] of stats) {
      const hasStrayed =
        sessions.includes(stat.session) && stats.get(stat.parent)?.session !== stat.session;
      const isVisitor = this.includesVisitors && stat.parent === 0 && pid !== process.pid;
      const parent = hasStrayed || isVisitor ? process.pid : stat.parent;
      const siblings = byParent.get(parent) ?? [];
      byParent.set(parent, siblings);
      siblings.push([pid, stat]);
    }
    const known = this.programs;
    this.programs = new Map();
    const programOf = (pid: number, { startTime, layout }: Stat): Program => {
      const key = `${pid}@${startTime} ${layout}`;
      const program = known.get(key) ?? {};
      this.programs.set(key, program);
      return program;
    };
    const childrenOf = (parent?: Process): Process[] =>
      (byParent.get(parent?.pid ?? this.top) ?? []).map(
        ([pid, stat]) => new ProcEntry(pid, stat, parent, programOf(pid, stat)),
      );
    const all = childrenOf().filter(({ id }) => !this.disowned.has(id));
    for (const each of all) {
      for (const child of childrenOf(each)) {
        each.children.push(child);
        all.push(child);
      }
    }
    return all;
  }

  onExit(each: Process, call: () => void): () => void {
    const cancel = watchPid(each.pid, this.libc, call);
    // Checked only now, since the pid may have gone to another process before it was opened.
    if (cancel && each.isAlive()) return cancel;
    cancel?.();
    const timer = setInterval(() => {
      if (each.isAlive()) return;
      clearInterval(timer);
      call();
    }, POLL_MS);
    return () => clearInterval(timer);
  }

  private readStats(allowStale: boolean): Map<number, Stat> {
    const stats = new Map<number, Stat>();
    const listed = listNumbers(".") ?? [];
    const pids = listed === UNKNOWN ? [...this.lastStats.keys()] : listed;
    const isRecent = performance.now() - this.strangers.at < PID_REUSE_MS;
    const known = isRecent || allowStale ? this.strangers.pids : undefined;
    for (const pid of pids) {
      const stat = pid > 0 && !known?.has(pid) ? readStat(pid, this.lastStats.get(pid)) : undefined;
      if (stat && isLiving(stat)) stats.set(pid, stat);
    }
    const since = Number(readStat(process.pid)?.startTime);
    const isStranger = (pid: number): boolean =>
      known?.has(pid) === true || Number(stats.get(pid)?.startTime) < since;
    const at = allowStale && !isRecent ? this.strangers.at : performance.now();
    this.strangers = { at, pids: new Set(pids.filter(isStranger)) };
    return (this.lastStats = stats);
  }
}

/** A process whose main thread has ended shows as a zombie while its other threads still run. */
const isLiving = ({ isZombie, threads }: Stat): boolean => !isZombie || threads > 1;

const listNumbers = (folder: string): number[] | undefined | typeof UNKNOWN =>
  readProc(() => readdirSync(`/proc/${folder}`).map(Number));

/** If it can't be read, a process is as it was `before`, for as long as it has a folder. */
function readStat(pid: number | string, before?: Stat): Stat | undefined {
  // Node reads UTF-8 in one native call, and anything else through buffers.
  const text = readProc(() => readFileSync(`/proc/${pid}/stat`, "utf8"));
  if (text === UNKNOWN) return existsSync(`/proc/${pid}`) ? before : undefined;
  if (!text) return undefined;
  // The name, in brackets, may hold anything. Fields are numbered as in proc(5).
  const fields = text.slice(text.lastIndexOf(")") + 2).split(" ");
  const field = (number: number): string => fields[number - 3] ?? "0";
  return {
    isZombie: /[ZX]/.test(field(3)),
    isWorking: /[RD]/.test(field(3)),
    isStopped: /[Tt]/.test(field(3)),
    isUninterruptible: field(3) === "D",
    layout: `${text.slice(0, text.lastIndexOf(")"))} ${Number(field(9)) & PF_FORKNOEXEC} ${field(48)} ${field(51)}`,
    cpuMs: (Number(field(14)) + Number(field(15))) * TICK_MS,
    parent: Number(field(4)),
    session: Number(field(6)),
    flags: Number(field(9)),
    threads: Number(field(20)),
    startTime: field(22),
    exitStatus: Number(field(52)),
  };
}
