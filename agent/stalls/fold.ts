// Folds ranks that are alike into one row, so that a job of any size fits on a screen.
import { groupBy } from "../base/lists.ts";

interface Foldable {
  rank: number;
  state: string;
  place: string | null;
  waitShare: number | null;
}

/** From the finest to the coarsest. Healthy ranks are at different lines at any one moment. */
const KEYS: ((row: Foldable) => unknown)[] = [
  ({ state, place, waitShare }) => `${state} ${place} ${Math.round(10 * (waitShare ?? -1))}`,
  ({ state, place }) => `${state} ${place}`,
  ({ state }) => state,
];

/** A job that fits gets a row for each rank. The `notable` ranks come first, apart from the rest. */
export function foldRanks<T extends Foldable>(
  rows: readonly T[],
  notable: ReadonlySet<number>,
  maxRows: number,
): [T, ...T[]][] {
  const sides = [true, false].map((side) => rows.filter(({ rank }) => notable.has(rank) === side));
  let folded = sides.flat().map((row): [T, ...T[]] => [row]);
  for (const key of KEYS) {
    if (folded.length <= maxRows) break;
    folded = sides.flatMap((side) => groupBy(side, key));
  }
  return folded;
}
