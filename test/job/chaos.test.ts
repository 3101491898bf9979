// Real gloo jobs that meet two or three faults drawn from a seed. docs/internals/development.md runs more.
import { expect, test } from "vitest";
import { needs } from "../support/machine.ts";
import { judge } from "./chaos/oracle.ts";
import { chooseSeeds, planFor, titleOf } from "./chaos/plan.ts";
import { play } from "./chaos/play.ts";

const { CHAOS_SEEDS = "1-10", CHAOS_SHARD, CHAOS_LOGS } = process.env;

for (const plan of chooseSeeds(CHAOS_SEEDS, CHAOS_SHARD).map(planFor)) {
  test(titleOf(plan), async (context) => {
    needs(context, "pytorch", "root", "firewall");
    const run = await play(plan);
    const broken = judge(run);
    if (broken.length > 0 || CHAOS_LOGS) console.log([JSON.stringify(plan), ...run.log].join("\n"));
    expect(broken, broken.join("\n")).toEqual([]);
  });
}

if (!CHAOS_SHARD || CHAOS_SHARD.startsWith("1/"))
  test("the control: a script that resumes badly breaks the rules of training", async (context) => {
    needs(context, "pytorch", "root", "firewall");
    const run = await play({
      ...{ nodeCount: 2, launcher: "direct", hasHook: false, restarts: 1, late: 1 },
      faults: [{ name: "an exit with 42", phase: "training", node: 1 }],
      flaws: ["forgets-momentum", "drops-newest"],
    });
    const broken = new Set(judge(run).map((each) => each.split(":")[0]));
    expect([...broken].sort(), run.log.join("\n")).toEqual([
      "a checkpoint was passed over",
      "a lost checkpoint",
      "wrong weights",
    ]);
  });
