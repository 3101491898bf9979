import { expect, test } from "vitest";
import { indexed, inMidRun } from "./support/mid-run.ts";
import { exitCodesOf, logsOf } from "./support/namespace.ts";
import { expectOneJob } from "./support/results.ts";

test("an Indexed Job trains to the end, undisturbed by kubectl exec", async () => {
  const { gate, job, pods } = await inMidRun("indexed-job/job.yaml", indexed(0), indexed(1));

  for (const [nodeRank, pod] of pods.entries()) {
    const ask = async (command) => JSON.parse(await pod.exec("trainagent", command, "--json"));
    expect(await ask("doctor")).toMatchObject({ ok: true });
    expect(await ask("status")).toMatchObject({ pid: 1, phase: "training", nodeRank, attempt: 0 });
  }
  gate.open();

  expect(await exitCodesOf(pods)).toEqual([0, 0]);
  await job.waitFor("job/train", "condition=Complete");
  expectOneJob(logsOf(pods), 2);
  expect(logsOf(pods).join()).not.toContain("[trainagent] warning");
});
