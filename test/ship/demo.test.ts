import { expect, test } from "vitest";
import { start } from "../support/agent.ts";
import { inProject, launcherEnv, needs, SYSTEM_PATH } from "../support/machine.ts";

const RESUMED = /resuming after step 40\n[^]*saved step 100; the weight is 2.000\n/;

test.for([
  [
    "PyTorch",
    ["pytorch"],
    launcherEnv("torch").PATH,
    [/stalled for .*rank 2 .*read_sample/, RESUMED, /for 10 repeated steps[^]*Goodput/],
  ],
  [
    "only Python",
    ["python"],
    SYSTEM_PATH,
    [/the job hung.*s: rank 2 is in read_sample/, RESUMED, /Time lost/],
  ],
  ["only Node", [], "/nowhere", [/Install PyTorch/, /the sum is 6/]],
])("the demo runs with %s", async ([, needed, PATH, shown], context) => {
  needs(context, ...needed);
  const demo = start([process.execPath, inProject("docs/demo/run.js")], { env: { PATH } });
  const { code, stdout } = await demo.done;
  for (const pattern of shown) expect(demo.output()).toMatch(pattern);
  expect(stdout).toMatch(/\(3 nodes\) succeeded/);
  expect(code).toBe(0);
});
