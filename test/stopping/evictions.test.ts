// An accelerate loop without a handler, under torchrun on two nodes, is evicted at random moments.
// EVICTIONS=40 runs more seeds.
import fs from "node:fs";
import { setTimeout } from "node:timers/promises";
import { expect, test } from "vitest";
import { range } from "../../agent/base/text.ts";
import { exitCodes } from "../support/agent.ts";
import { fixture, needs } from "../support/machine.ts";
import { hookedJob } from "../support/progress.ts";
import { randomFrom } from "../support/random.ts";

const SEEDS = range(Number(process.env.EVICTIONS ?? 4));

/** Each file with its size, which is the same at every step. */
const contentsOf = (folder) =>
  fs
    .readdirSync(folder, { recursive: true })
    .sort()
    .map((name) => `${name} ${fs.statSync(`${folder}/${name}`).size}`);

test.for(SEEDS)("no checkpoint is torn, with seed %i", async (seed, context) => {
  needs(context, "pytorch");
  const [evicted, style] = [seed % 2, seed % 4 < 2 ? "save_state" : "inline"];
  const { nodes, cwd, report } = await hookedJob([
    "--launcher=torchrun",
    fixture("stop/accelerate_loop.py"),
    style,
  ]);
  await Promise.all(nodes.map((each) => each.printed("^saved 3$")));
  await setTimeout(randomFrom(seed + 1)(1500));
  nodes[evicted].signal("SIGTERM");

  expect(await exitCodes(nodes)).toEqual(evicted === 0 ? [143, 202] : [202, 143]);
  const whole = contentsOf(`${cwd}/out/checkpoint-3`);
  for (const name of fs.readdirSync(`${cwd}/out`))
    expect(contentsOf(`${cwd}/out/${name}`), name).toEqual(whole);
  for (const rank of [0, 1]) {
    expect(report(rank).stop).toMatchObject({
      workers: [0, 1].map((each) => ({ rank: each, outcome: "unhandled" })),
      unfinishedWrites: [],
    });
  }
});
