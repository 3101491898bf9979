// One real job for each main promise, so that the quick tests see the whole program work.
import { beforeEach, describe, expect, test } from "vitest";
import { exitCodes, loopbackJob } from "../support/agent.ts";
import { allReady, direct, expectEnding, FAULTY, runningJob } from "../support/faults.ts";
import { fixture, launcherEnv, needs } from "../support/machine.ts";
import { expectFinishedJob } from "../support/results.ts";

describe("a bare script, with PyTorch and no flags", () => {
  beforeEach((context) => needs(context, "pytorch"));
  const env = launcherEnv("torch");

  test("trains as one job on two nodes", async () => {
    const { node } = await loopbackJob(2);
    const nodes = [0, 1].map((rank) => node(rank, [fixture("train.py")], { env }));
    await expectFinishedJob(nodes, 2);
  });

  test("ends with the rank that raised, and its error, in both logs", async () => {
    const { nodes, fault } = await runningJob(2, [FAULTY, "--collective"], { env });
    fault(1, "a bad batch");
    await expectEnding(nodes, [202, 1], /rank 1 [^]*RuntimeError: a bad batch/);
  });
});

describe("a job of plain Python", () => {
  beforeEach((context) => needs(context, "python"));

  test("names one first cause on three nodes", async () => {
    const { nodes, fault } = await runningJob(3, direct());
    fault(2, 42);
    await expectEnding(nodes, [202, 202, 42], /rank 2 exited with code 42/);
    expect(nodes[0].output()).toMatch(
      /first cause: .*\n.*what came of the stop:\n {2}ranks 0-1 .*\n$/,
    );
  });

  test("restarts on all nodes, and finishes", async () => {
    const { nodes, fault, finish } = await runningJob(2, direct("--max-restarts", "1"));
    fault(1, 42);
    await allReady(nodes, 1);
    finish();
    expect(await exitCodes(nodes)).toEqual([0, 0]);
  });

  test("lets every rank save when one node is stopped", async () => {
    const { nodes } = await runningJob(2, [...direct(), "--saves"]);
    nodes[1].signal("SIGTERM");
    await exitCodes(nodes);
    for (const [rank, node] of nodes.entries())
      expect(node.output()).toContain(`saved ${rank} after 1 SIGTERM`);
  });
});
