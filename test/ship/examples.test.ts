// The examples of controllers that the test cluster lacks, and what holds for all examples.
import fs from "node:fs";
import { expect, test } from "vitest";
import { readExample } from "../deployments/support/manifest.ts";
import { runAgent } from "../support/agent.ts";
import { folder, read } from "../support/files.ts";
import { inProject } from "../support/machine.ts";

const EXAMPLES = inProject("docker/examples");

test("every image has a tag, so that Kubernetes does not pull it anew for each pod", () => {
  const images = fs
    .readdirSync(EXAMPLES, { recursive: true })
    .filter((name) => name.endsWith(".yaml"))
    .flatMap((name) => read(EXAMPLES, name).match(/(?<=image: )\S+/g) ?? []);
  expect(images).not.toEqual([]);
  expect(images.filter((image) => !/:\d/.test(image))).toEqual([]);
});

/** The plan of pod 1 of a JobSet's first child Job. */
async function planOfSecondPod(set, group, args, variables = {}) {
  const name = `${set}-${group}-0-1`;
  const hosts = `192.0.2.1 ${name}.${set}.default.svc.cluster.local ${name}\n`;
  const env = { HOSTNAME: name, KUBERNETES_SERVICE_HOST: "127.0.0.1", JOB_COMPLETION_INDEX: 1 };
  const flags = ["--json", "--root", folder({ "etc/hosts": hosts })];
  const options = { cwd: EXAMPLES, env: { ...env, ...variables } };
  return JSON.parse((await runAgent(["print-config", ...flags, ...args], options)).stdout);
}

test("a pod of the JobSet finds its place", async () => {
  const [{ metadata, spec }] = readExample("jobset/jobset.yaml");
  const [{ name, template }] = spec.replicatedJobs;
  const [{ args }] = template.spec.template.spec.containers;
  expect(await planOfSecondPod(metadata.name, name, args)).toMatchObject({
    platform: "jobset",
    nodeRank: 1,
    nodeCount: template.spec.completions,
    masterAddr: "train-workers-0-0.train",
  });
});

test("a pod of the TrainJob finds its place", async () => {
  const [runtime, { metadata, spec }] = readExample("trainjob/job.yaml");
  expect(runtime).toMatchObject({ kind: spec.runtimeRef.kind });
  expect(runtime.metadata.name).toBe(spec.runtimeRef.name);
  const [{ name }] = runtime.spec.template.spec.replicatedJobs;
  const variables = {
    PET_NNODES: spec.trainer.numNodes,
    PET_NPROC_PER_NODE: "auto",
    PET_NODE_RANK: 1,
    PET_MASTER_ADDR: `${metadata.name}-node-0-0.${metadata.name}`,
    PET_MASTER_PORT: 29500,
  };
  expect(await planOfSecondPod(metadata.name, name, spec.trainer.args, variables)).toMatchObject({
    platform: "trainer",
    nodeRank: 1,
    hosts: ["train-node-0-0.train", "train-node-0-1.train"],
  });
});
