import { expect, test } from "vitest";
import { indexed, inMidRun } from "./support/mid-run.ts";
import { allPrinted, exitCodesOf, logsOf } from "./support/namespace.ts";
import { expectOneJob } from "./support/results.ts";

test("rank 0's pod is deleted: its workers save, its replacement rejoins, and the job finishes", async () => {
  const { gate, job, pods } = await inMidRun("indexed-job/job.yaml", indexed(0), indexed(1));
  const [deleted, survivor] = pods;

  const gone = deleted.delete();
  await allPrinted(pods, "rank \\d got SIGTERM");
  gate.open();
  await Promise.all([gone, deleted.log.printed("saved step 1$")]);
  const finishers = [await job.pod(indexed(0)), survivor];

  expect(await exitCodesOf(finishers)).toEqual([0, 0]);
  await job.waitFor("job/train", "condition=Complete");
  for (const log of logsOf(finishers)) expect(log).toMatch(/attempt 1[^]*resumes after step 1\n/);
  expectOneJob(logsOf(finishers), 2);
});
