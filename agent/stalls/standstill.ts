// Who waits for whom. Within a process group, a rank whose counter is ahead waits for those behind.
//
//   rank   group 0   group 2
//    0       57                 waits for 2 and 3
//    1       57                 waits for 2 and 3
//    2       56        12       is awaited, but waits for 3
//    3       56        11       is awaited, and waits for nobody: the one to blame
import { greatest, groupBy, least } from "../base/lists.ts";
import { MAX_GROUPS, type Recorded } from "../ranks/protocol.ts";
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
   * `awaited`: some ranks have not come. `unreported`: those that have not come do not report.
   * `mismatch`: they have come to different collectives. `cycle`: they wait for each other.
   * `inside`: all are proven to be in one collective. `unclear`: nothing shows why they wait.
   * `idle`: nobody waits.
   */
  kind: "awaited" | "unreported" | "mismatch" | "cycle" | "inside" | "unclear" | "idle";
  /** For how long nobody who could end it has shown a sign of life. */
  idleMs: number;
  waiters: Waiter[];
  /** The ranks to blame. */
  culprits: RankSample[];
  /** Where nobody is blamed, the ranks that are not seen to wait. */
  bystanders: RankSample[];
}

type IsWaiting = (sample: RankSample, isAhead: boolean) => boolean;

/** The longest standstill in any of the job's worlds. */
export const findStandstill = (samples: readonly RankSample[]): Standstill | undefined =>
  findLongest(samples, isWaiting);

/** The standstill that a failed collective has ended. A rank that raised in it counts as waiting. */
export const findFailedWait = (samples: readonly RankSample[]): Standstill | undefined =>
  findLongest(samples, (each, isAhead) =>
    each.state === "raised"
      ? each.call !== null || isAhead || each.activity === "backward"
      : wasWaiting(each, isAhead),
  );

function findLongest(samples: readonly RankSample[], waits: IsWaiting): Standstill | undefined {
  return splitIntoWorlds(samples)
    .flatMap((world) => findInWorld(world, waits) ?? [])
    .sort((a, b) => b.idleMs - a.idleMs)[0];
}

const isSettingUp = ({ call }: RankSample): boolean => SETTING_UP.test(call ?? "");

/** The recorder and the stack spell some collectives differently, so the stack's word comes first. */
export const collectiveName = ({ call, pending }: RankSample): string | undefined =>
  call ?? pending?.name;

function findInWorld(all: readonly RankSample[], waits: IsWaiting): Standstill | undefined {
  // A rank that has left is of an earlier launch, if others are just starting.
  const isStarting = all.some(({ call }) => call === "init_process_group");
  const ranks = all.filter((each) => !(isStarting && hasEnded(each) && each.collectives > 0));
  const worldSize = greatest(ranks.map((each) => each.worldSize ?? 0));
  const isComplete = ranks.length >= worldSize;

  const lowest = countersOf(
    ranks.filter(({ state }) => state !== "left"),
    Math.min,
  );
  const groupsAhead = ({ groups }: RankSample): string[] =>
    groups.flatMap(([id, entered]) => (entered > (lowest.get(id) ?? Infinity) ? id : []));
  const waiting = new Set(ranks.filter((each) => waits(each, groupsAhead(each).length > 0)));
  const others = ranks.filter((each) => !waiting.has(each));
  if (waiting.size === 0) return isComplete ? findIdle(ranks) : undefined;

  const toWaiter = (each: RankSample): Waiter => ({ ...each, number: awaitedNumber(each, lowest) });
  const found = { waiters: [...waiting].map(toWaiter), culprits: [], bystanders: [] };
  const waitedMs = greatest(found.waiters.map(({ stillMs }) => stillMs));
  const culprits = findAwaited(found.waiters, others, isComplete);
  if (culprits.length > 0) {
    const idleMs = Math.min(waitedMs, least(culprits.map((each) => each.idleMs)));
    return { ...found, kind: "awaited", idleMs, culprits };
  }
  // A rank that does not report may be the awaited one, and may be in good health.
  if (!isComplete) return { ...found, kind: "unreported", idleMs: 0 };

  // Nobody is behind, so a rank that stands in DDP's backward pass has entered its all-reduce.
  const isInBackward = (each: RankSample): boolean =>
    each.state === "running" && each.activity === "backward" && each.idleMs >= SETTLED_MS;
  const waiters = ranks.filter((each) => waiting.has(each) || isInBackward(each)).map(toWaiter);
  const bystanders = others.filter((each) => !isInBackward(each));
  const living = ranks.filter((each) => !hasEnded(each));
  const idleMs = living.length > 0 ? least(living.map((each) => each.idleMs)) : waitedMs;
  const verdict = (kind: Standstill["kind"], culprits: RankSample[] = []): Standstill => ({
    ...{ kind, idleMs, waiters, culprits },
    bystanders: kind === "unclear" ? bystanders : [],
  });
  const isCrossed = new Set(waiters.flatMap(groupsAhead)).size > 1;
  if (isCrossed || waiters.some((each) => each.usesPointToPoint)) return verdict("cycle");
  const odd = findMismatch(waiters);
  if (odd) return verdict("mismatch", odd);
  return verdict(bystanders.length === 0 && areInOneCollective(waiters) ? "inside" : "unclear");
}

