// What the hook tells the agent, on the private socket. agent/python/_trainagent/reporter.py is the other end.
import * as v from "valibot";
import { notice, type Method } from "../rpc/requests.ts";
import { count, line, list } from "../rpc/schemas.ts";
import { formatPlace, MAX_FRAMES } from "./frames.ts";

const id: v.GenericSchema<string> = line(32);

export const activity = v.nullable(v.picklist(["loading", "compiling", "backward", "delegating"]));
export const MAX_GROUPS = 32;
/** Each process group's id, and how many collectives the rank has entered there. Latest first. */
export const groups = list(v.tuple([id, count]), MAX_GROUPS);
const recorded = v.object({ name: line(60), sizes: line(60) });
export type Recorded = v.InferOutput<typeof recorded>;
/** The flight recorder's oldest collective that has not completed, its number in its group, and the one before. */
export const pending = v.nullable(
  v.object({ ...recorded.entries, number: count, previous: v.nullable(recorded) }),
);
export const blockedOn = v.nullable(line(300));

const frame = v.tuple([v.string(), v.string(), v.number()]);
const place = v.pipe(frame, v.transform(formatPlace));

const identity = v.object({
  pid: count,
  rank: v.nullable(count),
  localRank: v.nullable(count),
  worldSize: v.nullable(count),
  /** True if the rank comes from a process group, and false if from the environment. */
  hasGroup: v.boolean(),
  /** The hook's thread, and the pipe into which a signal makes faulthandler write the stacks. */
  dump: v.nullable(v.object({ threadId: count, descriptor: count, inode: count })),
});
export type HookIdentity = v.InferOutput<typeof identity>;

export const MAX_PATH_LENGTH = 1000;

/** One call of a library's function that saves. Times are milliseconds since 1970. */
const save = v.object({
  id: count,
  path: line(MAX_PATH_LENGTH),
  /** Null before the process's first step, and in a child that only saves. */
  step: v.nullable(count),
  /** It is torn if it raised an exception, and gone if it was removed or moved out of sight. */
  state: v.picklist(["open", "whole", "torn", "gone"]),
  beganAt: count,
  endedAt: v.nullable(count),
  /** True for one file, of a checkpoint that may have more. */
  isPart: v.boolean(),
  /** True once training has gone on, so that no more files belong to it. */
  isSettled: v.boolean(),
  /** Of two messages about one save, the later has the higher version. */
  version: count,
});
export type Save = v.InferOutput<typeof save>;

export const hookProgress = v.object({
  /** True once PyTorch's optimizers are watched. */
  countsSteps: v.boolean(),
  /** True if it seems to train in a way that shows no steps. */
  missesSteps: v.boolean(),
  step: v.nullable(count),
  steppedAt: count,
  totalSteps: v.nullable(count),
  /** Those that are open, and the latest that have ended. */
  saves: list(save, 32),
});
export type HookProgress = v.InferOutput<typeof hookProgress>;

const report = v.object({
  collectives: count,
  groups,
  hasLeft: v.boolean(),
  isPending: v.nullable(v.boolean()),
  pending,
  usesPointToPoint: v.boolean(),
  progress: hookProgress,
  /** The main thread's stack, innermost first. */
  frames: list(frame, MAX_FRAMES),
  place: v.nullable(place),
  call: v.nullable(line(60)),
  activity,
  /** The file that the main thread has stood at for a while. */
  blockedOn,
  /** True once the script has returned, and Python joins its threads or runs its exit handlers. */
  isExiting: v.boolean(),
  /** How often the main thread's stack has changed. */
  moves: count,
  /**
   * Set if the stack stands still, but its innermost line has been run again since the last report.
   * `device`: the line may have waited for a device, which has then finished some work.
   */
  loop: v.nullable(v.picklist(["host", "device"])),
  /** These three count the samples since the last report. The profile has those that did not wait. */
  samples: count,
  waitingSamples: count,
  profile: v.pipe(v.array(v.tuple([place, count])), v.maxLength(64)),
});
export type HookReport = v.InferOutput<typeof report>;

export const WORKER_HELLO = notice("worker-hello", identity);

/** Comes whenever a save begins or ends, from any process, on a connection of its own. */
export const WORKER_PROGRESS = notice(
  "worker-progress",
  v.object({ pid: count, progress: hookProgress }),
);

/** Comes at an uncaught exception, and again without a traceback from the last exit handler. */
export const WORKER_END = notice(
  "worker-end",
  v.object({
    identity,
    report,
    traceback: v.nullable(v.string()),
  }),
);

/** The wait is long, since an answer that a held GIL delays is still fresh when it comes. */
export const WORKER_REPORT: Method<null, HookReport> = {
  name: "worker-report",
  params: v.null(),
  result: report,
  timeoutMs: 3_600_000,
};

/** True if it has raised an uncaught exception, and none of its threads serves. */
export const WORKER_LINGERS: Method<null, boolean> = {
  name: "worker-lingers",
  params: v.null(),
  result: v.boolean(),
  timeoutMs: 1000,
};
