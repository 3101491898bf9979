// What the job's earlier attempts have left. Every node has a copy, and copies can be merged in any order.
import * as v from "valibot";
import { groupBy, least } from "../base/lists.ts";
import { count, list, name } from "../rpc/schemas.ts";
import { checkpoint, keyOf, oldestFirst, type Checkpoint } from "./page.ts";

const MAX_CHECKPOINTS = 32;
/** Of two copies that differ about one save, this one has heard more. */
const KNOWLEDGE = ["open", "whole", "torn"];

export const history = v.object({
  /** The time of the job's first step. */
  since: v.nullable(count),
  checkpoints: list(checkpoint, MAX_CHECKPOINTS),
  /** The latest failure that can be compared with another. `error` is a digest. */
  failure: v.nullable(v.object({ step: count, error: name, at: count })),
});
export type History = v.InferOutput<typeof history>;

export const NO_HISTORY: History = { since: null, checkpoints: [], failure: null };

export function mergeHistories(a: History, b: History): History {
  const isNewer = (one: Checkpoint, other: Checkpoint): boolean =>
    (one.beganAt - other.beganAt || KNOWLEDGE.indexOf(one.state) - KNOWLEDGE.indexOf(other.state)) >
    0;
  const checkpoints = groupBy([...a.checkpoints, ...b.checkpoints], keyOf).map((alike) =>
    alike.reduce((known, each) => (isNewer(each, known) ? each : known)),
  );
  const times = [a.since, b.since].filter((each) => each !== null);
  return {
    since: times.length > 0 ? least(times) : null,
    checkpoints: oldestFirst(checkpoints).slice(-MAX_CHECKPOINTS),
    failure: (b.failure?.at ?? 0) > (a.failure?.at ?? 0) ? b.failure : a.failure,
  };
}

/** Leaves out those that a later save to the same path has written over. */
export const standing = <T extends Checkpoint>(checkpoints: readonly T[]): T[] =>
  checkpoints.filter((each) => checkpoints.findLast(({ path }) => path === each.path) === each);

/** One that is being written over still counts, since most scripts replace it in one move. */
export function newestWhole(checkpoints: readonly Checkpoint[]): Checkpoint | undefined {
  const ended = checkpoints.filter(({ state }) => state !== "open");
  return standing(ended).findLast(({ state }) => state === "whole");
}
