// The requests of --save-on-stop, --save-every and --auto-resume: with the hook, and between agents.
import * as v from "valibot";
import { notice, type Method } from "../rpc/requests.ts";
import { count, line } from "../rpc/schemas.ts";

const framework = v.picklist(["transformers", "lightning", "accelerate"]);
export type Framework = v.InferOutput<typeof framework>;

/** A training has begun that the hook can save and resume. */
export const TRAINER_STARTED = notice("trainer-started", framework);
/** The ranks have stopped at their save point, and have lost no step. */
export const STOP_SAVED = notice("stop-saved", v.null());
/** A folder of extra saves whose training has finished. */
export const EXTRA_SAVES_SPENT = notice(
  "extra-saves-spent",
  v.object({ path: v.pipe(v.string(), v.startsWith("/"), v.maxLength(4096)) }),
);
/** A line for the log. One with a fix is a warning. */
export const CHECKPOINT_NOTE = notice(
  "checkpoint-note",
  v.object({ text: line(2000), fix: v.nullable(line(500)) }),
);
/** The rank then takes orders on this connection, for as long as its Trainer runs. */
export const RANK_CAN_SAVE = notice("rank-can-save", v.object({ pid: count, worldSize: count }));
export const RANK_SIGNALLED = notice("rank-signalled", v.object({ pid: count }));

const order = v.variant("type", [
  /** Wait at the next save point that is not behind `furthest`. */
  v.object({ type: v.literal("advance"), furthest: count }),
  /** `release` comes before the stop signal, and `give-up` after it. Neither saves. */
  v.object({ type: v.picklist(["save", "release", "give-up"]) }),
]);
export type Order = v.InferOutput<typeof order>;

/** The result is the rank's position, which is even while it waits, or null once it has left. */
export const ORDER_RANK: Method<Order, number | null> = {
  name: "order-rank",
  params: order,
  result: v.nullable(count),
  timeoutMs: 1000,
};

const positions = v.object({ ranks: count, worldSize: count, least: count, furthest: count });
export type Positions = v.InferOutput<typeof positions>;

/** From node 0 to every node. */
export const ORDER_NODE: Method<Order, Positions> = {
  name: "order-ranks",
  params: order,
  result: positions,
  timeoutMs: 5000,
};

/** From any node to node 0. */
export const FIND_SAVE_POINT: Method<null, null> = {
  name: "find-save-point",
  params: v.null(),
  result: v.null(),
  timeoutMs: 5000,
};
