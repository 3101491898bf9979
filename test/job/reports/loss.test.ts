// What `report` says that a real training has lost, beside what its output shows.
import fs from "node:fs";
import { expect, test } from "vitest";
import { exitCodes, loopbackJob, runAgent } from "../../support/agent.ts";
import { folder, read } from "../../support/files.ts";
import { fixture, launcherEnv, needs } from "../../support/machine.ts";
import { killTree } from "../../support/processes.ts";

test("a crash, the death of all pods, and a new start in the same folder", async (context) => {
  needs(context, "pytorch");
  const cwd = folder({ wait: "" });
  const report = async (...args) => (await runAgent(["report", "logs", ...args], { cwd })).stdout;
  const story = async () => JSON.parse(await report("--json"));
  const startJob = async () => {
    const { node } = await loopbackJob(2);
    const args = ["--log-dir=logs", "--max-restarts=1", fixture("chaos/interrupted.py")];
    return [0, 1].map((rank) => node(rank, args, { cwd, env: launcherEnv("torch") }));
  };

  const first = await startJob();
  await first[0].printed("made step 11");
  await expect
    .poll(story, { timeout: 60_000, interval: 500 })
    .toMatchObject({ attempts: [{}, { lastStep: 11, resumeFrom: { step: 9 } }] });
  // An agent that outlived the other, if only for a moment, would write a report.
  for (const each of first) each.signal("SIGSTOP");
  for (const each of first) killTree(each.child.pid);
  await exitCodes(first);
  expect(await report()).toContain(
    `Go on from ${cwd}/out/checkpoint-9, which holds step 9. That repeats 2 steps.`,
  );

  fs.rmSync(`${cwd}/wait`);
  const second = await startJob();
  expect(await exitCodes(second)).toEqual([0, 0]);
  const made = (first[0].output() + second[0].output()).match(/made step \d+/g);
  const told = await story();
  expect(told).toMatchObject({
    outcome: "succeeded",
    repeatedSteps: made.length - new Set(made).size,
    attempts: [
      { firstStep: 1, lastStep: 5, repeatedSteps: 0 },
      { firstStep: 4, lastStep: 11, repeatedSteps: 2, isDraft: true },
      { firstStep: 10, lastStep: 16, repeatedSteps: 2 },
    ],
  });
  const lost = Object.values(told.lostSeconds).reduce((a, b) => a + b);
  expect(told.goodput).toBeCloseTo(1 - lost / told.seconds);
  expect(JSON.parse(read(cwd, "logs/report-node-1-attempt-0.json")).checkpoints).toMatchObject([
    { path: `${cwd}/out/checkpoint-12`, step: 12, isWhole: true },
    { path: `${cwd}/out/checkpoint-15`, step: 15, isWhole: true },
  ]);
  expect(fs.readdirSync(`${cwd}/logs`).filter((name) => name.startsWith("draft"))).toHaveLength(1);
});

test("a job that goes on from a checkpoint of unknown step is not said to repeat", async (context) => {
  needs(context, "pytorch");
  const cwd = folder();
  const run = async (...args) =>
    runAgent(
      ["--log-dir=logs", "--processes-per-node=2", ...args, fixture("chaos/interrupted.py")],
      { cwd, env: launcherEnv("torch") },
    );
  await run();
  fs.rmSync(`${cwd}/logs/ledger-node-0.json`);
  expect((await run()).code).toBe(0);
  expect((await runAgent(["report", "logs"], { cwd })).stdout).toMatch(
    /for at least 0 repeated steps[^]*made steps 1 to 5\n[^]*made steps 1 to 13, counted anew/,
  );
});
