// The shipped sbatch script on a real Slurm of two nodes, with PyTorch.
import fs from "node:fs";
import { execaSync } from "execa";
import { expect, onTestFinished, test } from "vitest";
import { runAgent, start } from "../support/agent.ts";
import { folder, read } from "../support/files.ts";
import { launcherEnv } from "../support/machine.ts";
import { example, labScript } from "./support/lab.ts";
import { expectOneJob } from "./support/results.ts";

const ENDLESS = ["train.py", "--steps=1000000000", "--checkpoint=train.pt"];

async function startSlurm() {
  const state = folder();
  const slurm = start([labScript("slurm.sh"), state]);
  const [, cgroup] = await slurm.printed("^cgroup (.*)\n");
  const [, pid] = await slurm.printed("^ready (\\d+)\n");
  onTestFinished(async () => {
    process.kill(Number(pid), "SIGKILL");
    await slurm.done;
    execaSync("find", [cgroup, "-depth", "-type", "d", "-delete"], { reject: false });
  });

  // A worker awaits its own signal, since one that ends before its node has heard is not listed.
  const script = read(example("train.py"))
    .replace("\nwhile ", '\nprint("training", flush=True)$&')
    .replace("\nos._exit", "\nis_done or told_to_stop.wait()$&");
  const cwd = folder({ "train.py": script });
  const env = {
    ...launcherEnv("torch"),
    GLOO_SOCKET_IFNAME: "eth0",
    SLURM_CONF: `${state}/slurm.conf`,
  };
  const run = (...argv) =>
    start(["nsenter", `--target=${pid}`, "--all", `--wd=${cwd}`, ...argv], { env });
  async function submit(options, args) {
    const sbatch = run(
      "sbatch",
      "--parsable",
      "--wait",
      ...options,
      example("slurm/train.sbatch"),
      ...args,
    );
    const [, id] = await sbatch.printed("^(\\d+)\n");
    const output = `${cwd}/slurm-${id}.out`;
    const tail = start(["tail", "-F", "-n+1", output]);
    return {
      id,
      isTraining: () => tail.printed("^training", 2),
      /** Waits for the job's end. */
      output: () => sbatch.done.then(() => read(output)),
      story: async () => (await runAgent(["report", `${cwd}/logs/${id}`])).stdout,
    };
  }
  return { cwd, run, submit };
}

async function expectSavedAndStopped(job, cwd) {
  const output = await job.output();
  expect(output).toMatch(/^saved step \d+/m);
  expect(output.match(/ranks 0-1 exited within the grace/g) ?? [], output).toHaveLength(2);
  expect(fs.existsSync(`${cwd}/train.pt`)).toBe(true);
  expect(await job.story()).toMatch(/\(2 nodes\) was stopped\. It made 1 attempt/);
  return output;
}

test("a job trains beside another on the same nodes, which is then cancelled and saves", async () => {
  const { cwd, run, submit } = await startSlurm();
  const first = await submit([], ENDLESS);
  await first.isTraining();

  const second = await submit([], ["train.py"]);
  expectOneJob([await second.output()], 2);
  expect(await second.story()).toContain("(2 nodes) succeeded");

  await run("scancel", first.id).done;
  expect(await expectSavedAndStopped(first, cwd)).toContain("CANCELLED");
});

test("at the time limit, the workers save", async () => {
  const { cwd, run, submit } = await startSlurm();
  const job = await submit(["--signal=CONT@1"], ENDLESS);
  await job.isTraining();
  await run("scontrol", "update", `JobId=${job.id}`, "EndTime=now+1").done;
  expect(await expectSavedAndStopped(job, cwd)).toContain("DUE TO TIME LIMIT");
});

test("--signal stops the job before its time limit", async () => {
  const { cwd, run, submit } = await startSlurm();
  const job = await submit([], ENDLESS);
  await job.isTraining();
  await run("scontrol", "update", `JobId=${job.id}`, "EndTime=now+120").done;
  expect(await expectSavedAndStopped(job, cwd)).not.toContain("DUE TO TIME LIMIT");
});
