import { greatest, least } from "../base/lists.ts";
import { pause } from "../base/waiting.ts";
import type { Order, Positions } from "./messages.ts";

const ROUND_MS = 20;

/**
 * Has all ranks save at one point, or else give up. Each round tells them the furthest position,
 * and those that are behind it go on. A rank never goes back, so an old answer is safe to use.
 */
export async function findSavePoint(
  /** Gives undefined if some node has not answered. */
  orderAll: (order: Order) => Promise<Positions | undefined>,
  over: AbortSignal,
): Promise<void> {
  for (let furthest = 0; !over.aborted; await pause(ROUND_MS, over)) {
    const all = await orderAll({ type: "advance", furthest });
    if (!all) continue;
    const { ranks, worldSize } = all;
    if (ranks === 0 || ranks !== worldSize) {
      await orderAll({ type: "give-up" });
      return;
    }
    const doAllWait = all.least === all.furthest && all.least % 2 === 0;
    if (doAllWait) {
      await orderAll({ type: "save" });
      return;
    }
    furthest = all.furthest;
  }
}

export function merge(parts: readonly Positions[]): Positions {
  const some = parts.filter(({ ranks }) => ranks > 0);
  const furthest = greatest(some.map((each) => each.furthest));
  return {
    ranks: some.reduce((sum, { ranks }) => sum + ranks, 0),
    worldSize: greatest(some.map(({ worldSize }) => worldSize)),
    least: least([furthest, ...some.map((each) => each.least)]),
    furthest,
  };
}
