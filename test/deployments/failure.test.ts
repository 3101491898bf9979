import { expect, test } from "vitest";
import { runAgent } from "../support/agent.ts";
import { indexed, inMidRun } from "./support/mid-run.ts";
import { exitCodesOf } from "./support/namespace.ts";

test("kubectl describe and the report show the same first cause of a failed job", async () => {
  const { gate, job, pods } = await inMidRun("indexed-job/job.yaml", indexed(0), indexed(1));

  gate.failRank(1);
  await pods[0].log.printed("rank 0 got SIGTERM");
  // Rank 0 now runs into a collective without its peer, and fails with an error of its own.
  gate.open();

  expect(await exitCodesOf(pods)).toEqual([202, 42]);
  const descriptions = await Promise.all(pods.map((pod) => pod.describe()));
  const causes = descriptions.map((text) => text.match(/first cause: .*/)?.[0]);
  expect(causes[0]).toMatch(/(?=.*node 1\b)(?=.*rank 1\b)(?=.*\b42\b)/);
  expect(causes[1]).toBe(causes[0]);
  for (const text of descriptions) expect(text).toContain("ValueError: a bad batch");

  const { stdout } = await runAgent(["report", `${job.claims}/logs`]);
  // The same error twice, before any step of an optimizer, ends the job.
  expect(stdout).toMatch(/^Job train \(2 nodes\) failed\. It made 2 attempts/);
  expect(stdout).toContain(causes[0]);
});
