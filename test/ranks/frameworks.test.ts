// The hook reaches the workers however they are started.
import { expect, test } from "vitest";
import { fixture, needs } from "../support/machine.ts";
import { hookedJob, lineOf, SOON, stallIn } from "../support/progress.ts";

const SCRIPT = fixture("progress/frameworks.py");
const OFFLINE = { HF_HUB_OFFLINE: "1", HF_HUB_DISABLE_TELEMETRY: "1" };

test.for([
  ["accelerate", ["accelerate", "launch", "--cpu", SCRIPT, "accelerate"], "torch", 1],
  [
    "DeepSpeed, with a PyTorch that has no recorder",
    ["deepspeed", SCRIPT, "plain"],
    "deepspeed",
    1,
  ],
  ["torchrun", ["--launcher", "torchrun", SCRIPT, "plain"], "torch", 1],
  ["a script", ["sh", "-c", `python ${SCRIPT} plain; echo done`], "torch", 1],
  ["mp.spawn", ["python", SCRIPT, "spawn"], "torch", 3],
  ["the Trainer", [SCRIPT, "trainer"], "workloads", 1],
  ["Lightning", ["python", SCRIPT, "lightning"], "workloads", 3],
])("a stuck rank is named under %s", async ([, args, launchers, rank], context) => {
  needs(context, "pytorch", "workloads");
  const job = await hookedJob([...SOON, ...args], { launchers, env: OFFLINE });
  expect(await stallIn(job)).toMatch(
    new RegExp(
      `; rank ${rank} \\(node 1\\) has not entered it, .* at ${lineOf("stuck", "frameworks.py")}$`,
    ),
  );
});
