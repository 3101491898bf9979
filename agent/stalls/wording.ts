// Words a standstill in one line, however many ranks there are.
import { groupBy } from "../base/lists.ts";
import { safe, type SafeText } from "../base/safe.ts";
import { formatRanges } from "../base/text.ts";
import type { RankSample } from "./samples.ts";
import { collectiveName, sizesToCompare, type Standstill, type Waiter } from "./standstill.ts";

/** Of each side, this many kinds of ranks are named. */
const MAX_KINDS = 3;
const MAX_RANGES_LENGTH = 60;
export const MAX_MESSAGE_LENGTH = 2000;

/** "ranks 0-2 wait in all_reduce #57 at train.py:37; rank 3 (node 1) has not entered it, and ..." */
export function describeStandstill({ kind, waiters, culprits }: Standstill): SafeText {
  const isMismatch = kind === "mismatch";
  const waiting = describeKinds(waiters, isMismatch, (each) => describeWait(each, isMismatch));
  const isOneWait = new Set(waiters.map(collectiveName)).size === 1;
  const absence = waiters.some(({ usesPointToPoint }) => usesPointToPoint)
    ? "{is|are} awaited"
    : `{has|have} not entered ${isOneWait ? "it" : "them"}`;
  const parts = {
    awaited: () => describeKinds(culprits, true, (each) => describeCulprit(each, absence)),
    mismatch: () => ["they have entered different collectives"],
    inside: () => ["all have entered it, so the fault is in a device or the network"],
    cycle: () => ["they wait for each other"],
    idle: () => [
      "no rank is seen to wait for another",
      ...describeKinds(culprits, false, describePosition),
    ],
  };
  return safe([...waiting, ...parts[kind]()].join("; "), MAX_MESSAGE_LENGTH - 100);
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

function describeWait(waiter: Waiter, withSizes: boolean): string {
  const { number, place } = waiter;
  const sizes = withSizes && sizesToCompare(waiter);
  const name = collectiveName(waiter) ?? "collective";
  const line = place && ` at ${place.replace(/^.* at /, "")}`;
  return `{waits|wait} in ${name}${number ? ` #${number}` : ""}${sizes ? ` of size ${sizes}` : ""}${line ?? ""}`;
}

function describeCulprit(culprit: RankSample, absence: string): string {
  const { state, place } = culprit;
  // The counters of these are old, so they may have entered the collective.
  if (state === "silent" || state === "stopped") return describePosition(culprit);
  if (state === "left" && !place) return `${absence}, and {has|have} left early`;
  return `${absence}, and ${describePosition(culprit)}`;
}

function describePosition({ state, place, activity, childPlace }: RankSample): string {
  const own = place ? where(place) : "outside the script";
  if (state === "silent") return `{holds|hold} the GIL ${own}`;
  if (state === "stopped") return `{is|are} stopped by a signal, last seen ${own}`;
  if (state === "raised") return `{has|have} raised an exception ${own}`;
  if (state === "gone") return "{has|have} exited";
  if (state === "left") return `{has|have} left early and {is|are} ${own}`;
  if (!childPlace) return `{is|are} ${own}`;
  const child = activity === "loading" ? "a worker of the data loader" : "a child process";
  return `{waits|wait} ${own} for ${child}, which is ${where(childPlace)}`;
}
