// The ledger in real jobs: a bare loop on two nodes, with a fault at a chosen step or in a save.
import fs from "node:fs";
import { beforeEach, expect, test } from "vitest";
import { exitCodes, loopbackJob, runAgent } from "../support/agent.ts";
import { folder, read } from "../support/files.ts";
import { fixture, launcherEnv, needs } from "../support/machine.ts";

beforeEach((context) => needs(context, "pytorch", "workloads"));

const LOOP = fixture("checkpoints/loop.py");
const RESUMES = [LOOP, "--resume_from_checkpoint=latest"];
const FLAGS = ["--log-dir=logs", "--restart-delay=0", "--max-restarts=4"];
const KILL = "os.kill(os.getpid(), 9)";
const KILL_POD = `os.kill(os.getppid(), 9); ${KILL}`;

async function jobIn(cwd) {
  const { node } = await loopbackJob(2);
  return (rank, args) => node(rank, args, { cwd, env: launcherEnv("torch") });
}

async function run(args, cwd) {
  const node = await jobIn(cwd);
  const nodes = [0, 1].map((rank) => node(rank, typeof args === "function" ? args(rank) : args));
  return { codes: await exitCodes(nodes), logs: nodes.map((each) => each.output()) };
}

const beginnings = (log) => [...log.matchAll(/^begins at (\d+)/gm)].map(([, step]) => Number(step));
const reportOf = (cwd, nodeRank, attempt) => {
  const name = fs
    .readdirSync(`${cwd}/logs`)
    .find((each) => each.match(/\d+/g)?.join() === `${nodeRank},${attempt}`);
  return JSON.parse(read(cwd, "logs", name));
};

test("a late lack of memory is restarted, and the same error at the same step is not", async () => {
  const cwd = folder({
    "fault-1-step-15": "raise RuntimeError('CUDA out of memory. Tried to allocate 2.00 MiB')",
    "fault-1-step-25-always": "raise LookupError('no such stage')",
  });
  const { codes, logs } = await run([...FLAGS, ...RESUMES], cwd);
  expect([codes, beginnings(logs[0])]).toEqual([
    [202, 1],
    [0, 10, 20],
  ]);
  for (const log of logs) expect(log).toContain("twice with the same error after step 25");
  // Node 1 saves nothing itself.
  expect(reportOf(cwd, 1, 1)).toMatchObject({
    firstStep: 11,
    lastStep: 25,
    checkpoints: [{ path: `${cwd}/out/checkpoint-20`, step: 20, isWhole: true }],
  });
});

test("an unknown error before the first step is tried only twice", async () => {
  const cwd = folder({ "fault-0-start-always": "raise ValueError('no such split')" });
  const { codes, logs } = await run([...FLAGS, LOOP], cwd);
  expect([codes, beginnings(logs[0])]).toEqual([
    [1, 202],
    [0, 0],
  ]);
});

test("a script that starts from scratch is stopped before it saves, and the fix works", async () => {
  const cwd = folder({ "fault-1-step-25": KILL });
  const { codes, logs } = await run([...FLAGS, LOOP], cwd);
  expect(codes).toEqual([65, 65]);
  for (const log of logs)
    expect(log).toMatch(
      /check resume failed: .*checkpoint-20.*\n.*--resume_from_checkpoint latest/,
    );
  expect(fs.statSync(`${cwd}/out/checkpoint-10/model.pt`).mtimeMs).toBeLessThan(
    Date.parse(reportOf(cwd, 0, 0).endedAt),
  );

  const mended = await run([...FLAGS, ...RESUMES], cwd);
  expect([mended.codes, beginnings(mended.logs[0])]).toEqual([[0, 0], [20]]);
  expect(reportOf(cwd, 0, 0).firstStep).toBe(21);
  expect(fs.readdirSync(`${cwd}/logs`).join()).not.toContain("ledger");
});

test("without --log-dir the ledger outlives node 0, and --skip-check lets a script start anew", async () => {
  const cwd = folder({ "fault-0-step-25": `import time; print('stands'); time.sleep(600)` });
  const node = await jobIn(cwd);
  const args = ["--max-restarts=1", LOOP];
  const [first, other] = [node(0, args), node(1, args)];
  await first.printed("^stands");
  first.signal("SIGTERM");
  await first.done;
  expect(await exitCodes([node(0, args), other])).toEqual([65, 65]);

  const anew = folder({ "fault-1-step-25": KILL });
  const { codes, logs } = await run([...FLAGS, "--skip-check=resume", LOOP], anew);
  expect([codes, beginnings(logs[0])]).toEqual([
    [0, 0],
    [0, 0],
  ]);
});

