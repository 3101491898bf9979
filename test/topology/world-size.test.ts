import { expect, test } from "vitest";
import { hasTwoReadings } from "../../agent/topology/world-size.ts";

const QUOTIENT = "WORLD_SIZE=16 / LOCAL_WORLD_SIZE=8";

test.for([
  ["16 could be two nodes of 8", 16, "WORLD_SIZE", "convention", 8, true],
  ["a quotient could be 16 nodes", 2, QUOTIENT, "convention", 8, true],
  ["with one process both readings agree", 16, "WORLD_SIZE", "convention", 1, false],
  ["2 processes would not fill a node", 2, "WORLD_SIZE", "convention", 8, false],
  ["the platform's meaning is known", 16, "WORLD_SIZE", "platform", 8, false],
  ["another variable gives the count", 16, "NNODES", "convention", 8, false],
])("%s", ([, value, source, precedence, processes, expected]) => {
  expect(hasTwoReadings({ value, source, precedence }, processes)).toBe(expected);
});
