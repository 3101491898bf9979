// Unchanged scripts under --fault-tolerant. KILLS=10 is the full size.
import fs from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { beforeEach, expect, test } from "vitest";
import { childrenOf, exitCodes, loopbackJob, startAgent } from "../support/agent.ts";
import { folder, read } from "../support/files.ts";
import { fixture, launcherEnv, needs } from "../support/machine.ts";
import { randomFrom } from "../support/random.ts";

beforeEach((context) => needs(context, "workloads"));

const KILLS = Number(process.env.KILLS ?? 1);
const FAILED = "an extra save failed, and the training goes on: OSError";
const LONG = { timeout: 180_000 * (KILLS + 2) };
const FLAGS = ["--fault-tolerant", "--save-every=0.3s", "--restart-delay=0"];
const env = { ...launcherEnv("workloads"), HF_HUB_OFFLINE: "1", HF_HUB_DISABLE_TELEMETRY: "1" };

const script = (name, ...args) => [fixture(`checkpoints/${name}.py`), ...args.map(String)];
const stepsOf = (node) => [...node.output().matchAll(/^step (\d+)$/gm)].map(([, n]) => Number(n));
const namesIn = (...parts) => fs.readdirSync(parts.join("/")).sort();
const withFailingSave = () => folder({ "fail-next-save": "" });
const kill = (node) => process.kill(childrenOf(node.child.pid)[0], "SIGKILL");

async function startJob(args, cwd) {
  const { node } = await loopbackJob(2);
  const start = (rank) => node(rank, args, { cwd, env });
  return { nodes: [start(0), start(1)], start };
}

test("a killed Trainer ends with an undisturbed run's weights and checkpoints", LONG, async () => {
  const steps = 60 * (KILLS + 1);
  const settings = { save_steps: steps / 2, eval_steps: 10, metric_for_best_model: "loss" };
  const train = script("with_trainer", steps, JSON.stringify(settings));
  const [cwd, undisturbed] = [withFailingSave(), folder()];
  const { nodes } = await startJob([...FLAGS, `--max-restarts=${KILLS}`, ...train], cwd);
  const random = randomFrom(Number(process.env.SEED ?? 1));
  for (let attempt = 0; attempt < KILLS; attempt++) {
    await nodes[0].printed("--fault-tolerant protects this Trainer", attempt + 1);
    const saves = nodes[0].output().match(/^saving$/gm)?.length ?? 0;
    await nodes[0].printed("^saving$", saves + 2);
    await sleep(random(attempt % 2 ? 600 : 200));
    kill(nodes[random(2)]);
  }
  expect(await exitCodes(nodes)).toEqual([0, 0]);
  expect(nodes[0].output()).toContain(FAILED);
  expect(nodes[0].output()).toContain("resuming from out/_trainagent-saves/checkpoint-");

  const { nodes: plain } = await startJob(train, undisturbed);
  expect(await exitCodes(plain)).toEqual([0, 0]);
  const resultOf = ([first], place) => {
    const state = JSON.parse(read(place, `out/checkpoint-${steps}/trainer_state.json`));
    return [
      /^done: .*/m.exec(first.output())[0],
      namesIn(place, "out"),
      state.best_model_checkpoint,
    ];
  };
  expect(resultOf(nodes, cwd)).toEqual(resultOf(plain, undisturbed));
});

test("a killed Lightning job goes on from an extra save", LONG, async () => {
  const cwd = withFailingSave();
  const train = script("with_lightning", 60, '{"enable_checkpointing": false}');
  const { nodes } = await startJob([...FLAGS, ...train], cwd);
  await nodes[0].printed("^saving$", 2);
  kill(nodes[1]);
  expect(await exitCodes(nodes)).toEqual([0, 0]);
  expect(nodes[0].output()).toContain(FAILED);
  expect(nodes[0].output()).toMatch(/resuming from .*_trainagent-saves\/step=\d+\.ckpt/);
  expect(stepsOf(nodes[0]).filter((step) => step === 1)).toHaveLength(1);
  expect(namesIn(cwd, "checkpoints")).toEqual([]);
});

test("a loop like diffusers' outlives a full disk, a crash and an eviction", LONG, async () => {
  const cwd = withFailingSave();
  const train = script("like_diffusers", "--max_train_steps=205", "--checkpointing_steps=100");
  const { nodes, start } = await startJob([...FLAGS, ...train], cwd);
  const [first] = nodes;
  await first.printed("--fault-tolerant protects this accelerate loop");
  await first.printed(FAILED);
  await first.printed("^saving$", 2);
  kill(nodes[1]);
  await first.printed("protects this accelerate loop", 2);
  expect(first.output()).toContain("resuming from out/checkpoint-");
  expect(first.output()).not.toContain("is torn: the save failed");

  const before = stepsOf(first).length - 1;
  nodes[1].signal("SIGTERM");
  expect((await nodes[1].done).code).toBe(143);
  expect(await exitCodes([first, start(1)])).toEqual([0, 0]);
  const since = stepsOf(first).slice(before);
  expect(since).toEqual(since.map((_, index) => since[0] + index));
  expect(first.output()).toContain("[trainagent] first cause: node 1 (box-1) was told to stop");
  expect(first.output().match(/error: /g)).toHaveLength(1);
  expect(namesIn(cwd, "out")).toEqual(["checkpoint-100", "checkpoint-200"]);
});

test("a loop like no_trainer's saves on a stop, and resumes only as the same run", async () => {
  const cwd = folder();
  const run = (...args) =>
    startAgent(["--fault-tolerant", ...script("like_no_trainer", ...args)], { cwd, env });
  const first = run("--max_train_steps=10000");
  await first.printed("^step 5$");
  first.signal("SIGTERM");
  expect((await first.done).code).toBe(143);
  const last = stepsOf(first).at(-1);
  expect(first.output()).toContain(`stopped at step ${last}; the checkpoint is out/step_${last}`);

  const other = await run(`--max_train_steps=${last + 2}`, "--learning_rate=0.5").done;
  expect(other.code).toBe(65);
  expect(other.stderr).toContain("learning_rate was 0.01 and is now 0.5");
  const same = run(`--max_train_steps=${last + 2}`);
  expect((await same.done).code).toBe(0);
  expect(stepsOf(same)).toEqual([last + 1, last + 2]);
});
