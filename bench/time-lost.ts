// What faults cost a job, under the agent and under elastic torchrun.
import { mkdtempSync, rmSync } from "node:fs";
import path from "node:path";
import { agents, COLLECTIVE, elasticTorchruns, killAll, scratch, torchruns } from "./processes.ts";
import { WORKLOADS, type Run, type StartNode, type Variables } from "./processes.ts";
import { atMost, inTurns, ms, type Row } from "./table.ts";

/** For the agent `--stall-timeout`, and for torchrun the process group's timeout. */
const LIMIT_SECONDS = 10;
const DEFAULT_TIMEOUT_SECONDS = 600;
const LIMITS = ["--max-restarts=5", "--restart-delay=0", `--stall-timeout=${LIMIT_SECONDS}`];
const LOSS = "to a crash, a stuck rank and an eviction";

interface Launcher {
  start: (script: string[], variables: Variables) => Promise<StartNode>;
  timeoutSeconds: number;
}

const withAgent = (...flags: string[]): Launcher => ({
  start: (script, variables) => agents(2, ["--fault-tolerant", ...flags, ...script], variables),
  timeoutSeconds: DEFAULT_TIMEOUT_SECONDS,
});
const ELASTIC: Launcher = {
  start: (script, variables) => elasticTorchruns(5, script, variables),
  timeoutSeconds: LIMIT_SECONDS,
};
const BARE: Launcher = {
  start: (script, variables) => torchruns(2, script, variables),
  timeoutSeconds: DEFAULT_TIMEOUT_SECONDS,
};

interface Script {
  saveSteps: number;
  command: (checkpoint: string, timeoutSeconds: number) => [string[], Variables];
}

const LOOP: Script = {
  saveSteps: 100,
  command: (CHECKPOINT, timeout) => [[COLLECTIVE, "1000000", `${timeout}`], { CHECKPOINT }],
};

const TRAINER_STEP_SECONDS = 0.1;
const TRAINER_SAVE_STEPS = Number(process.env.SAVE_SECONDS ?? 60) / TRAINER_STEP_SECONDS;
const TRAINER: Script = {
  saveSteps: Math.round(TRAINER_SAVE_STEPS),
  command(folder, timeout) {
    const numbers = [this.saveSteps, TRAINER_STEP_SECONDS, timeout].map(String);
    return [[path.resolve("bench/trainer.py"), folder, ...numbers], WORKLOADS];
  },
};

const ANY_STEP = /^step \d+$/;
const step = (number: number): RegExp => new RegExp(`^step ${number}$`);

/** The evicted pod is replaced as soon as it has ended. */
async function evict(node: Run, atStep: RegExp, start: StartNode, by = node): Promise<Run> {
  await by.printed(atStep);
  process.kill(node.pid, "SIGTERM");
  await node.endedAt;
  return start(1);
}

/** The time of so many steps after the first. Each fault comes halfway between two saves. */
async function timeOf(
  script: Script,
  launcher: Launcher,
  steps: number,
  hasFaults = false,
): Promise<{ time: number; first: Run }> {
  const [crash, stuck, eviction = 0] = [0.5, 1.5, 2.5].map((saves) => saves * script.saveSteps);
  const folder = mkdtempSync(path.join(scratch, "job-"));
  const [line, variables] = script.command(path.join(folder, "out"), launcher.timeoutSeconds);
  const faults = hasFaults ? [`crash=${crash}`, `stuck=${stuck}`] : [];
  const start = await launcher.start([...line, ...faults], variables);
  const [first, second] = [start(0), start(1)];
  const began = await first.printed(step(1));
  const replacements = hasFaults ? [await evict(second, step(eviction), start)] : [];
  const ended = await (replacements[0] ?? first).printed(step(1 + steps));
  await killAll([first, second, ...replacements]);
  rmSync(folder, { recursive: true });
  return { time: ended.at - began.at, first };
}

/** For the agent and its peer, against bare torchrun without faults, so that extra saves count. */
async function timesLost(script: Script, bareCycle: number, tries: number): Promise<number[]> {
  // It ends a few steps after the last fault, since a save on a stop comes a step or two later.
  const steps = 2.5 * script.saveSteps + 20;
  const lost = (launcher: Launcher) => async (): Promise<number> =>
    (await timeOf(script, launcher, steps, true)).time - (bareCycle * steps) / script.saveSteps;
  return inTurns(tries, lost(withAgent(...LIMITS)), lost(ELASTIC));
}

/** The time from one of the script's saves to its next. */
const cycle = (script: Script, launcher: Launcher) => async (): Promise<number> =>
  (await timeOf(script, launcher, script.saveSteps)).time;

export async function timeLost(): Promise<Row[]> {
  const [bare = NaN] = await inTurns(3, cycle(LOOP, BARE));
  const times = await timesLost(LOOP, bare, 3);
  return [atMost(`Time that a bare loop loses ${LOSS}`, times, "elastic torchrun", 0.7)];
}

export async function trainerTimeLost(): Promise<Row[]> {
  let saveMs = NaN;
  const bareCycle = async (): Promise<number> => {
    const { time, first } = await timeOf(TRAINER, BARE, TRAINER.saveSteps);
    saveMs = Number.parseInt((await first.printed(/^saved in /)).text.slice("saved in ".length));
    return time;
  };
  const quiet = await inTurns(1, cycle(TRAINER, withAgent()), bareCycle);
  const times = await timesLost(TRAINER, quiet[1] ?? NaN, 1);
  const job = `a Trainer job, whose save takes ${ms(saveMs)},`;
  return [
    atMost(`Time that ${job} loses ${LOSS}`, times, "elastic torchrun", 0.4),
    atMost("That job without faults, from save to save", quiet, "bare torchrun", 1.03),
  ];
}

/** The tests' scripts. The eviction comes between two of their own saves. */
const KINDS = {
  transformers: ["with_trainer.py", "1000", '{"save_steps": 25, "eval_strategy": "no"}'],
  Lightning: ["with_lightning.py", "1000"],
  accelerate: ["like_diffusers.py", "--max_train_steps=1000", "--checkpointing_steps=25"],
};

export async function repeatedSteps(): Promise<Row[]> {
  const counts = [];
  for (const [kind, [script = "", ...args]] of Object.entries(KINDS)) {
    const line = [path.resolve("test/fixtures/checkpoints", script), ...args];
    const start = await withAgent("--restart-delay=0").start(line, WORKLOADS);
    const [first, second] = [start(0), start(1)];
    const replacement = await evict(second, step(33), start, first);
    await first.printed(/restart 1 of/);
    await first.printed(ANY_STEP, first.matching(ANY_STEP).length + 20);
    await killAll([first, replacement]);
    const steps = first.matching(ANY_STEP);
    counts.push({ kind, count: steps.length - new Set(steps).size });
    for (const name of ["out", "lightning_logs"])
      rmSync(path.join(scratch, name), { recursive: true, force: true });
  }
  const agent = counts.map(({ kind, count }) => `${kind}: ${count}`).join("; ");
  const holds = counts.every(({ count }) => count === 0);
  return [
    {
      measure: "Steps repeated after an eviction",
      agent,
      peer: "",
      result: "",
      target: "0",
      holds,
    },
  ];
}
