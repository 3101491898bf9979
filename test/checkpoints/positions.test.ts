import { expect, test } from "vitest";
import { merge } from "../../agent/checkpoints/save-point.ts";

const positions = ([ranks, worldSize, least, furthest]) => ({ ranks, worldSize, least, furthest });
const NO_RANKS = [0, 0, 0, 0];

test.for([
  ["two nodes at one point", [2, 4, 6, 6], [2, 4, 6, 6], [4, 4, 6, 6]],
  ["one that is further on", [2, 4, 3, 6], [2, 4, 5, 9], [4, 4, 3, 9]],
  ["one without ranks, which holds nobody back", [2, 2, 6, 8], NO_RANKS, [2, 2, 6, 8]],
  ["worlds of two sizes", [1, 1, 6, 6], [2, 4, 6, 6], [3, 4, 6, 6]],
  ["no ranks at all", NO_RANKS, NO_RANKS, NO_RANKS],
])("the positions of %s", ([, first, second, expected]) => {
  expect(merge([first, second].map(positions))).toEqual(positions(expected));
  expect(merge([second, first].map(positions))).toEqual(positions(expected));
});
