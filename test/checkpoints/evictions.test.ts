// Unchanged scripts, evicted again and again. EVICTIONS=20 is the full size.
import fs from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { beforeEach, expect, test } from "vitest";
import { exitCodes, loopbackJob } from "../support/agent.ts";
import { fileWith, folder, read } from "../support/files.ts";
import { fixture, inProject, launcherEnv, needs } from "../support/machine.ts";
import { randomFrom } from "../support/random.ts";

beforeEach((context) => needs(context, "workloads"));

const EVICTIONS = Number(process.env.EVICTIONS ?? 2);
const SEED = Number(process.env.SEED ?? 1);
const STEPS = 12 * EVICTIONS + 12;
const CHAIN = { timeout: 180_000 * (EVICTIONS + 2) };
const BOTH = ["--save-on-stop", "--auto-resume"];
const ENV = { ...launcherEnv("workloads"), HF_HUB_OFFLINE: "1", HF_HUB_DISABLE_TELEMETRY: "1" };

const script = (name, ...args) => [fixture(`checkpoints/with_${name}.py`), ...args.map(String)];
const numbers = (text, pattern) => [...text.matchAll(pattern)].map(([, each]) => Number(each));
const stepsOf = (node) => numbers(node.output(), /^step (\d+)$/gm);
const upTo = (last) => Array.from({ length: last }, (_, index) => index + 1);

async function startJob(args, cwd, env = {}) {
  const { node } = await loopbackJob(2);
  return [0, 1].map((rank) => node(rank, args, { cwd, env: { ...ENV, ...env } }));
}

async function finish(args, cwd) {
  const nodes = await startJob(args, cwd);
  expect(await exitCodes(nodes)).toEqual([0, 0]);
  return nodes[0];
}

/** Evicts a node, or both, soon after each of `moments` in turn. Gives node 0 of each run. */
async function evictRepeatedly(args, cwd, moments, count = EVICTIONS) {
  const random = randomFrom(SEED);
  const runs = [];
  for (let index = 0; index < count; index++) {
    const moment = moments[index % moments.length];
    const isSlow = index === 0 && moment === "evaluating";
    const nodes = await startJob(args, cwd, isSlow ? { SLOW_EVALUATION: "1" } : {});
    await nodes[0].printed("^step ");
    await nodes[0].printed(`^step [^]*?^${moment}`);
    await sleep(random(150));
    const evicted = [[1], [0], [0, 1]][random(3)];
    for (const rank of evicted) nodes[rank].signal("SIGTERM");
    expect(await exitCodes(nodes)).toEqual([0, 1].map((n) => (evicted.includes(n) ? 143 : 202)));
    for (const node of nodes)
      expect(node.output()).not.toMatch(/^done:|Traceback|grace .* is over/m);
    runs.push(nodes);
  }
  return runs;
}

function expectStopsLogged(runs) {
  for (const nodes of runs) {
    const line = `all ranks stopped at step ${stepsOf(nodes[0]).at(-1)}; the checkpoint is `;
    for (const node of nodes) expect(node.output()).toContain(line);
  }
}

/** No step is lost, and none is done twice. */
function expectEachStepOnce(runs, last) {
  expect([...runs.map(([first]) => first), last].flatMap(stepsOf)).toEqual(upTo(STEPS));
}

