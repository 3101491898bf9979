// Names the nodes that differ from the rest, in one line however many nodes there are.
import { groupBy } from "./lists.ts";
import { formatRanges } from "./text.ts";

const MAX_GROUPS_SHOWN = 3;
const MAX_RANKS_SHOWN = 8;

export interface Group {
  value: string;
  ranks: number[];
}

/** Groups the ranks by value, the largest group first. In a tie the lowest rank goes first. */
export function groupRanks(valuesByRank: readonly (string | undefined)[]): Group[] {
  const known = valuesByRank.flatMap((value, rank) => (value === undefined ? [] : { value, rank }));
  return groupBy(known, ({ value }) => value)
    .map((alike) => ({ value: alike[0].value, ranks: alike.map(({ rank }) => rank) }))
    .sort((a, b) => b.ranks.length - a.ranks.length);
}

export function nameNodes(ranks: readonly number[]): string {
  const more = ranks.length > MAX_RANKS_SHOWN ? ` and ${ranks.length - MAX_RANKS_SHOWN} more` : "";
  const noun = ranks.length > 1 ? "nodes" : "node";
  return `${noun} ${formatRanges(ranks.slice(0, MAX_RANKS_SHOWN))}${more}`;
}

/** Words the groups, as in "node 5 has 7 GPUs, the other 15 have 8 GPUs". */
export function describeGroups(
  [usual, ...odd]: readonly Group[],
  show = (value: string): string => value,
): string {
  if (!usual) return "";
  const named = ({ value, ranks }: Group): string =>
    `${nameNodes(ranks)} ${ranks.length > 1 ? "have" : "has"} ${show(value)}`;
  const unnamed = odd.slice(MAX_GROUPS_SHOWN).flatMap(({ ranks }) => ranks).length;
  return [
    ...odd.slice(0, MAX_GROUPS_SHOWN).map(named),
    ...(unnamed > 0 ? [`${unnamed} more differ`] : []),
    usual.ranks.length > 1
      ? `the other ${usual.ranks.length} have ${show(usual.value)}`
      : named(usual),
  ].join(", ");
}
