/** The items with equal keys, in the order in which each key first comes. Node 20 has no Map.groupBy. */
export function groupBy<T>(items: Iterable<T>, keyOf: (item: T) => unknown): [T, ...T[]][] {
  const groups = new Map<unknown, [T, ...T[]]>();
  for (const item of items) {
    const key = keyOf(item);
    const group = groups.get(key);
    if (group) group.push(item);
    else groups.set(key, [item]);
  }
  return [...groups.values()];
}

/** Unlike Math.min(...values), this takes any number of values. */
export const least = (values: readonly number[]): number =>
  values.reduce((a, b) => Math.min(a, b), Infinity);

export const greatest = (values: readonly number[]): number =>
  values.reduce((a, b) => Math.max(a, b), 0);

export const sum = <T>(items: readonly T[], valueOf: (item: T) => number): number =>
  items.reduce((total, item) => total + valueOf(item), 0);

/** The value below which `share` of the values lie. Of two in the middle, the median is the upper. */
export function quantile(values: readonly number[], share: number): number {
  return values.toSorted((a, b) => a - b)[Math.floor(values.length * share)] ?? NaN;
}