test("a torn checkpoint is renamed, also after its pod was killed, and the weights are right", async () => {
  const holdsUntilStored = `import time
while '"step":30,"state":"open"' not in Path("logs/ledger-node-0.json").read_text(): time.sleep(0.01)
`;
  const cwd = folder({ "fault-0-save-20": KILL, "fault-0-save-30": holdsUntilStored + KILL_POD });
  const args = [...FLAGS, "--auto-resume", "--peer-timeout=10s", ...RESUMES];
  const node = await jobIn(cwd);
  const [first, other] = [node(0, args), node(1, args)];
  await first.done;
  expect(first.output()).toContain(
    `${cwd}/out/checkpoint-20 is torn: rank 0 died while it saved; it is now ${cwd}/out/torn-checkpoint-20`,
  );
  const second = node(0, args);
  expect(await exitCodes([second, other])).toEqual([0, 0]);
  expect(beginnings(other.output())).toEqual([0, 10, 20]);
  expect(fs.readdirSync(`${cwd}/out`).filter((name) => name.startsWith("torn"))).toEqual([
    "torn-checkpoint-20",
    "torn-checkpoint-30",
  ]);

  const plain = await run(["--no-worker-hook", LOOP], folder());
  const weightsIn = (log) => /^weights .*/m.exec(log)[0];
  expect(weightsIn(second.output())).toBe(weightsIn(plain.logs[0]));
});

test("nodes that run the same training apart fail, and a sweep passes", async () => {
  const same = await run([...FLAGS, LOOP, "--alone", "--steps=3"], folder());
  expect(same.codes).toEqual([65, 65]);
  for (const log of same.logs) expect(log).toMatch(/check one-world failed: nodes 0-1 .*\n.*fix: /);

  const sweep = await run((rank) => [LOOP, "--alone", `--lr=0.${rank + 1}`], folder());
  expect(sweep.codes).toEqual([0, 0]);
  expect(sweep.logs[0]).toContain("if that is not a sweep");
});

test("a sweep may differ in the optimizer alone", async () => {
  const cwd = folder({ "fault-1-start": "optimizer.defaults['weight_decay'] = 0.1" });
  expect((await run([LOOP, "--alone", "--steps=3"], cwd)).codes).toEqual([0, 0]);
});

test("a script's launch for one node fails with the advice of --intercept, which mends it", async () => {
  const line = `torchrun --nnodes 1 --node_rank 0 --master_port $((MASTER_PORT + 9000 + NODE_RANK)) ${LOOP} --steps 5`;
  const cwd = folder({ "run.sh": `#!/bin/sh\n${line}\n` });
  const { codes, logs } = await run(["./run.sh"], cwd);
  expect(codes).toEqual([65, 65]);
  expect(logs[1]).toMatch(/check one-world failed.*\n {2}fix: add --intercept/);
  expect((await run(["--intercept", "./run.sh"], cwd)).codes).toEqual([0, 0]);
});

test.for(["", "1"])(
  "the ledger sees each way to save, and changes no weight, graph or traceback (compiled optimizer: %j)",
  async (COMPILES_OPTIMIZER) => {
    const cwd = folder();
    const env = { ...launcherEnv("workloads"), COMPILES_OPTIMIZER };
    const script = fixture("checkpoints/saving_ways.py");
    const plain = await runAgent(["--no-worker-hook", script], { env });
    const watched = await runAgent(["--log-dir=logs", script], { cwd, env });
    expect([plain.code, watched.code]).toEqual([0, 0]);
    const withoutAddresses = ({ stdout }) => stdout.replace(/0x\w+/g, "");
    expect(withoutAddresses(watched)).toBe(withoutAddresses(plain));
    const report = reportOf(cwd, 0, 0);
    expect(report.checkpoints.map(({ path, step, isWhole }) => [path, step, isWhole])).toEqual([
      [`${cwd}/last.pt`, 1, true],
      [`${cwd}/opened.pt`, 2, true],
      [`${cwd}/model.safetensors`, 3, true],
      [`${cwd}/sharded`, 4, true],
      [`${cwd}/failed.pt`, 5, false],
    ]);
    if (!COMPILES_OPTIMIZER) expect(report.lastStep).toBe(6);
  },
);

test.for([
  ["folds", 60],
  ["warm_up", 63],
  ["by_numpy", 30],
  ["by_update", 30],
  ["dump", 30],
  ["gan", 30],
])("a healthy script is restarted, and its steps are counted: %s", async ([shape, lastStep]) => {
  const cwd = folder();
  const args = [...FLAGS, fixture("checkpoints/shapes.py"), shape];
  const { code } = await runAgent(args, { cwd, env: launcherEnv("workloads") });
  expect([code, reportOf(cwd, 0, 1).lastStep]).toEqual([0, lastStep]);
});

test("a copy of the weights from one model to another is no resume", async () => {
  const args = [...FLAGS, fixture("checkpoints/shapes.py"), "with_teacher"];
  const { code, stderr } = await runAgent(args, { cwd: folder(), env: launcherEnv("workloads") });
  expect(code).toBe(65);
  expect(stderr).toMatch(/started from scratch, although \S+last.pt holds step 30/);
});
