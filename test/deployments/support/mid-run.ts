import { closedGate } from "./gate.ts";
import { launcherMounts } from "./lab.ts";
import { allPrinted, applyExample } from "./namespace.ts";

export const indexed = (index) => `batch.kubernetes.io/job-completion-index=${index}`;

/** Applies a manifest, and gives its pods once every worker is in its first step. */
export async function inMidRun(manifest, ...names) {
  const gate = closedGate();
  const job = await applyExample(manifest, [...launcherMounts("torch"), gate.mount]);
  const pods = await job.pods(...names);
  await allPrinted(pods, "is at the gate");
  return { gate, job, pods };
}
