// Real saves meet a stop. An accelerate loop under torchrun on two nodes is evicted at random moments, and
// EVICTIONS=40 runs more seeds.
import fs from "node:fs";
import { setTimeout } from "node:timers/promises";
import { expect, test } from "vitest";
import { range } from "../../agent/base/text.ts";
import { exitCodes, startAgent } from "../support/agent.ts";
import { folder } from "../support/files.ts";
import { fixture, launcherEnv, needs } from "../support/machine.ts";
import { hookedJob } from "../support/progress.ts";
import { randomFrom } from "../support/random.ts";

const SEEDS = range(Number(process.env.EVICTIONS ?? 4));

/** Each file with its size, which is the same at every step. */
const contentsOf = (top) =>
  fs
    .readdirSync(top, { recursive: true })
    .sort()
    .map((name) => `${name} ${fs.statSync(`${top}/${name}`).size}`);

test.for(SEEDS)("no checkpoint is torn, with seed %i", async (seed, context) => {
  needs(context, "pytorch");
  const [evicted, style] = [seed % 2, seed % 4 < 2 ? "save_state" : "inline"];
  const { nodes, cwd, report } = await hookedJob([
    "--launcher=torchrun",
    fixture("stop/accelerate_loop.py"),
    style,
  ]);
  await Promise.all(nodes.map((each) => each.printed("^saved 3$")));
  await setTimeout(randomFrom(seed + 1)(1500));
  nodes[evicted].signal("SIGTERM");

  expect(await exitCodes(nodes)).toEqual(evicted === 0 ? [143, 202] : [202, 143]);
  const whole = contentsOf(`${cwd}/out/checkpoint-3`);
  for (const name of fs.readdirSync(`${cwd}/out`))
    expect(contentsOf(`${cwd}/out/${name}`), name).toEqual(whole);
  for (const rank of [0, 1]) {
    expect(report(rank).stop).toMatchObject({
      workers: [0, 1].map((each) => ({ rank: each, outcome: "unhandled" })),
      unfinishedWrites: [],
    });
  }
});

test("a rank does not stay paused at a step that another has passed", async (context) => {
  needs(context, "pytorch");
  const { nodes, cwd } = await hookedJob([fixture("stop/late_rank.py")]);
  await nodes[1].printed("^made 3$");
  nodes[1].signal("SIGTERM");

  expect(await exitCodes(nodes)).toEqual([202, 143]);
  for (const step of fs.readdirSync(`${cwd}/out`))
    expect(fs.readdirSync(`${cwd}/out/${step}`), step).toEqual(["0.pt", "1.pt"]);
});

test.for([
  [143, "exited", null],
  [42, "failed", "exit code 42"],
])(
  "a rank that ends with %i ahead of its signal has %s",
  async ([code, outcome, detail], context) => {
    needs(context, "pytorch");
    const { nodes, cwd, report } = await hookedJob([fixture("stop/early_rank.py")]);
    await Promise.all(nodes.map((each) => each.printed("^ready$")));
    nodes[0].signal("SIGTERM");
    await nodes[1].printed("stopping: ");
    fs.writeFileSync(`${cwd}/code`, String(code));

    expect(await exitCodes(nodes)).toEqual([143, 202]);
    for (const rank of [0, 1])
      expect(report(rank).stop.workers[1]).toEqual({ rank: 1, outcome, detail });
  },
);

/** Evicts one worker once it has begun to save. */
async function evicted(launchers, script, ...args) {
  const cwd = folder();
  const argv = ["--skip-check=all", "--grace=1h", fixture(`stop/${script}`), ...args];
  const job = startAgent(argv, { cwd, env: launcherEnv(launchers) });
  await job.printed("^saving");
  job.signal("SIGTERM");
  return { out: `${cwd}/out`, said: (await job.done).stderr };
}

test.for([
  ["files", "c", true],
  ["async_save", ".metadata", true],
  ["thread", "c", false],
  ["child", "c", false],
])("a told save (%s) is not cut", async ([kind, lastFile, isKnown], context) => {
  needs(context, "pytorch");
  const { out, said } = await evicted("torch", "saving_loop.py", kind);
  const steps = fs.readdirSync(out);
  expect(steps).toContain("0");
  for (const step of steps) expect(fs.readdirSync(`${out}/${step}`)).toContain(lastFile);
  expect(said.includes(`finished the save in progress, in ${out}/`), said).toBe(isKnown);
  expect(said.includes(`half written checkpoint: ${out}/0/c`), said).toBe(!isKnown);
});

test("Lightning's asynchronous save is not cut", async (context) => {
  needs(context, "workloads");
  const { out, said } = await evicted("workloads", "lightning_async.py");
  expect(fs.readdirSync(out)).toEqual(["last.ckpt"]);
  expect(said).toContain(`finished the save in progress, in ${out}/last.ckpt`);
});
