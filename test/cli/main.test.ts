import fs from "node:fs";
import { describe, expect, test } from "vitest";
import { SETTING_KEYS, settingName } from "../../agent/settings/declaration.ts";
import manifest from "../../package.json";
import { runAgent, start } from "../support/agent.ts";
import { folder } from "../support/files.ts";
import { AGENT, needs, SYSTEM_PATH } from "../support/machine.ts";
import { nvidiaSmi, tool } from "../support/tools.ts";

const VOLCANO = { VC_TASK_INDEX: 1, VC_WORKER_HOSTS: "vj-worker-0.vj,vj-worker-1.vj" };

function withTools(files, env = {}) {
  const cwd = folder(files);
  return {
    cwd,
    env: { PATH: `${cwd}/bin:${SYSTEM_PATH}`, TRAINAGENT_ACCELERATOR: "nvidia", ...env },
  };
}

test("--help has every setting and examples, and --version the version", async () => {
  const { code, stdout } = await runAgent(["--help"]);
  expect(code).toBe(0);
  for (const key of SETTING_KEYS) expect(stdout).toContain(`--${settingName(key)} `);
  expect(stdout).toMatch(/Examples:\n {2}trainagent train\.py/);
  expect(await runAgent(["--version"])).toMatchObject({
    code: 0,
    stdout: `${manifest.version}\n`,
    stderr: "",
  });
});

test("help with a command's name prints its usage, and does not run it", async () => {
  const { code, stdout, stderr } = await runAgent(["help", "status"]);
  expect([code, stderr]).toEqual([0, ""]);
  expect(stdout).toMatch(/^trainagent status \[--json\]\n/);
});

test.for([[[]], [["--nodes", "two", "true"]], [["--nodes", "2", "true"]]])(
  "%j exits 64 with a fix and no stack",
  async ([args]) => {
    const { code, stderr } = await runAgent(args);
    expect(code).toBe(64);
    expect(stderr).toMatch(/^\[trainagent\] error: .*\n {2}fix: /);
    expect(stderr).not.toMatch(/^\s+at /m);
  },
);

test("the executable runs alone, without Node or its addon beside it", async (context) => {
  needs(context, "executable");
  const cwd = folder();
  fs.copyFileSync(AGENT, `${cwd}/trainagent`);
  const argv = ["./trainagent", "--quiet", "/bin/sh", "-c", "echo alone >/dev/stdout"];
  const result = await start(argv, { cwd, env: { PATH: "/nowhere" } }).done;
  expect(result).toMatchObject({ code: 0, stdout: "alone\n", stderr: "" });
});

