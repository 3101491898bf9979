// Real failures of real workers, and what the report makes of them.
import fs from "node:fs";
import { beforeEach, describe, expect, test } from "vitest";
import { exitCodes, startAgent } from "../support/agent.ts";
import { folder, read } from "../support/files.ts";
import { AGENT, launcherEnv, needs, SYSTEM_PATH } from "../support/machine.ts";
import { asPid1 } from "../support/pods.ts";
import { hookedJob } from "../support/progress.ts";
import { nvidiaSmi } from "../support/tools.ts";

beforeEach((context) => needs(context, "pytorch", "python"));

const JOIN = `import logging, sys, torch, torch.distributed as dist
dist.init_process_group("gloo")
rank = dist.get_rank()
dist.barrier()
`;
const jobOf = (script, perNode) =>
  hookedJob(["--launcher=torchrun", "train.py"], { perNode, files: { "train.py": JOIN + script } });
const firstReport = (cwd) => JSON.parse(read(cwd, "report-node-0-attempt-0.json"));
const RETRYING = ["--max-restarts", "1", "--log-dir", "."];

describe("under torchrun", () => {
  test("ranks that all fail alike are not blamed on a node", async () => {
    // Each has raised before any exits, so that none is stopped first.
    const job = await jobOf(
      `import atexit
atexit.register(dist.barrier)
torch.nn.Linear(4, 2)(torch.ones(rank + 1, 3))`,
      2,
    );
    await exitCodes(job.nodes);
    expect(await job.logged("first cause")).toMatch(/cause: all ranks failed alike: .* code 1$/);
    const { firstCause } = job.report(1);
    expect(firstCause).toMatchObject({ isOnAllRanks: true, meaning: null });
    expect(firstCause.lines.join("\n")).toMatch(/train\.py", line 7[^]*cannot be multiplied/);
  });

  // The second closes its connections, and then takes long to exit.
  test.for([
    [1, "pass"],
    [
      2,
      "dist.destroy_process_group(); slow = type('', (), {'__del__': lambda _, sleep=__import__('time').sleep: sleep(99)})()",
    ],
  ])("a rank that logs and exits with 0 is the culprit, of %i a node", async ([count, ending]) => {
    const last = 2 * count - 1;
    const job = await jobOf(
      `if rank == ${last}:
    try:
        {}["labels"]
    except KeyError:
        logging.exception("the step failed")
        ${ending}
        sys.exit(0)
dist.barrier()`,
      count,
    );
    expect(await exitCodes(job.nodes)).toContain(1);
    expect(await job.logged("first cause")).toMatch(/node 1 .* logged an exception and exited/);
    const { firstCause } = job.report(0);
    expect(firstCause).toMatchObject({ rank: last, exitCode: 0, isOnAllRanks: false });
    expect(firstCause.lines).toContain("KeyError: 'labels'");
  });
});

describe("a torch.save that fails", () => {
  test("on a full disk is named as that, and not restarted", async (context) => {
    needs(context, "root");
    const script = `import torch\ntorch.save(torch.ones(2**20), "out/model.pt")`;
    const cwd = folder({ "train.py": script, "out/.keep": "" });
    const setUp = "mount -t tmpfs -o size=1m out out";
    await asPid1([AGENT, ...RETRYING, "train.py"], { cwd, setUp, env: launcherEnv("torch") }).done;
    const { restart, firstCause } = firstReport(cwd);
    expect([restart, firstCause.signature]).toEqual([false, "disk-full"]);
    expect(firstCause.lines.at(-1)).toMatch(/the volume of .*out\/model\.pt has 0 KiB left/);
  });

  test("with room on the disk is not", async () => {
    const script = `import os, resource, signal, torch
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
if os.environ["TRAINAGENT_ATTEMPT"] == "0":
    torch.save(torch.ones(2**20), "model.pt")`;
    const cwd = folder({ "train.py": script });
    const args = [...RETRYING, "--launcher", "direct", "train.py"];
    expect((await startAgent(args, { cwd, env: launcherEnv("torch") }).done).code).toBe(0);
    expect(firstReport(cwd).firstCause.signature).toBe("write-failed");
  });
});

test.for([
  ["healthy", "41, 0, [N/A], 0, No", true],
  ["in need of a reset", "41, [GPU requires reset], [N/A], 2, No", false],
])("after an ECC error, a GPU that is %s decides on the restart", async ([, row, restart]) => {
  const script = `import os
if os.environ["TRAINAGENT_ATTEMPT"] == "0":
    os.rename("after", "bin/nvidia-smi")
    raise RuntimeError("CUDA error: uncorrectable ECC error encountered")`;
  const after = nvidiaSmi(1, { rows: { 0: row } })["bin/nvidia-smi"];
  const cwd = folder({ ...nvidiaSmi(1), after, "train.py": script });
  fs.chmodSync(`${cwd}/after`, 0o755);
  const env = { PATH: `${cwd}/bin:${SYSTEM_PATH}`, TRAINAGENT_ACCELERATOR: "nvidia" };
  await startAgent([...RETRYING, "python3", "train.py"], { cwd, env }).done;
  const report = firstReport(cwd);
  expect(report).toMatchObject({ restart, firstCause: { signature: "device-fault" } });
  expect(report.firstCause.lines.at(-1).includes("GPU 0 requires a reset")).toBe(!restart);
});
