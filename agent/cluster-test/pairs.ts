// Who is paired with whom, and whom the pairs' results point at.
import { range } from "../base/text.ts";
import type { Speed } from "./messages.ts";

/** Three rounds are enough to tell a node from its partners, however large the job. */
const PAIR_ROUNDS = 3;

/** One all-reduce among some nodes. */
export interface Trial {
  nodes: number[];
  /** Undefined if the all-reduce failed. */
  speed: Speed | undefined;
  /** The error of each node that had one. */
  errors: Map<number, string>;
}

/** The first rounds of a round-robin: no pair comes twice, and no node sits out twice. */
export function pairRounds(nodes: readonly number[]): number[][][] {
  if (nodes.length < 3) return [];
  const circle = nodes.length % 2 === 1 ? nodes.length : nodes.length - 1;
  return range(PAIR_ROUNDS).map((round) =>
    range(circle).flatMap((place) => {
      const opposite = (round - place + circle) % circle;
      // One place faces itself. It gets the node outside the circle, if there is one.
      const other = opposite === place ? circle : opposite;
      const [first, second] = [nodes[place], nodes[other]];
      return place < other && first !== undefined && second !== undefined ? [[first, second]] : [];
    }),
  );
}

/** Each node's best bus bandwidth with any partner. One that never worked is absent. */
export function bestBandwidths(pairs: readonly Trial[]): Map<number, number> {
  const best = new Map<number, number>();
  for (const { nodes, speed } of pairs) {
    if (!speed) continue;
    for (const node of nodes) best.set(node, Math.max(best.get(node) ?? 0, speed.busBandwidth));
  }
  return best;
}

/** A node is to blame if it did badly even with a partner that did well with another. */
export function blame(pairs: readonly Trial[], didWell: (node: number) => boolean): number[] {
  const blamed = pairs
    .filter(({ nodes }) => nodes.some(didWell))
    .flatMap(({ nodes }) => nodes.filter((node) => !didWell(node)));
  return [...new Set(blamed)].sort((a, b) => a - b);
}