describe("print-config", () => {
  test("--json has the values, their sources, the command and the files, and writes nothing", async () => {
    const options = withTools(nvidiaSmi(4), VOLCANO);
    const { code, stdout } = await runAgent(
      ["print-config", "--json", "--work-dir", "w", "--launcher=torchrun", "train.py", "007"],
      options,
    );
    const work = `${options.cwd}/w/trainagent-vj-node-1`;

    expect(code).toBe(0);
    expect(JSON.parse(stdout)).toMatchObject({
      platform: "volcano",
      nodeRank: 1,
      nodeCount: 2,
      processesPerNode: 4,
      masterAddr: "vj-worker-0.vj",
      masterPort: 29500,
      hosts: ["vj-worker-0.vj", "vj-worker-1.vj"],
      accelerator: { kind: "nvidia", count: 4 },
      sources: { nodeRank: "VC_TASK_INDEX", processesPerNode: "nvidia-smi", masterPort: "default" },
      command:
        "torchrun --nnodes=2 --node_rank=1 --master_addr=vj-worker-0.vj --master_port=29500 --nproc_per_node=4 train.py 007".split(
          " ",
        ),
      env: { NODE_RANK: "1", TRAINAGENT_HOSTFILE: `${work}/hostfile` },
      files: { [`${work}/hostfile`]: "vj-worker-0.vj slots=4\nvj-worker-1.vj slots=4\n" },
    });
    expect(JSON.parse(stdout).env).not.toHaveProperty("PATH");
    expect(fs.readdirSync(options.cwd)).toEqual(["bin"]);
  });

  test("shows the very command that a run starts", async () => {
    const options = withTools({
      ...nvidiaSmi(2),
      "bin/accelerate": '#!/bin/sh\necho accelerate "$@"',
      "x.py": "",
    });
    const args = ["--work-dir", "w", "accelerate", "launch", "x.py"];
    const { command } = JSON.parse(
      (await runAgent(["print-config", "--json", ...args], options)).stdout,
    );
    expect((await runAgent(args, options)).stdout).toBe(`${command.join(" ")}\n`);
  });

  test("as text names each source", async () => {
    const { stdout } = await runAgent(["print-config", "--grace", "1m", "sh", "-c", "a b"], {
      env: VOLCANO,
    });
    expect(stdout).toMatch(/^node-rank +1 +VC_TASK_INDEX$/m);
    expect(stdout).toMatch(/^grace +1m +--grace$/m);
    expect(stdout).toContain("sh -c 'a b'");
  });

  test("--format prints one file, or variables that a shell reads back as they are", async () => {
    const cwd = folder({ "job.env": `PROMPT="it's $(touch owned); x"` });
    const print = async (format) =>
      (
        await runAgent(["print-config", "--dotenv", "job.env", "--format", format], {
          cwd,
          env: VOLCANO,
        })
      ).stdout;
    expect(await print("hostfile")).toBe("vj-worker-0.vj slots=1\nvj-worker-1.vj slots=1\n");
    expect(await print("accelerate")).toContain("machine_rank: 1\n");
    const shell = start(["sh", "-c", `${await print("env")}\necho "$NODE_RANK $PROMPT"`]);
    expect((await shell.done).stdout).toBe("1 it's $(touch owned); x\n");
  });

  test.for([[[]], [["--json"]], [["--format", "env"]]])("%j shows no secret", async ([format]) => {
    const cwd = folder({
      "job.env": "HF_TOKEN=hunter2\nPROXY=http://me:hunter2@proxy",
      "set.sh": "export WANDB_API_KEY=hunter2",
    });
    const line = [
      "x.py",
      "--hub_token",
      "hunter2",
      "--api-key=hunter2",
      "--run",
      "X=1 GH_PAT=hunter2 git clone https://hunter2@host --token hunter2",
    ];
    const args = [
      "print-config",
      "--dotenv",
      "job.env",
      "--env-script",
      "set.sh",
      ...format,
      ...line,
    ];
    const { stdout, stderr } = await runAgent(args, { cwd });
    expect(stdout + stderr).not.toContain("hunter2");
    expect(stdout).toMatch(/HF_TOKEN[^]*WANDB_API_KEY|WANDB_API_KEY[^]*HF_TOKEN/);
  });

  test("still prints when the vendor's tool fails", async () => {
    const { code, stdout } = await runAgent(
      ["print-config", "--json"],
      withTools(tool("nvidia-smi", "No devices were found", 6)),
    );
    expect([code, JSON.parse(stdout).accelerator]).toEqual([0, { kind: "nvidia", count: null }]);
  });
});

describe("doctor", () => {
  test("exits 1 on a failure, and says the fix", async () => {
    const { code, stdout } = await runAgent(
      ["doctor"],
      withTools(tool("nvidia-smi", "No devices were found", 6)),
    );
    expect(code).toBe(1);
    expect(stdout).toMatch(
      /^fail +accelerator-devices +nvidia-smi .*No devices were found\n +fix: request GPUs/m,
    );
  });

  test("runs the other checks without a topology, and --strict fails on that warning", async () => {
    const options = withTools(nvidiaSmi(2), { RANK: 1 });
    const { code, stdout } = await runAgent(["doctor", "--json"], options);
    expect(code).toBe(0);
    expect(JSON.parse(stdout)).toMatchObject({
      ok: true,
      accelerator: { kind: "nvidia", count: 2 },
    });
    expect(JSON.parse(stdout).checks.slice(0, 2)).toMatchObject([
      { id: "topology", status: "warn", fix: expect.stringContaining("TRAINAGENT_NODES") },
      { id: "accelerator-devices", status: "ok", message: "2 GPUs: Test GPU", fix: null },
    ]);
    expect((await runAgent(["doctor", "--strict"], options)).code).toBe(1);
  });
});
