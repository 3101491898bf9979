// The shipped manifests on a real Kubernetes, with the real launchers, to the end of training.
import { expect, test } from "vitest";
import { launcherMounts } from "./support/lab.ts";
import { indexed } from "./support/mid-run.ts";
import { allPrinted, applyExample, exitCodesOf, logsOf } from "./support/namespace.ts";
import { expectOneJob } from "./support/results.ts";

test("A: Volcano and accelerate, on the host network", async () => {
  const job = await applyExample("volcano/job.yaml", launcherMounts("torch"));
  const pods = await job.pods("vj-sd-worker-0", "vj-sd-worker-1");

  expect(await exitCodesOf(pods)).toEqual([0, 0]);
  expectOneJob(logsOf(pods), 2);
});

test("C: a StatefulSet and DeepSpeed, which holds after training", async () => {
  const job = await applyExample("statefulset/statefulset.yaml", launcherMounts("deepspeed"));
  const pods = await job.pods("bert-training-0", "bert-training-1", "bert-training-2");

  await allPrinted(pods, "holding \\(--hold\\)");
  expectOneJob(logsOf(pods), 3);
  expect(await pods[2].exec("sh", "-c", "cat /tmp/trainagent-*/hostfile")).toBe(
    [0, 1, 2].map((ordinal) => `bert-training-${ordinal}.bert-training slots=1`).join("\n"),
  );
  for (const pod of pods) expect(await pod.restartCount()).toBe(0);
});

test("an init container brings the agent into an image with glibc 2.17", async () => {
  const job = await applyExample("init-container/job.yaml", launcherMounts("deepspeed"));
  const pods = await job.pods(indexed(0), indexed(1));

  expect(await exitCodesOf(pods)).toEqual([0, 0]);
  expectOneJob(logsOf(pods), 2);
});

test("E: a PyTorchJob and a bare script", async () => {
  const job = await applyExample("pytorchjob/job.yaml", launcherMounts("torch"));
  const pods = await job.pods("torchrun-cpu-master-0", "torchrun-cpu-worker-0");

  expect(await exitCodesOf(pods)).toEqual([0, 0]);
  expectOneJob(logsOf(pods), 2);
});
