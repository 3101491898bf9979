// The agent's view of its descendants. `proc.ts` reads it from /proc, and tests make up their own.
import type { Env } from "../base/sourced.ts";

export interface ProcessTable {
  /**
   * Every living descendant, parents first. With `allowStale` it may miss one that has just taken
   * over a stranger's pid, so that is not for deciding whom to stop.
   */
  read(options?: { allowStale: boolean }): Process[];
  /** Calls back when the process has ended. Gives the function that cancels the call. */
  onExit(each: Process, call: () => void): () => void;
  /** What each TCP connection in the agent's network has carried, by its socket's inode. */
  tcpBytes(): Map<number, number>;
  /** Leaves these out from now on. */
  disown(group: readonly Process[]): void;
}

export interface Process {
  readonly pid: number;
  /** Stays unique when a pid is used again. */
  readonly id: string;
  /** Undefined for the agent's own children. */
  readonly parent: Process | undefined;
  readonly children: Process[];
  readonly argv: string[];
  /** Its environment as it was when the process started. */
  readonly env: Env;
  /** True for a copy of its parent, with the parent's arguments, such as a DataLoader's child. */
  readonly isFork: boolean;
  link(name: "exe" | "cwd" | `fd/${number}`): string | undefined;
  /** How far it has written, where that descriptor is a file. No file system is asked. */
  fileOffset(descriptor: 1 | 2): number | undefined;
  /** The wanted files that it has open to write, but not to append. No file system is asked. */
  writtenFiles(isWanted: (path: string) => boolean): OpenFile[];
  /** The inodes of the sockets that it has open. */
  sockets(): number[];
  isAlive(): boolean;
  /** True on a CPU, or while it waits for one or for the disk. */
  isWorking(): boolean;
  isStopped(): boolean;
  /** True if its only thread waits for a child's end or for a pipe. Not every kernel tells. */
  waitsForAnother(): boolean;
  usage(): Usage;
  /** Its exit code, or minus the signal. Known only from its end until its parent collects it. */
  endStatus(): number | null;
  /** True if it catches the signal, or blocks it so that it can wait for it. */
  handles(signal: NodeJS.Signals): boolean;
  ignores(signal: NodeJS.Signals): boolean;
  /** With a `threadId` of its own, that thread is the one to be interrupted. */
  send(signal: NodeJS.Signals, threadId?: number): void;
}

export interface OpenFile {
  path: string;
  offset: number;
  isAlsoRead: boolean;
}

/** What a process has used since it started. A count that the kernel does not give is 0. */
export interface Usage {
  /** This includes its main thread's wait for a CPU, so that work shows on a crowded machine too. */
  cpuMs: number;
  mainThreadCpuMs: number;
  writtenBytes: number;
  /** What its main thread has read and written. */
  mainThreadBytes: number;
  /** What its whole network namespace has sent, since a socket's bytes are in no count of its own. */
  networkBytes: number;
}

export function ancestorsOf({ parent }: Process): Process[] {
  return parent ? [parent, ...ancestorsOf(parent)] : [];
}

export function descendantsOf({ children }: Process): Process[] {
  return children.flatMap((child) => [child, ...descendantsOf(child)]);
}

export const isAtOrUnder = (each: Process, top: Process): boolean =>
  [each, ...ancestorsOf(each)].some(({ id }) => id === top.id);

/** True if it is one of `others`, or an ancestor or a descendant of one. */
export const areRelated = (each: Process, others: readonly Process[]): boolean =>
  others.some((other) => isAtOrUnder(each, other) || isAtOrUnder(other, each));
