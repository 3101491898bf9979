// The ledger's messages. agent/python/_trainagent/ledger/checks.py is the hook's end.
import * as v from "valibot";
import { TRAINING_CHECKS } from "../checks/index.ts";
import { hookProgress, MAX_PATH_LENGTH } from "../ranks/protocol.ts";
import type { Method } from "../rpc/requests.ts";
import { count, line, name } from "../rpc/schemas.ts";
import { history } from "./history.ts";
import { page, world, type Checkpoint } from "./page.ts";

export const MAX_TEXT_LENGTH = 1500;

export type TrainingCheck = (typeof TRAINING_CHECKS)[number];

function method<P, R = null>(name: string, params: v.GenericSchema<unknown, P>): Method<P, R> {
  return { name, params, result: v.custom<R>(() => true), timeoutMs: 5000, needsLink: true };
}

export interface JobCheckpoints {
  checkpoints: (Checkpoint & { isEarlier: boolean })[];
  since: number | null;
}

// From a hook.
export const JOB_CHECKPOINTS = method<null, JobCheckpoints>("job-checkpoints", v.null());
export const FIRST_STEP = method(
  "first-step",
  v.object({
    pid: count,
    line: name,
    resumedFrom: v.nullable(line(MAX_PATH_LENGTH)),
    isCountedAnew: v.boolean(),
    world: v.nullable(world),
    progress: hookProgress,
  }),
);
/** A process with this command line has begun another training, such as the next fold. */
export const NEXT_STAGE = method("next-stage", name);
export const refusal = v.object({
  check: v.picklist(TRAINING_CHECKS),
  problem: line(MAX_TEXT_LENGTH),
  fix: line(MAX_TEXT_LENGTH),
});
export type Refusal = v.InferOutput<typeof refusal>;
/** The answer is false if --skip-check names the check. */
export const CHECK_FAILED = method<Refusal, boolean>("check-failed", refusal);

// Between the agents.
export const NODE_PAGE = method("ledger-node-page", v.object({ nodeRank: count, page }));
export const JOB_PAGE = method("ledger-job-page", page);
export const HISTORY = method("ledger-history", history);
