// The few system calls that an init needs and Node lacks, through koffi.
import { closeSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import path from "node:path";
import { getRawAsset, isSea } from "node:sea";
import type Koffi from "koffi";
import { orUndefined } from "../base/errors.ts";
import { scratchFolders } from "../base/folders.ts";
import type { Env } from "../base/sourced.ts";

export const ADDON_NAME = "trainagent.node";

const PR_SET_CHILD_SUBREAPER = 36;
const O_CLOEXEC = 0o2000000;
const F_SETPIPE_SZ = 1031;
const [F_SETFL, F_SETOWN, F_SETSIG, O_ASYNC] = [4, 8, 10, 0o20000];
const [P_ALL, P_PID] = [0, 1];
const [SOL_SOCKET, SO_PEERCRED] = [1, process.arch === "ppc64" ? 21 : 17];
const [AF_NETLINK, SOCK_DGRAM, SOCK_NONBLOCK, NETLINK_SOCK_DIAG] = [16, 2, 0o4000, 4];
const CLD_EXITED = 1;
/** The same on every architecture. glibc has had a wrapper only since 2.36. */
const SYS_PIDFD_OPEN = 434;
const [WNOHANG, WEXITED, WNOWAIT] = [1, 4, 0x1000000];
/** `siginfo_t` on 64-bit Linux, counted in 32-bit words. */
const SIGINFO = { words: 32, code: 2, pid: 4, status: 6 };

export interface Libc {
  /** Has orphans come to this process, although it is not PID 1. */
  becomeSubreaper(): void;
  /** That child or any, if it has ended, with its exit code or minus the signal. It stays a zombie. */
  peekAtZombie(pid?: number): { pid: number; status: number } | undefined;
  reap(pid: number): void;
  pipe(): [read: number, write: number] | undefined;
  resizePipe(descriptor: number, bytes: number): void;
  openPid(pid: number): number | undefined;
  /** A netlink socket, on which the kernel tells of all others. It never blocks. */
  openSocketDiagnostics(): number | undefined;
  /** Who connected to that Unix socket. The pid is 0 for a process outside this PID namespace. */
  peerOf(descriptor: number): { pid: number; uid: number } | undefined;
  /** Makes `descriptor` stand for what `other` stands for. */
  replace(descriptor: number, other: number): void;
  /** Has the kernel signal a process when this one ends, however it ends, or at the call of the result. */
  signalAtExit(pid: number, signal: number): (() => void) | undefined;

  /** Unlike process.exit, does not wait for a thread that is stuck in a write or a DNS look-up. */
  exit(code: number): void;
}

export function loadLibc(env: Env): Libc | undefined {
  if (process.platform !== "linux") return undefined;
  return orUndefined(() => {
    const library = loadKoffi(env)?.load(null);
    if (!library) return undefined;
    const bind = (prototype: string): ((...args: unknown[]) => number) =>
      library.func(prototype) as (...args: unknown[]) => number;
    const prctl = bind("int prctl(int, ulong, ulong, ulong, ulong)");
    const waitid = bind("int waitid(int, int, void *, int)");
    const waitpid = bind("int waitpid(int, void *, int)");
    const pipe2 = bind("int pipe2(void *, int)");
    const syscall = bind("long syscall(long, long, long)");
    const fcntl = bind("int fcntl(int, int, int)");
    const dup3 = bind("int dup3(int, int, int)");
    const socket = bind("int socket(int, int, int)");
    const getsockopt = bind("int getsockopt(int, int, int, void *, void *)");
    const pipe = (): [number, number] | undefined => {
      const ends = new Int32Array(2);
      return pipe2(ends, O_CLOEXEC) === 0 ? ([...ends] as [number, number]) : undefined;
    };
    return {
      becomeSubreaper: () => void prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0),
      peekAtZombie(wanted) {
        const info = new Int32Array(SIGINFO.words);
        waitid(wanted ? P_PID : P_ALL, wanted ?? 0, info, WEXITED | WNOHANG | WNOWAIT);
        const [pid, status = 0] = [info[SIGINFO.pid], info[SIGINFO.status]];
        return pid
          ? { pid, status: info[SIGINFO.code] === CLD_EXITED ? status : -status }
          : undefined;
      },
      reap: (pid) => void waitpid(pid, null, WNOHANG),
      pipe,
      // When one end of a pipe is closed, the owner of the other end gets its signal.
      signalAtExit(pid, signal) {
        const ends = pipe();
        for (const end of ends ?? []) {
          fcntl(end, F_SETOWN, pid);
          fcntl(end, F_SETSIG, signal);
          fcntl(end, F_SETFL, O_ASYNC);
        }
        return ends && (() => ends.forEach((end) => closeSync(end)));
      },
      resizePipe: (descriptor, bytes) => void fcntl(descriptor, F_SETPIPE_SZ, bytes),
      openPid(pid) {
        const descriptor = syscall(SYS_PIDFD_OPEN, pid, 0);
        return descriptor < 0 ? undefined : descriptor;
      },
      openSocketDiagnostics() {
        const type = SOCK_DGRAM | SOCK_NONBLOCK | O_CLOEXEC;
        const descriptor = socket(AF_NETLINK, type, NETLINK_SOCK_DIAG);
        return descriptor < 0 ? undefined : descriptor;
      },
      peerOf(descriptor) {
        const credentials = new Uint32Array(3);
        const size = Uint32Array.of(credentials.byteLength);
        const status = getsockopt(descriptor, SOL_SOCKET, SO_PEERCRED, credentials, size);
        const [pid = 0, uid = -1] = credentials;
        return status === 0 ? { pid, uid } : undefined;
      },
      replace: (descriptor, other) => void dup3(other, descriptor, O_CLOEXEC),
      exit: bind("void _exit(int)"),
    } satisfies Libc;
  });
}

/** An addon has to be a file, so the single executable looks beside itself, then unpacks its copy. */
function loadKoffi(env: Env): typeof Koffi | undefined {
  if (!isSea()) return createRequire(import.meta.url)("koffi") as typeof Koffi;
  let koffi = openAddon(path.join(path.dirname(process.execPath), ADDON_NAME));
  // A folder may be writable and yet mounted noexec, as /dev/shm usually is.
  for (const folder of koffi ? [] : scratchFolders(env))
    koffi ??= orUndefined(() => unpackAddon(folder));
  return koffi;
}

function unpackAddon(parent: string): typeof Koffi | undefined {
  const folder = mkdtempSync(path.join(parent, ".trainagent-"));
  try {
    const file = path.join(folder, ADDON_NAME);
    writeFileSync(file, new Uint8Array(getRawAsset(ADDON_NAME) as ArrayBuffer));
    return openAddon(file);
  } finally {
    rmSync(folder, { recursive: true, force: true });
  }
}

function openAddon(file: string): typeof Koffi | undefined {
  return orUndefined(() => {
    const addon = { exports: {} };
    process.dlopen(addon, file);
    return addon.exports as typeof Koffi;
  });
}
