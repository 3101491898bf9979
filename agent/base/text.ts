export function plural(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? "" : noun.endsWith("s") ? "es" : "s"}`;
}

export function formatDuration(milliseconds: number): string {
  if (milliseconds === Infinity) return "off";
  const seconds = Math.round(milliseconds / 100) / 10;
  if (seconds < 60) return `${seconds}s`;
  const whole = Math.round(seconds);
  const minutes = Math.round(whole / 60);
  if (whole >= 7200)
    return `${Math.floor(minutes / 60)}h${minutes % 60 === 0 ? "" : `${minutes % 60}m`}`;
  return `${Math.floor(whole / 60)}m${whole % 60 === 0 ? "" : `${whole % 60}s`}`;
}

export type Run = [first: number, last: number];

/** Sorts the runs, and joins those that touch. */
export function joinRuns(runs: readonly Run[]): Run[] {
  const joined: Run[] = [];
  for (const [first, last] of runs.toSorted(([a], [b]) => a - b)) {
    const previous = joined.at(-1);
    if (previous && first <= previous[1] + 1) previous[1] = Math.max(previous[1], last);
    else joined.push([first, last]);
  }
  return joined;
}

export const formatRuns = (runs: readonly Run[]): string =>
  runs.map(([first, last]) => (first === last ? first : `${first}-${last}`)).join(", ");

/** Numbers as runs: `0-2, 5`. */
export const formatRanges = (numbers: readonly number[]): string =>
  formatRuns(joinRuns(numbers.map((each) => [each, each])));

export function shellQuote(word: string): string {
  return /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'\\''`)}'`;
}

export function lines(text: string): string[] {
  return text
    .split(/[\r\n]+/)
    .map((line) => line.trim())
    .filter(Boolean);
}

export function range(count: number): number[] {
  return Array.from({ length: count }, (_, index) => index);
}

export function isOlderVersion(version: string, than: string): boolean {
  return version.localeCompare(than, "en", { numeric: true }) < 0;
}

export function joinEndpoint(host: string, port: number): string {
  return `${host.includes(":") ? `[${host}]` : host}:${port}`;
}
