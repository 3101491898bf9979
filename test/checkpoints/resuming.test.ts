// Runs resuming/test_*.py, which stop, crash and resume real Trainers in one process.
import { expect, test } from "vitest";
import { start } from "../support/agent.ts";
import { inProject, launcherEnv, needs } from "../support/machine.ts";

test.for(["transformers", "lightning"])(
  "a resumed run of %s is the same run",
  async (name, context) => {
    needs(context, "workloads");
    const env = {
      ...launcherEnv("workloads"),
      HF_HUB_OFFLINE: "1",
      PYTHONPATH: inProject("agent/python"),
      PYTHONDONTWRITEBYTECODE: "1",
    };
    const argv = [
      "python",
      "-m",
      "unittest",
      "discover",
      inProject("test/checkpoints/resuming"),
      "-p",
      `test_${name}.py`,
    ];
    const { code, stderr } = await start(argv, { env }).done;
    expect(stderr).toMatch(/^Ran [1-9].*\n\nOK$/m);
    expect(code).toBe(0);
  },
);
