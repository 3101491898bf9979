// What a stop asks a worker's hook. agent/python/_trainagent/saves.py answers.
import * as v from "valibot";
import type { Method } from "../../rpc/requests.ts";
import { count } from "../../rpc/schemas.ts";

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
  path: v.nullable(v.string()),
});
export type SaveReport = v.InferOutput<typeof saveReport>;

const saveQuestion = v.object({
  rules: v.object({ ignored: v.string(), checkpoint: v.string() }),
  /** Leave to stop itself, once, at the end of a save. */
  mayPause: v.boolean(),
  /** It is to stop itself after this answer, unless it has written since the last one. */
  pausesNow: v.boolean(),
});

/** The wait is long, since an answer that a held GIL delays still counts. */
export const WORKER_SAVE: Method<v.InferOutput<typeof saveQuestion>, SaveReport> = {
  name: "worker-save",
  params: saveQuestion,
  result: saveReport,
  timeoutMs: 3_600_000,
};
