// Who waits for whom. Within a process group, a rank whose counter is ahead waits for those behind.
//
//   rank   group 0   group 2
//    0       57                 waits for 2 and 3
//    1       57                 waits for 2 and 3
//    2       56        12       is awaited, but waits for 3
//    3       56        11       is awaited, and waits for nobody: the one to blame
import { greatest, groupBy, least } from "../base/lists.ts";
import { splitIntoWorlds, type RankSample } from "./samples.ts";

/** Samples of different ranks are up to a second apart, so only ranks that stand this long count. */
const SETTLED_MS = 2000;
/** These wait for every rank, and no counter shows who has come. */
const SETTING_UP = /^(init_process_group|new_|split_group)/;

export interface Waiter extends RankSample {
  /** The number of the collective that it waits in, where the counters tell. */
  number: number | undefined;
}

export interface Standstill {
  /**
   * `awaited`: some ranks have not come. `mismatch`: all have come, but to different collectives.
   * `inside`: all are in one collective. `cycle`: they wait for each other. `idle`: nobody waits.
   */
  kind: "awaited" | "mismatch" | "inside" | "cycle" | "idle";
  /** For how long nobody who could end it has shown a sign of life. */
  idleMs: number;
  waiters: Waiter[];
  /** The ranks to blame. Under `idle` these are all ranks, and none is blamed. */
  culprits: RankSample[];
}

/** The longest standstill in any of the job's worlds. */
export function findStandstill(samples: readonly RankSample[]): Standstill | undefined {
  return splitIntoWorlds(samples)
    .flatMap((world) => findInWorld(world) ?? [])
    .sort((a, b) => b.idleMs - a.idleMs)[0];
}

export const awaitedRanks = ({ kind, culprits }: Standstill): RankSample[] =>
  kind === "idle" ? [] : culprits;

const isSettingUp = ({ call }: RankSample): boolean => SETTING_UP.test(call ?? "");

/** The recorder and the stack spell some collectives differently, so the stack's word comes first. */
export const collectiveName = ({ call, pending }: RankSample): string | undefined =>
  call ?? pending?.name;

function findInWorld(all: readonly RankSample[]): Standstill | undefined {
  // A rank that has left is of an earlier launch, if others are just starting.
  const isStarting = all.some(({ call }) => call === "init_process_group");
  const ranks = all.filter((each) => !(isStarting && hasEnded(each) && each.collectives > 0));
  const worldSize = greatest(ranks.map((each) => each.worldSize ?? 0));
  const isComplete = ranks.length >= worldSize;

  const lowest = countersOf(
    ranks.filter(({ state }) => state !== "left"),
    Math.min,
  );
  const isAhead = ({ groups }: RankSample): boolean =>
    groups.some(([id, entered]) => entered > (lowest.get(id) ?? Infinity));
  const waiting = new Set(ranks.filter((each) => isWaiting(each, isAhead(each))));
  const others = ranks.filter((each) => !waiting.has(each));
  if (waiting.size === 0) return isComplete ? findIdle(ranks) : undefined;

  const waiters = [...waiting].map((each) => ({ ...each, number: awaitedNumber(each, lowest) }));
  const waitedMs = greatest(waiters.map(({ stillMs }) => stillMs));
  const culprits = findAwaited(waiters, others, isComplete);
  if (culprits.length > 0) {
    const idleMs = Math.min(waitedMs, least(culprits.map((each) => each.idleMs)));
    return { kind: "awaited", idleMs, waiters, culprits };
  }
  // A rank that does not report may be the awaited one, and may be in good health.
  if (!isComplete) return undefined;
  const idleMs = least(ranks.filter((each) => !hasEnded(each)).map((each) => each.idleMs));
  if (idleMs === Infinity) return { kind: "inside", idleMs: waitedMs, waiters, culprits };
  if (waiters.some((each) => isAhead(each) || each.usesPointToPoint))
    return { kind: "cycle", idleMs, waiters, culprits };
  return { ...compareCollectives(waiters), idleMs };
}

const hasEnded = ({ state }: RankSample): boolean => ["left", "raised", "gone"].includes(state);

