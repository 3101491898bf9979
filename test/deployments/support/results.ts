import { expect } from "vitest";

const DONE = /rank (\d+) of (\d+) is done: weight (-?\d\.\d{6})/g;

/** Each rank has data of its own, so the weights are equal only if the ranks trained together. */
export function expectOneJob(logs, world) {
  const results = [...logs.join("\n").matchAll(DONE)].map((match) => match.slice(1).map(Number));
  const weight = results[0]?.[2];
  expect(results.sort()).toEqual(Array.from({ length: world }, (_, rank) => [rank, world, weight]));
  return weight;
}
