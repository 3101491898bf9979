import { expect, test } from "vitest";
import { Simulation } from "./simulation.ts";

async function forSeeds(count, make, check) {
  for (let seed = 1; seed <= count; seed++) {
    const world = await make(seed).run();
    try {
      check(world);
    } catch (error) {
      error.message = `seed ${seed}: ${error.message}`;
      throw error;
    }
  }
}

const resultsOf = ({ runs }) => runs.flatMap((run) => run.result ?? []);

test("in any order of faults, every node ends, none starts alone, and none claims a false success", async () => {
  const codes = new Set();
  await forSeeds(
    4000,
    (seed) => new Simulation(seed),
    ({ agents, starts, nodeCount, policy }) => {
      for (const { code, results } of agents) {
        expect(code).toBeDefined();
        codes.add(code);
        for (const { exitCode, run, stateThen } of results) {
          expect(stateThen).toBe("ended");
          expect(run.stops ?? 0).toBeLessThanOrEqual(1);
          if (exitCode === 0) expect([run.knowsOfFailure, run.stops]).toEqual([false, undefined]);
        }
      }
      for (const [index, { attempt, agents: members }] of starts.entries()) {
        expect(members).toHaveLength(nodeCount);
        expect(attempt).toBeLessThanOrEqual(policy.maxRestarts);
        // The count is forgotten only where every pod was replaced.
        const before = starts[index - 1];
        if (before?.agents.some((each) => members.includes(each)))
          expect(attempt).toBe(before.attempt + 1);
      }
    },
  );
  expect([...codes]).toEqual(expect.arrayContaining([0, 42, 143, 201, 202, 203]));
});

test("links that break and mend never stop a healthy job", async () => {
  await forSeeds(
    500,
    (seed) => new Simulation(seed, ["reset", "cut"], 1),
    ({ agents }) => expect(agents.map(({ code }) => code)).toEqual(agents.map(() => 0)),
  );
});

test("of one fault, every node names that one, and never a secondary failure", async () => {
  const KINDS = {
    fail: "failed",
    "fail-for-good": "failed",
    evict: "stopped",
    kill: "lost",
    hang: "hung",
  };
  await forSeeds(
    2000,
    (seed) => new Simulation(seed, Object.keys(KINDS), 1),
    ({ faults: [fault], policy }) => {
      if (!fault) return;
      const { kind, rank, start } = fault;
      // A node 0 that has finished may go without harm.
      for (const { cause, restart, exitCode } of resultsOf(start)) {
        expect(cause).toMatchObject({
          kind: KINDS[kind],
          ...(kind !== "hang" && { nodeRank: rank }),
        });
        if (exitCode !== 143)
          expect(restart).toBe(policy.maxRestarts > 0 && kind !== "fail-for-good");
      }
    },
  );
});

test("while node 0 and the links live, all nodes agree on the cause of several faults", async () => {
  await forSeeds(
    1000,
    (seed) => new Simulation(seed, ["fail", "fail-for-good", "hang"]),
    ({ starts }) => {
      for (const [first, ...others] of starts.map(resultsOf))
        for (const { cause, restart } of others)
          expect([cause, restart]).toEqual([first.cause, first.restart]);
    },
  );
});
