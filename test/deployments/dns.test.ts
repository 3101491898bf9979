// The cache of the cluster's own CoreDNS. The pods are the Indexed Job's, made one by one.
import { expect, test } from "vitest";
import { launcherMounts } from "./support/lab.ts";
import { manifestForLab } from "./support/manifest.ts";
import { allPrinted, exitCodesOf, logsOf, newNamespace } from "./support/namespace.ts";
import { expectOneJob } from "./support/results.ts";

const MASTER = "train-0.train";

const lookUpMaster = (pod) =>
  pod.exec("python", "-c", `import socket; print(socket.gethostbyname("${MASTER}"))`);

async function jobOfTwo(...command) {
  const namespace = await newNamespace();
  const [service, job] = manifestForLab("indexed-job/job.yaml", launcherMounts("torch")).manifest
    .items;
  await namespace.apply(service);
  return {
    async start(rank) {
      const name = `train-${rank}`;
      const spec = { ...structuredClone(job.spec.template.spec), hostname: name };
      spec.containers[0].args = ["--nodes=2", "--max-restarts=1", ...command];
      spec.containers[0].env.push({ name: "JOB_COMPLETION_INDEX", value: String(rank) });
      const metadata = { name, labels: service.spec.selector };
      await namespace.apply({ apiVersion: "v1", kind: "Pod", metadata, spec });
      return namespace.pod(name);
    },
    masterIp: () => namespace.kubectl(["get", "pod/train-0", "--output=jsonpath={.status.podIP}"]),
    /** From node 0's first line to its command's. */
    async secondsToStart() {
      const log = await namespace.kubectl(["logs", "train-0", "--timestamps"]);
      const timeOf = (text) => Date.parse(log.match(`(\\S+) .*${text}`)[1]);
      return (timeOf("] starting") - timeOf("")) / 1000;
    },
  };
}

test("rank 0 comes last, and is then replaced, without a wait for the cache", async (context) => {
  const tell = 'echo "attempt $TRAINAGENT_ATTEMPT has $MASTER_ADDR."; exec sleep 1000';
  const job = await jobOfTwo("sh", "-c", tell);
  const survivor = await job.start(1);
  await survivor.log.printed("no DNS record");

  const first = await job.start(0);
  await allPrinted([first, survivor], "attempt 0 has");
  await context.annotate(`started last: ${await job.secondsToStart()} s`);
  for (const log of logsOf([first, survivor])) expect(log).toContain(`0 has ${MASTER}.`);
  const oldIp = await job.masterIp();

  await first.delete();
  const second = await job.start(0);
  await allPrinted([second, survivor], "attempt 1 has");
  await context.annotate(`replaced: ${await job.secondsToStart()} s`);
  const newIp = await job.masterIp();
  // Once the cache has expired, the name is as good as the address.
  const [, given] = await survivor.log.printed("attempt 1 has (.*)\\.$");
  const usual = await lookUpMaster(survivor);
  await context.annotate(`a plain look-up still gives the old address: ${usual === oldIp}`);
  expect(usual === oldIp ? [newIp] : [newIp, MASTER]).toContain(given);
});

test("torchrun trains although another program has hidden rank 0's name", async () => {
  const job = await jobOfTwo("--launcher=torchrun", "train.py");
  const early = await job.start(1);
  await expect(lookUpMaster(early)).rejects.toThrow("Name or service not known");

  const pods = [await job.start(0), early];
  await allPrinted(pods, "starting: ");
  for (const log of logsOf(pods)) expect(log).toContain(`--master_addr=${await job.masterIp()} `);
  expect(await exitCodesOf(pods)).toEqual([0, 0]);
  expectOneJob(logsOf(pods), 2);
});
