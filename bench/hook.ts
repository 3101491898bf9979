// What the worker hook costs, and how soon it names a stuck rank.
import { execFileSync } from "node:child_process";
import { openSync, readdirSync, readFileSync, writeFileSync, writeSync } from "node:fs";

import path from "node:path";
import { pause } from "../agent/base/waiting.ts";
import { AGENT, agents, freePort, killAll, Run, scratch, startAll, WORKER } from "./processes.ts";
import { atMost, inTurns, median, signed, under, type Row } from "./table.ts";

const STEPS = path.resolve("bench/hook/steps.py");
const BATCHES = 200;
const PEER = "without the hook";

export async function stuckRank(): Promise<Row[]> {
  const [delay = NaN] = await inTurns(3, async () => {
    const nodes = startAll(await agents(2, [STEPS, "stuck"]), 2);
    const stuck = await nodes[1]?.printed(/^stuck/);
    const named = /stalled for .*rank 1 .* at steps\.py:\d+$/;
    const lines = await Promise.all(nodes.map((node) => node.printed(named)));
    await killAll(nodes);
    return Math.max(...lines.map(({ at }) => at)) - (stuck?.at ?? NaN);
  });
  const measure = "A stuck rank to its line in every log; steps of 0.1 s, no flags";
  return [under(measure, delay, "PyTorch's default timeouts: 10 and 30 min", 15_000)];
}

/** A job of one rank, which takes a batch of steps when it is told to. */
async function startStepping(
  ...flags: string[]
): Promise<{ run: Run; pid: number; timeBatch(): Promise<number> }> {
  const pipe = path.join(scratch, `steps-${await freePort()}`);
  execFileSync("mkfifo", [pipe]);
  const run = new Run([AGENT, ...flags, `--master-port=${await freePort()}`, STEPS, pipe], {
    OMP_NUM_THREADS: 1,
  });
  const pid = await workerPid(run);
  const file = openSync(pipe, "w");
  let batches = 0;
  const timeBatch = async (): Promise<number> => {
    writeSync(file, "\n");
    return Number((await run.printed(/^step /, ++batches)).text.split(" ")[1]);
  };
  return { run, pid, timeBatch };
}

const workerPid = async (run: Run): Promise<number> =>
  Number((await run.printed(/^started/)).text.split(" ")[1]);

/** The hook's thread is the first that the worker starts. */
function hookCpuMs(pid: number): number {
  const [thread] = readdirSync(`/proc/${pid}/task`).slice(1);
  return Number.parseInt(readFileSync(`/proc/${pid}/task/${thread}/schedstat`, "utf8")) / 1e6;
}

/** The same script runs at a slightly different speed in each process, so there are several pairs. */
export async function hookSteps(): Promise<Row[]> {
  const pairs: { hooked: number; plain: number; percent: number }[] = [];
  for (let pair = 0; pair < 5; pair++) {
    const [hooked, plain] = [await startStepping(), await startStepping("--no-worker-hook")];
    const [startedAt, cpuBefore] = [performance.now(), hookCpuMs(hooked.pid)];
    const [own = NaN, theirs = NaN] = await inTurns(
      BATCHES / 5,
      () => hooked.timeBatch(),
      () => plain.timeBatch(),
    );
    const percent = (100 * (hookCpuMs(hooked.pid) - cpuBefore)) / (performance.now() - startedAt);
    pairs.push({ hooked: own, plain: theirs, percent });
    await killAll([hooked.run, plain.run]);
  }
  const sorted = pairs.toSorted((a, b) => a.hooked / a.plain - b.hooked / b.plain);
  const ratios = sorted.map(({ hooked, plain }) => (hooked / plain).toFixed(3));
  const { hooked = NaN, plain = NaN } = sorted[2] ?? {};
  const percent = median(pairs.map((each) => each.percent));
  return [
    {
      ...atMost(
        "Step time with the hook",
        [hooked, plain],
        PEER,
        1.005,
        (each) => `${each.toFixed(3)} ms`,
      ),
      result: `${ratios[2]}× (${ratios[0]} to ${ratios[4]})`,
    },
    {
      measure: "The hook's CPU in each worker",
      agent: `${percent.toFixed(2)}% of a core`,
      peer: "",
      result: "",
      target: "< 1%",
      holds: percent < 1,
    },
  ];
}

/** The worker imports nothing, so every module that the hook loads counts against the hook. */
export async function hookStart(): Promise<Row[]> {
  const memoryOf =
    (...flags: string[]) =>
    async (): Promise<number> => {
      const run = new Run([AGENT, ...flags, WORKER]);
      const pid = await workerPid(run);
      await pause(3000);
      const status = readFileSync(`/proc/${pid}/status`, "utf8");
      await killAll([run]);
      return Number(/VmRSS:\s*(\d+)/.exec(status)?.[1]) / 1024;
    };
  // Each job has a new folder, so its first worker compiles the hook. That is the case measured.
  const script = path.join(scratch, "time-start.sh");
  writeFileSync(
    script,
    "before=$(date +%s%N); LOCAL_RANK=0 python -c pass; echo took $(($(date +%s%N) - before))",
  );
  const startOf =
    (...flags: string[]) =>
    async (): Promise<number> => {
      const run = new Run([AGENT, ...flags, "sh", script]);
      const { text } = await run.printed(/^took/);
      await run.endedAt;
      return Number(text.split(" ")[1]) / 1e6;
    };
  const added = (
    measure: string,
    [own = NaN, theirs = NaN]: number[],
    unit: string,
    limit: number,
  ): Row => ({
    measure,
    agent: `${own.toFixed(1)} ${unit}`,
    peer: `${PEER}: ${theirs.toFixed(1)} ${unit}`,
    result: signed(own - theirs, (each) => `${each.toFixed(1)} ${unit}`),
    target: `< +${limit} ${unit}`,
    holds: own - theirs < limit,
  });
  return [
    added(
      "An empty worker's memory (RSS)",
      await inTurns(3, memoryOf(), memoryOf("--no-worker-hook")),
      "MiB",
      3,
    ),
    added(
      "An empty worker's start and exit",
      await inTurns(21, startOf(), startOf("--no-worker-hook")),
      "ms",
      20,
    ),
  ];
}
