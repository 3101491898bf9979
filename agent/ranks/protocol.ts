// The requests between the agent and the hook, on the private socket.
import * as v from "valibot";
import type { Method } from "../rpc/requests.ts";
import { count } from "../rpc/schemas.ts";
import { hookReport, type HookReport } from "../stalls/hook-report.ts";

const identity = v.object({
  pid: count,
  rank: v.nullable(count),
  localRank: v.nullable(count),
  worldSize: v.nullable(count),
  /** True if the rank comes from a process group, and false if from the environment. */
  hasGroup: v.boolean(),
  /** The hook's thread, and the pipe into which SIGURG makes faulthandler write the stacks. */
  dump: v.nullable(v.object({ threadId: count, descriptor: count, inode: count })),
});
export type HookIdentity = v.InferOutput<typeof identity>;

export const WORKER_HELLO: Method<HookIdentity, null> = {
  name: "worker-hello",
  params: identity,
  result: v.null(),
  timeoutMs: 0,
};

/** The wait is long, since an answer that a held GIL delays is still fresh when it comes. */
export const WORKER_REPORT: Method<null, HookReport> = {
  name: "worker-report",
  params: v.null(),
  result: hookReport,
  timeoutMs: 3_600_000,
};

const path = v.nullable(v.string());
const age = v.nullable(count);
const saveReport = v.object({
  /** What the main thread's stack shows. */
  phase: v.nullable(v.picklist(["training", "saving"])),
  trainedMs: age,
  /** The time since the main thread last wrote or was in a save, unless it has trained since. */
  wroteMs: age,
  /** The same for any other thread. */
  backgroundMs: age,
  /** True if it wrote to a disk just before the stop, be it only to a log. */
  hasJustStored: v.boolean(),
  /** The last file that it opened to write since the stop began. */
  path,
});
export type SaveReport = v.InferOutput<typeof saveReport>;

const saveQuestion = v.object({
  rules: v.object({ ignored: v.string(), checkpoint: v.string() }),
  /** Leave to stop itself, once, at the end of a save. */
  mayPause: v.boolean(),
  /** It is to stop itself after this answer, unless it has written since the last one. */
  pausesNow: v.boolean(),
});

/** Asked only during a stop. */
export const WORKER_SAVE: Method<v.InferOutput<typeof saveQuestion>, SaveReport> = {
  name: "worker-save",
  params: saveQuestion,
  result: saveReport,
  timeoutMs: WORKER_REPORT.timeoutMs,
};

const end = v.object({
  identity,
  report: hookReport,
  traceback: v.nullable(v.string()),
  lastWrite: v.optional(path),
});
export type HookEnd = v.InferOutput<typeof end>;

export const WORKER_END: Method<HookEnd, null> = {
  name: "worker-end",
  params: end,
  result: v.null(),
  timeoutMs: 0,
};