export function isWaiting(sample: RankSample, isAhead: boolean): boolean {
  const { state, call, pending, isPending, usesPointToPoint } = sample;
  if (state === "left") return false;
  // Its collective has failed. Where it raised an error of its own, nobody asks who is awaited.
  if (state === "raised") return call !== null || isAhead || sample.activity === "backward";
  if (sample.stillMs < SETTLED_MS) return false;
  if (call !== null) return true;
  // DDP waits in `backward`, and a GPU's host wherever it next needs a result.
  if (sample.idleMs < SETTLED_MS || state === "silent" || state === "stopped") return false;
  return pending !== null || (isAhead && (isPending ?? !usesPointToPoint));
}

function findAwaited(
  waiters: readonly RankSample[],
  others: readonly RankSample[],
  isComplete: boolean,
): RankSample[] {
  const awaitsAnyone = waiters.some(
    (each) => isSettingUp(each) || (each.usesPointToPoint && isComplete),
  );
  const highest = countersOf(waiters, Math.max);
  const latestGroups = new Set(waiters.map(({ groups }) => groups[0]?.[0]));
  const isBehind = ({ state, groups }: RankSample): boolean =>
    groups.length === 0 ||
    groups.some(
      // The counters of a rank that has left may be a moment old, so only the latest group counts.
      ([id, entered]) =>
        entered < (highest.get(id) ?? 0) && (state !== "left" || latestGroups.has(id)),
    );
  // A stopped rank holds up a collective also when it has entered it.
  const awaited = others.filter(
    (each) => awaitsAnyone || each.state === "stopped" || isBehind(each),
  );
  // A silent rank's counters are old: it may have entered the collective since, and wait there.
  const certain = awaited.filter(({ state }) => state !== "silent");
  if (certain.length > 0) return certain;
  return others.filter(({ state }) => state === "silent");
}

function countersOf(
  ranks: readonly RankSample[],
  pick: (a: number, b: number) => number,
): Map<string, number> {
  const counters = new Map<string, number>();
  for (const [id, entered] of ranks.flatMap(({ groups }) => groups))
    counters.set(id, pick(entered, counters.get(id) ?? entered));
  return counters;
}

/** The first collective that some rank has not entered, or else the last one that this rank has. */
function awaitedNumber(sample: RankSample, lowest: Map<string, number>): number | undefined {
  if (isSettingUp(sample) || sample.usesPointToPoint) return undefined;
  for (const [id, entered] of sample.groups) {
    const behind = lowest.get(id) ?? entered;
    if (behind < entered) return behind + 1;
  }
  return sample.groups[0]?.[1] || undefined;
}

/** These take the same sizes on every rank. A gather or an all-to-all need not. */
export const sizesToCompare = ({ pending }: RankSample): string | undefined =>
  pending && /^(all_?reduce|broadcast)$/.test(pending.name) ? pending.sizes : undefined;

/** The ranks that differ from the majority are blamed. Without a majority, nobody is. */
function compareCollectives(waiters: Waiter[]): Omit<Standstill, "idleMs"> {
  const latestGroup = ({ groups }: RankSample): string | undefined => groups[0]?.[0];
  for (const members of groupBy(waiters, latestGroup)) {
    const keyOf = members.every(({ pending }) => pending)
      ? (each: RankSample) => `${each.pending?.name} ${sizesToCompare(each)}`
      : (each: RankSample) => each.call;
    const [largest = [], ...odd] = groupBy(members, keyOf).sort((a, b) => b.length - a.length);
    if (odd.length === 0) continue;
    const hasMajority = largest.length > members.length / 2;
    return { kind: "mismatch", waiters, culprits: hasMajority ? odd.flat() : [] };
  }
  return { kind: "inside", waiters, culprits: [] };
}

/** All ranks of a job that has trained stand outside any collective, as when a volume hangs. */
function findIdle(ranks: readonly RankSample[]): Standstill | undefined {
  const hasTrained = ranks.some(({ collectives }) => collectives > 0);
  if (!hasTrained || ranks.some(hasEnded)) return undefined;
  const idleMs = least(ranks.map((each) => each.idleMs));
  return { kind: "idle", idleMs, waiters: [], culprits: [...ranks] };
}
