import { quantile } from "../agent/base/lists.ts";

export interface Row {
  measure: string;
  agent: string;
  peer: string;
  /** The figure that the target is about. */
  result: string;
  target: string;
  /** Absent where there is no target. */
  holds?: boolean;
}

export const median = (values: readonly number[]): number => quantile(values, 0.5);

/** The median of each trial. They take turns, so that a busy moment hits all alike. */
export async function inTurns(
  rounds: number,
  ...trials: (() => Promise<number>)[]
): Promise<number[]> {
  const samples = trials.map((): number[] => []);
  for (let round = 0; round < Number(process.env.TRIES ?? rounds); round++)
    for (const [index, trial] of trials.entries()) samples[index]?.push(await trial());
  return samples.map(median);
}

export const ms = (value: number): string =>
  value < 1000 ? `${value.toFixed(0)} ms` : `${(value / 1000).toFixed(2)} s`;

export const signed = (difference: number, show = ms): string =>
  `${difference < 0 ? "-" : "+"}${show(Math.abs(difference))}`;

export function atMost(
  measure: string,
  [own = NaN, theirs = NaN]: readonly number[],
  peer: string,
  limit?: number,
  show = ms,
): Row {
  const ratio = own / theirs;
  const figures = { agent: show(own), peer: `${peer}: ${show(theirs)}` };
  return {
    measure,
    ...figures,
    result: `${ratio.toFixed(2)}×`,
    target: limit ? `≤ ${limit}×` : "",
    holds: limit ? ratio <= limit : undefined,
  };
}

export function under(measure: string, own: number, peer: string, limitMs: number): Row {
  return {
    measure,
    agent: ms(own),
    peer,
    result: "",
    target: `< ${ms(limitMs)}`,
    holds: own < limitMs,
  };
}

export const HEADER =
  "| Measure | trainagent | Peer | Ratio | Target | Holds |\n|---|---|---|---|---|---|";

export function formatRow({ measure, agent, peer, result, target, holds }: Row): string {
  const verdict = holds === undefined ? "" : holds ? "yes" : "no";
  return `| ${[measure, agent, peer, result, target, verdict].join(" | ")} |`;
}
