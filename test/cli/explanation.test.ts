import { describe, expect, test } from "vitest";
import { exitCodes, loopbackJob, runAgent, start } from "../support/agent.ts";
import { fileWith, folder } from "../support/files.ts";

const explain = async (args, env) => {
  const { stdout, stderr } = await runAgent(["print-config", "--json", ...args], { env });
  return { ...JSON.parse(stdout), shown: stdout + stderr };
};

describe("print-config says", () => {
  const job = { RANK: 1, MASTER_ADDR: "head" };

  test("why it chose the platform, and which source lost to which", async () => {
    const env = { VC_TASK_INDEX: 1, VC_WORKER_HOSTS: "a,b", MASTER_PORT: 1, TRAINAGENT_GRACE: 1 };
    const args = ["print-config", "--master-port", "2", "--grace", "2"];
    const [, why] = /^why\n((?: .*\n)+)/m.exec((await runAgent(args, { env })).stdout);
    expect(why).toContain("the platform is volcano because this container has VC_TASK_INDEX");
    expect(why).toContain("master port: 2 (--master-port) wins over 1 (MASTER_PORT)");
    expect(why).toContain("grace: 2 (--grace) wins over 1 (TRAINAGENT_GRACE)");
  });

  test.for([
    [{ WORLD_SIZE: 2 }, "WORLD_SIZE=2 is read as nodes"],
    [{ WORLD_SIZE: 16, LOCAL_WORLD_SIZE: 8 }, "WORLD_SIZE=16 is read as processes"],
    [
      { WORLD_SIZE: 16, NNODES: 2 },
      "WORLD_SIZE=16 is not used, since the node count is 2 (NNODES)",
    ],
  ])("how it read %j", async ([env, sentence]) => {
    expect((await explain([], { ...job, ...env })).explanation.join()).toContain(sentence);
  });

  test("each time limit as it would be typed", async () => {
    const { stdout } = await runAgent(["print-config", "--peer-timeout=off"]);
    for (const name of ["peer-timeout", "restart-reset", "save-every", "stall-timeout"])
      expect(stdout).toMatch(new RegExp(`^${name} +off `, "m"));
    expect(stdout).not.toMatch(/Infinity|\s\d+000\s/);
  });
});

test.for([
  [1, false],
  [2, true],
])("a run with %i processes a node says how it read WORLD_SIZE=2: %s", async ([count, isSaid]) => {
  const { node } = await loopbackJob(2);
  const nodes = [0, 1].map((rank) => node(rank, [`--processes-per-node=${count}`, "true"]));
  expect(await exitCodes(nodes)).toEqual([0, 0]);
  expect(nodes[0].output().includes("WORLD_SIZE=2 is read as nodes")).toBe(isSaid);
});

describe("a pod's saved environment", () => {
  const POD = {
    KUBERNETES_SERVICE_HOST: "127.0.0.1",
    HOSTNAME: "bert-1",
    WORLD_SIZE: 3,
    MASTER_ADDR: "bert-0.bert",
    TRAINAGENT_ENV_SCRIPT: "/only/in/the/pod.sh",
    PS1: `"it's #1`,
    NOTE: "first line\n\n  NNODES=9\nlast line",
    CERTIFICATE: "-----BEGIN KEY-----\nabc\nhunter2==\n-----END KEY-----",
  };
  async function save() {
    const script = "f() { cat <<END\nNNODES=8\nEND\n}; export -f f; env";
    const { stdout } = await start(["bash", "-c", script], { env: POD }).done;
    // With -t, kubectl's lines end in CRLF.
    return fileWith(stdout.replaceAll("\n", "\r\n"));
  }

  test("is explained on a laptop as that pod", async () => {
    const report = await explain(["--dotenv", await save(), "x.py"], { HOSTNAME: "laptop-2" });
    expect(report).toMatchObject({
      platform: "statefulset",
      nodeRank: 1,
      nodeCount: 3,
      hosts: ["bert-0.bert", "bert-1.bert", "bert-2.bert"],
    });
    expect(report.shown).toContain("/only/in/the/pod.sh");
    expect(report.shown).toContain("--root");
    expect(report.shown).not.toMatch(/hunter2|BASH_FUNC|not on PATH/);
  });

  test("is refused by a run, with its line", async () => {
    const { code, stderr } = await runAgent(["--dotenv", await save(), "true"]);
    expect([code, stderr]).toEqual([64, expect.stringMatching(/line \d+: /)]);
  });

  test("never renames a container that runs", async () => {
    const saved = fileWith("KUBERNETES_SERVICE_HOST=127.0.0.1\nHOSTNAME=bert-1\n");
    const args = ["--dotenv", saved, "--bypass", "printenv", "HOSTNAME"];
    expect((await runAgent(args, { env: { HOSTNAME: "own" } })).stdout).toBe("own\n");
  });
});

describe("SageMaker's word `train`", () => {
  const run = (args, env = {}, files = {}) => {
    const config = '{"current_host": "algo-1", "hosts": ["algo-1"]}';
    const cwd = folder({ "opt/ml/input/config/resourceconfig.json": config, ...files });
    return runAgent(["--root", cwd, ...args], { cwd, env });
  };

  test("gives way to the command setting, or to the command in ENTRYPOINT", async () => {
    expect((await run(["train"], { TRAINAGENT_COMMAND: "echo set" })).stdout).toBe("set\n");
    expect((await run(["echo", "train", "train"])).stdout).toBe("train\n");
  });

  test("alone runs the image's own train program, or says what to set", async () => {
    const program = { "bin/train": "#!/bin/sh\necho own" };
    expect((await run(["train"], { PATH: "bin:/usr/bin:/bin" }, program)).stdout).toBe("own\n");
    const { code, stderr } = await run(["train"]);
    expect([code, stderr]).toEqual([64, expect.stringContaining("TRAINAGENT_COMMAND")]);
  });

  test("is the user's own anywhere else", async () => {
    expect((await runAgent(["echo", "train"])).stdout).toBe("train\n");
    expect((await run(["echo", "train"], { SM_HOSTS: '["algo-1"]' })).stdout).toBe("train\n");
  });
});
