// Deaths in native code, and by signals.
import { general, type Signature } from "./signature.ts";

export const CRASHES: readonly Signature[] = general([
  {
    id: "killed",
    category: "unknown",
    signal: 9,
    meaning:
      "something sent the worker SIGKILL, and the container's own memory limit is not known to be the reason",
    fix: "see the host's kernel log and the pod's events: the host may have run short of memory",
  },
  {
    id: "segmentation-fault",
    category: "unknown",
    pattern: /Segmentation fault|Caught signal 11\b|signal SIGSEGV/i,
    signal: 11,
    sample: "Fatal Python error: Segmentation fault",
    meaning:
      "native code used memory that is not its own: a bug in a library, or libraries that don't fit each other",
    fix: "set PYTHONFAULTHANDLER=1 to see the Python line, and check the version of the library that it calls",
  },
  {
    id: "bus-error",
    category: "resources",
    pattern: /Bus error|signal SIGBUS/i,
    signal: 7,
    sample: "Fatal Python error: Bus error",
    meaning:
      "a mapped file could not be read or written: /dev/shm is full, or the file changed or lost its volume",
    fix: "enlarge /dev/shm, and keep mapped files, such as a dataset's cache, from being rewritten by other ranks",
  },
  {
    id: "illegal-instruction",
    category: "config",
    pattern: /Illegal instruction|signal SIGILL/,
    signal: 4,
    sample: "Fatal Python error: Illegal instruction",
    meaning: "a library uses instructions that this CPU lacks",
    fix: "use a build for this CPU, and delete extensions that were compiled on another machine",
  },
  {
    id: "native-arithmetic",
    category: "code",
    pattern: /Floating point exception|signal SIGFPE/i,
    signal: 8,
    sample: "Fatal Python error: Floating point exception",
    meaning:
      "native code divided by zero, as for an empty tensor or in a library of the wrong version",
    fix: "set PYTHONFAULTHANDLER=1 to see the Python line, and check its inputs and that library's version",
  },
  {
    id: "heap-corrupt",
    category: "code",
    pattern:
      /double free|free\(\): invalid|malloc\(\): |munmap_chunk\(\)|corrupted (size vs|double-linked)|stack smashing detected|Fatal Python error: \w+_dealloc/,
    sample: "free(): invalid pointer",
    meaning:
      "native code damaged the process's memory: a bug in a library, or libraries that don't fit each other",
    fix: "set PYTHONFAULTHANDLER=1 to see the Python line, and check the versions of the compiled packages",
  },
  {
    id: "native-assertion",
    category: "unknown",
    pattern: /INTERNAL ASSERT FAILED|^[\w.]+: \S+:\d+: .*Assertion `.*' failed/,
    sample: "python3: queue.cpp:40: void drain(): Assertion `pending == 0' failed.",
    meaning:
      "a check inside a library's native code failed, which is usually a bug of that library",
    fix: "search that library's issues for the quoted condition, and try another version of it",
  },
  {
    id: "thread-at-exit",
    category: "code",
    pattern: /terminate called without an active exception/,
    sample: "terminate called without an active exception",
    meaning: "a native thread was still running when its owner went away, usually as Python exits",
    fix: "call destroy_process_group() and close the data loaders before the script ends",
  },
]);