const hasEnded = ({ state }: RankSample): boolean => ["left", "raised", "gone"].includes(state);

export const isWaiting: IsWaiting = (sample, isAhead) =>
  !hasEnded(sample) && wasWaiting(sample, isAhead);

/** By its last report. */
function wasWaiting(sample: RankSample, isAhead: boolean): boolean {
  const { state, call, pending, isPending, usesPointToPoint } = sample;
  if (state === "left" || sample.stillMs < SETTLED_MS) return false;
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
  const latestGroups = new Set(waiters.map(latestGroup));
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
  const silent = others.filter(({ state }) => state === "silent");
  // A rank tells only of its latest groups. One that it had entered last would be among them.
  const elsewhere = others.filter(
    (each) =>
      each.groups.length >= MAX_GROUPS &&
      each.activity !== "backward" &&
      each.groups.filter(([id]) => highest.has(id)).length < highest.size,
  );
  const raised = others.filter(({ state }) => state === "raised");
  return [certain, silent, elsewhere, raised].find(({ length }) => length > 0) ?? [];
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

/** By the recorder, or the first collective that some rank has not entered, or the last that this one has. */
function awaitedNumber(sample: RankSample, lowest: Map<string, number>): number | undefined {
  if (isSettingUp(sample) || sample.usesPointToPoint) return undefined;
  if (sample.pending?.number) return sample.pending.number;
  for (const [id, entered] of sample.groups) {
    const behind = lowest.get(id) ?? entered;
    if (behind < entered) return behind + 1;
  }
  return sample.groups[0]?.[1] || undefined;
}

/** These take the same sizes on every rank. A gather or an all-to-all need not. */
const EVEN = /^_?(all_?reduce|broadcast|reduce|all_?gather|reduce_scatter)(_base)?$/;

const keyOfRecorded = ({ name, sizes }: Recorded): string =>
  EVEN.test(name) ? name + sizes : name;

/** The lowest number among these ranks' pending collectives. */
export const firstPending = (ranks: readonly RankSample[]): number =>
  least(ranks.map(({ pending }) => pending?.number ?? Infinity));

/** What a rank had entered as that number, if it has just got through it. */
export const passed = ({ pending }: RankSample, number: number): Recorded | null =>
  pending?.number === number + 1 ? pending.previous : null;

const latestGroup = ({ groups }: RankSample): string | undefined => groups[0]?.[0];

/** The ranks that differ from the majority of their group are blamed. Without a majority, nobody is. */
function findMismatch(waiters: readonly Waiter[]): RankSample[] | undefined {
  const byStack = ({ call, activity }: RankSample): string | null =>
    call ?? (activity === "backward" ? activity : null);
  for (const members of groupBy(waiters, latestGroup)) {
    const first = firstPending(members);
    const byRecorder = (each: RankSample): string | null => {
      const recorded = each.pending?.number === first ? each.pending : passed(each, first);
      return recorded && keyOfRecorded(recorded);
    };
    const keyOf = members.every(({ pending }) => pending) ? byRecorder : byStack;
    const kinds = groupBy(members.filter(keyOf), keyOf).sort((a, b) => b.length - a.length);
    const [largest = [], ...odd] = kinds;
    if (odd.length > 0) return largest.length > members.length / 2 ? odd.flat() : [];
  }
  return undefined;
}

/** Ranks may disagree on the root of these, which the flight recorder does not have. */
const ROOTED = /^_?(broadcast|reduce|gather|scatter)(_oop)?$/;

/** Only the flight recorder proves that it is the same operation, with the same sizes. */
function areInOneCollective(waiters: readonly Waiter[]): boolean {
  const keyOf = ({ pending }: Waiter): string =>
    `${pending?.number} ${pending?.name} ${pending?.sizes}`;
  return (
    waiters.every(({ pending }) => pending && !ROOTED.test(pending.name)) &&
    groupBy(waiters, latestGroup).every(
      (members) => members.length > 1 && new Set(members.map(keyOf)).size === 1,
    )
  );
}

/** All ranks of a job that has trained stand outside any collective, as when a volume hangs. */
function findIdle(ranks: readonly RankSample[]): Standstill | undefined {
  const hasTrained = ranks.some(({ collectives }) => collectives > 0);
  if (!hasTrained || ranks.some(hasEnded)) return undefined;
  const idleMs = least(ranks.map((each) => each.idleMs));
  return { kind: "idle", idleMs, waiters: [], culprits: [], bystanders: [...ranks] };
}