test("an evicted Trainer ends with an undisturbed run's weights and losses", CHAIN, async () => {
  const train = script("trainer", STEPS, process.env.TRAINER_SETTINGS ?? "{}");
  const cwd = folder();
  const runs = await evictRepeatedly([...BOTH, ...train], cwd, ["evaluating", "saving", "step"]);
  expectStopsLogged(runs);

  const [, newest] = /the checkpoint is (.*)/.exec(runs.at(-1)[0].output());
  const tear = (step, change) => {
    fs.cpSync(`${cwd}/${newest}`, `${cwd}/out/checkpoint-${step}`, { recursive: true });
    change(`${cwd}/out/checkpoint-${step}`);
  };
  const cut = (file) => fs.truncateSync(file, fs.statSync(file).size - 30);
  tear(9001, (at) => cut(`${at}/model.safetensors`));
  tear(9002, (at) => cut(`${at}/optimizer.pt`));
  tear(9003, (at) => fs.rmSync(`${at}/rng_state_1.pth`));
  tear(9004, (at) => fs.rmSync(`${at}/trainer_state.json`));
  tear(9005, (at) => fs.writeFileSync(`${at}/checkpoint-is-incomplete.txt`, ""));

  const last = await finish([...BOTH, ...train], cwd);
  expect(
    [...last.output().matchAll(/passing over out\/checkpoint-(.*)/g)].map(([, why]) => why),
  ).toEqual([
    "9005: it is marked as incomplete",
    "9004: trainer_state.json is missing",
    "9003: on rank 1, rng_state_1.pth is missing",
    "9002: optimizer.pt is cut short",
    "9001: model.safetensors is cut short",
  ]);
  expectEachStepOnce(runs, last);
  const undisturbed = await finish(train, folder());
  expect((await last.printed("^done: .*"))[0]).toBe((await undisturbed.printed("^done: .*"))[0]);
});

test("an evicted Lightning job validates and ends as an undisturbed one", CHAIN, async () => {
  const args = [...BOTH, ...script("lightning", STEPS)];
  const cwd = folder();
  const runs = await evictRepeatedly(args, cwd, ["evaluating", "step", "saving"]);
  expectStopsLogged(runs);

  const [, newest] = /the checkpoint is (.*)/.exec(runs.at(-1)[0].output());
  fs.writeFileSync(`${newest}-torn.ckpt`, fs.readFileSync(newest).subarray(0, 2000));
  const last = await finish(args, cwd);
  expect(last.output()).toContain("-torn.ckpt: it is cut short");
  expectEachStepOnce(runs, last);
  const output = [...runs.map(([first]) => first), last].map((each) => each.output()).join("");
  expect(numbers(output, /^validated 40 batches at step (\d+)$/gm)).toEqual(
    upTo(STEPS / 6).map((epoch) => 6 * epoch),
  );
  const undisturbed = await finish(script("lightning", STEPS), folder());
  expect((await last.printed("^done: .*"))[0]).toBe((await undisturbed.printed("^done: .*"))[0]);
});

test("another run in the same folder is refused, unless the check is skipped", CHAIN, async () => {
  const cwd = folder();
  await finish(script("trainer", 2), cwd);
  const changed = script("trainer", 4, '{"learning_rate": 0.5}');
  const nodes = await startJob([...BOTH, "--max-restarts=1", ...changed], cwd);
  expect(await exitCodes(nodes)).toContain(65);
  for (const node of nodes) {
    expect(node.output()).toContain("another run: learning_rate was 0.01 and is now 0.5");
    expect(node.output()).toContain("give a new run another output_dir");
  }
  expect(stepsOf(await finish([...BOTH, "--skip-check=same-run", ...changed], cwd))).toEqual([
    3, 4,
  ]);
});

test("a bare loop is warned of, and the manual's lines save and resume it", CHAIN, async () => {
  const [, lines] = /```python\n([^]*?)```/.exec(read(inProject("docs/reference/checkpoints.md")));
  const args = [...BOTH, ...script("accelerate", STEPS, fileWith(lines))];
  const cwd = folder();
  const runs = await evictRepeatedly(args, cwd, ["saving", "step"], EVICTIONS - 1);
  for (const node of runs[0])
    expect(node.output()).toContain(
      "--save-on-stop and --auto-resume can't apply to this training loop",
    );
  expectEachStepOnce(runs, await finish(args, cwd));
});

test("output that fails the attempt saves nothing", async () => {
  const cwd = folder();
  const train = script("trainer", 1000, '{"save_strategy": "no"}');
  const nodes = await startJob([...BOTH, "--fail-pattern", "^step 3$", ...train], cwd);
  expect(await exitCodes(nodes)).toEqual([1, 202]);
  for (const node of nodes) expect(node.output()).not.toMatch(/grace .* is over/);
  expect(fs.readdirSync(`${cwd}/out`)).toEqual([]);
});
