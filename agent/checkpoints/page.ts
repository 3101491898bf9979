// A page is what one node saw of one attempt. The job's page is all the nodes' pages, merged.
import * as v from "valibot";
import { greatest, groupBy, least } from "../base/lists.ts";
import { MAX_PATH_LENGTH } from "../ranks/protocol.ts";
import { count, line, list, name } from "../rpc/schemas.ts";

/** A page names only this many of the newest checkpoints, so that a long job's stays small. */
export const WINDOW = 8;
export const MAX_WORLDS = 4;

/** The parts of a checkpoint make it as bad as the worst of them. */
const STATES = ["whole", "open", "torn"] as const;

export const checkpoint = v.object({
  path: line(MAX_PATH_LENGTH),
  step: count,
  /** One that is still open after its attempt has lost its witness, so nothing is known of it. */
  state: v.picklist(STATES),
  /** A rank whose part is in that state. */
  rank: v.nullable(count),
  /** Times are milliseconds since 1970. */
  beganAt: count,
  endedAt: v.nullable(count),
  /** A digest of the command line that saved it. */
  line: name,
});
export type Checkpoint = v.InferOutput<typeof checkpoint>;

/** A training whose rank 0 is on this node. */
export const world = v.object({
  /** A digest of what makes two trainings the same. */
  run: name,
  /** Null without a process group. */
  size: v.nullable(count),
  isLightning: v.boolean(),
});
export type World = v.InferOutput<typeof world>;

const start = v.object({
  step: count,
  at: count,
  line: name,
  /** The job's checkpoint that was loaded. */
  resumedFrom: v.nullable(line(MAX_PATH_LENGTH)),
  /** True if the count begins again, although the script may have resumed from a step unknown. */
  isCountedAnew: v.boolean(),
});
export type Start = v.InferOutput<typeof start>;

export const page = v.object({
  /** True if a step would be seen, so that a page without one proves that there was none. */
  isCounting: v.boolean(),
  first: v.nullable(start),
  /** `isFinal` if it was read when the training had ended. Any other may be a second old. */
  last: v.nullable(v.object({ step: count, at: count, isFinal: v.boolean() })),
  totalSteps: v.nullable(count),
  secondsPerStep: v.nullable(v.pipe(v.number(), v.minValue(0))),
  /** Oldest first. */
  checkpoints: list(checkpoint, WINDOW),
  worlds: list(world, MAX_WORLDS),
});
export type Page = v.InferOutput<typeof page>;

export const EMPTY_PAGE: Page = {
  isCounting: false,
  first: null,
  last: null,
  totalSteps: null,
  secondsPerStep: null,
  checkpoints: [],
  worlds: [],
};

/** Where the pages differ in what can't be merged, the first one counts. */
export function mergePages(pages: readonly Page[]): Page {
  const firstOf = <K extends keyof Page>(key: K): Page[K] | null =>
    pages.find((each) => each[key] !== null)?.[key] ?? null;
  const lasts = pages.flatMap(({ last }) => last ?? []);
  const step = greatest(lasts.map((each) => each.step));
  const furthest = lasts.filter((each) => each.step === step);
  const parts = pages.flatMap(({ checkpoints }) => checkpoints);
  return {
    isCounting: pages.some(({ isCounting }) => isCounting),
    first: firstOf("first"),
    last: furthest.find(({ isFinal }) => isFinal) ?? furthest[0] ?? null,
    totalSteps: firstOf("totalSteps"),
    secondsPerStep: firstOf("secondsPerStep"),
    checkpoints: mergeParts(parts).slice(-WINDOW),
    worlds: [],
  };
}

export const keyOf = ({ path, step }: Pick<Checkpoint, "path" | "step">): string =>
  `${step} ${path}`;

export const oldestFirst = (checkpoints: readonly Checkpoint[]): Checkpoint[] =>
  checkpoints.toSorted((a, b) => a.beganAt - b.beganAt);

/** Makes one checkpoint of the saves, or the nodes' parts, that have the same path and step. */
export function mergeParts(parts: readonly Checkpoint[]): Checkpoint[] {
  const badness = ({ state }: Checkpoint): number => STATES.indexOf(state);
  const merged = groupBy(parts, keyOf).map((alike) => {
    const { state, rank } = alike.reduce((a, b) => (badness(b) > badness(a) ? b : a));
    const ends = alike.flatMap(({ endedAt }) => endedAt ?? []);
    const beganAt = least(alike.map((each) => each.beganAt));
    const endedAt = ends.length === alike.length ? greatest(ends) : null;
    return { ...alike[0], state, rank, beganAt, endedAt };
  });
  return oldestFirst(merged);
}

/** Adds to a page's checkpoints the older ones that have dropped out of its window. */
export function accumulate(
  known: readonly Checkpoint[],
  window: readonly Checkpoint[],
): Checkpoint[] {
  const keys = new Set(window.map(keyOf));
  const from = window.length < WINDOW ? 0 : (window[0]?.beganAt ?? 0);
  return [...known.filter((each) => each.beganAt < from && !keys.has(keyOf(each))), ...window];
}
