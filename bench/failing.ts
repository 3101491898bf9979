import { orUndefined } from "../agent/base/errors.ts";
import { pause } from "../agent/base/waiting.ts";
import {
  AGENT,
  agents,
  COLLECTIVE,
  elasticTorchruns,
  killAll,
  killWorkerOf,
  Run,
  startAll,
  torchruns,
  type StartNode,
} from "./processes.ts";
import { atMost, inTurns, under, type Row } from "./table.ts";

const ENDLESS = [COLLECTIVE, "1000000", "600"];

/** The time from the death of node 1's worker, in the middle of training, to the time that `until` gives. */
function afterDeath(job: () => Promise<StartNode>, until: (nodes: Run[]) => Promise<number>) {
  return async (): Promise<number> => {
    const nodes = startAll(await job(), 2);
    await nodes[1]?.printed(/^step 40$/);
    const diedAt = await killWorkerOf(nodes[1]);
    const took = (await until(nodes)) - diedAt;
    await killAll(nodes);
    return took;
  };
}

export async function stopTogether(): Promise<Row[]> {
  const allEnded = async (nodes: Run[]): Promise<number> =>
    Math.max(...(await Promise.all(nodes.map(({ endedAt }) => endedAt))));
  const times = await inTurns(
    7,
    afterDeath(() => agents(2, ["--grace=30", "--launcher=torchrun", ...ENDLESS]), allEnded),
    afterDeath(() => torchruns(2, ENDLESS), allEnded),
  );
  return [
    atMost(
      "A worker's death to all nodes ended, with `--launcher torchrun`",
      times,
      "bare torchrun",
      0.3,
    ),
  ];
}

export async function restart(): Promise<Row[]> {
  // Nothing is saved, so each attempt begins with step 1.
  const restarted = async (nodes: Run[]): Promise<number> => {
    const lines = await Promise.all(nodes.map((node) => node.printed(/^step 1$/, 2)));
    return Math.max(...lines.map(({ at }) => at));
  };
  const own = (...flags: string[]): (() => Promise<number>) =>
    afterDeath(() => agents(2, ["--max-restarts=1", ...flags, ...ENDLESS]), restarted);
  const [bare = NaN, through = NaN, elastic = NaN] = await inTurns(
    5,
    own(),
    own("--launcher=torchrun"),
    afterDeath(() => elasticTorchruns(1, ENDLESS), restarted),
  );
  return [
    atMost(
      "A bare script's death to its next first step",
      [bare, elastic],
      "elastic torchrun",
      0.8,
    ),
    atMost("The same with `--launcher torchrun`", [through, elastic], "elastic torchrun"),
  ];
}

/** The CPU time is read every 5 ms, since it is gone with the agent. */
export async function stopOfMany(): Promise<Row[]> {
  const command = "for _ in $(seq 3000); do sleep 1000 & done; echo started; wait";
  const [usedMs = NaN] = await inTurns(3, async () => {
    const run = new Run([AGENT, "sh", "-c", command]);
    await run.printed(/^started/);
    await pause(2000);
    const before = run.cpuMs();
    let last = before;
    process.kill(run.pid, "SIGTERM");
    const reading = setInterval(
      () => (last = Math.max(last, orUndefined(() => run.cpuMs()) ?? 0)),
      5,
    );
    await run.endedAt;
    clearInterval(reading);
    return last - before;
  });
  return [under("The agent's CPU time for a stop of 3,000 processes", usedMs, "", 1000)];
}
