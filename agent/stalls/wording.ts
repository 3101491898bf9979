// Words a standstill in one line, however many ranks there are.
import { groupBy } from "../base/lists.ts";
import { safe, type SafeText } from "../base/safe.ts";
import { formatRanges } from "../base/text.ts";
import type { RankSample } from "./samples.ts";
import {
  collectiveName,
  firstPending,
  passed,
  type Standstill,
  type Waiter,
} from "./standstill.ts";

/** Of each side, this many kinds of ranks are named. */
const MAX_KINDS = 3;
const MAX_RANGES_LENGTH = 60;
export const MAX_MESSAGE_LENGTH = 2000;

/** "ranks 0-2 wait in all_reduce #57 at train.py:37; rank 3 (node 1) has not entered it, and ..." */
export function describeStandstill(standstill: Standstill): SafeText {
  const { kind, waiters, culprits, bystanders } = standstill;
  const mayDiffer = kind === "mismatch" || kind === "unclear";
  const first = firstPending(waiters);
  const waiting = describeKinds(waiters, kind === "mismatch", (each) => {
    const last = mayDiffer && passed(each, first);
    const size = last && last.sizes ? ` of size ${last.sizes}` : "";
    const before = last ? `{has|have} passed ${last.name} #${first}${size}, and ` : "";
    return `${before}{waits|wait} in ${nameWait(each, mayDiffer)}`;
  });
  const isOneWait = new Set(waiters.map(collectiveName)).size === 1;
  const absence = waiters.some(({ usesPointToPoint }) => usesPointToPoint)
    ? "{is|are} awaited"
    : `{has|have} not entered ${isOneWait ? "it" : "them"}`;
  const standing = describeKinds(bystanders, false, describePosition);
  const parts = {
    awaited: () => describeKinds(culprits, true, (each) => describeCulprit(each, absence)),
    unreported: () => ["they may wait for a rank that does not report"],
    mismatch: () => ["they have entered different collectives"],
    cycle: () => ["they wait for each other"],
    inside: () => ["all have entered it, so the fault is in a device or the network"],
    unclear: () => [...standing, describeDoubt(waiters)],
    idle: () => ["no rank is seen to wait for another", ...standing],
  };
  return join([...waiting, ...parts[kind]()]);
}

/** "ranks 0-1 (nodes 0-1) are exiting, in store_table at train.py:7" */
export const describeExits = (ranks: readonly RankSample[]): SafeText =>
  join(describeKinds(ranks, true, describePosition));

const join = (parts: readonly string[]): SafeText =>
  safe(parts.join("; "), MAX_MESSAGE_LENGTH - 200);

function describeDoubt(waiters: readonly Waiter[]): string {
  return waiters.every(({ pending }) => pending)
    ? "no rank is seen to be missing, but they are not proven to be in one collective"
    : "no rank is seen to be missing, and no flight recorder has told whether their operations and sizes agree";
}

/** "rank 3 (node 1)", or without the node "ranks 0-2" */
export function nameRanksOn(ranks: readonly RankSample[], withNodes: boolean): string {
  const name = (noun: string, key: "rank" | "nodeRank"): string => {
    const numbers = ranks.map((each) => each[key]);
    const ranges = safe(formatRanges(numbers), MAX_RANGES_LENGTH);
    return `${noun}${new Set(numbers).size > 1 ? "s" : ""} ${ranges}`;
  };
  const who = name("rank", "rank");
  return withNodes ? `${who} (${name("node", "nodeRank")})` : who;
}

/** "in read_sample at data.py:88", or "at train.py:37" outside any function. */
export const where = (place: string): string => `${place.includes(" at ") ? "in" : "at"} ${place}`;

/** The ranks with one description share a sentence. `{is|are}` follows their number. */
function describeKinds<T extends RankSample>(
  ranks: readonly T[],
  withNodes: boolean,
  describe: (sample: T) => string,
): string[] {
  const kinds = groupBy(ranks, describe).sort((a, b) => b.length - a.length);
  const sentences = kinds.slice(0, MAX_KINDS).map((alike) => {
    const verbs = /\{(is|has|waits|holds)\|(are|have|wait|hold)\}/g;
    const predicate = describe(alike[0]).replace(verbs, alike.length === 1 ? "$1" : "$2");
    return `${nameRanksOn(alike, withNodes)} ${predicate}`;
  });
  const rest = kinds.slice(MAX_KINDS).flat();
  return rest.length > 0 ? [...sentences, `also ${nameRanksOn(rest, withNodes)}`] : sentences;
}

/** "all_reduce #57 at train.py:37". With `inFull`, it has all by which two ranks' waits may differ. */
export function nameWait(waiter: Waiter, inFull: boolean): string {
  const { number, place, pending, activity, call } = waiter;
  // The number and the size are the recorder's. Its collective may be another thread's.
  const name =
    pending && !isSameCollective(call, pending.name) ? pending.name : collectiveName(waiter);
  return [
    name ?? "collective",
    number && `#${number}`,
    inFull && pending?.sizes && `of size ${pending.sizes}`,
    inFull && activity === "backward" && "in the backward pass",
    place && `at ${place.replace(/^.* at /, "")}`,
  ]
    .filter(Boolean)
    .join(" ");
}

/** Only a barrier is sure to differ, since many calls are made of collectives with other names. */
const isSameCollective = (call: string | null, recorded: string): boolean =>
  call !== "barrier" || /barrier|all_?reduce/.test(recorded);

function describeCulprit(culprit: RankSample, absence: string): string {
  const { state, place } = culprit;
  // These may have entered the collective.
  if (["silent", "stopped", "raised"].includes(state)) return describePosition(culprit);
  if (state === "left" && !place) return `${absence}, and {has|have} left early`;
  return `${absence}, and ${describePosition(culprit)}`;
}

function describePosition(sample: RankSample): string {
  const { state, place, activity, childPlace } = sample;
  const own = place ? where(place) : "outside the script";
  if (state === "stopped") return `{is|are} stopped by a signal, last seen ${own}`;
  if (state === "raised") return `{has|have} raised an exception ${own}`;
  if (state === "gone") return "{has|have} exited";
  const clues = describeClues(sample);
  if (state === "silent") return `{holds|hold} the GIL ${own}${clues}`;
  const child = activity === "loading" ? "a worker of the data loader" : "a child process";
  const position = childPlace
    ? `{waits|wait} ${own} for ${child}, which is ${where(childPlace)}${clues}`
    : `{is|are} ${own}${clues}`;
  if (sample.isExiting) return `{is|are} exiting and ${position}`;
  return state === "left" ? `{has|have} left early and ${position}` : position;
}

/** ", inside wait at torch/utils/file_baton.py:50, on the file /cache/lock" */
function describeClues({ place, childPlace, libraryPlace, blockedOn }: RankSample): string {
  // Without code of the user's own, the place is the library's line already.
  const isNew = libraryPlace && libraryPlace.replace(/ at .*\//, " at ") !== (childPlace ?? place);
  return `${isNew ? `, inside ${libraryPlace}` : ""}${blockedOn ? `, on the file ${blockedOn}` : ""}`;
}
