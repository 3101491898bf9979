import { range } from "../agent/base/text.ts";
import { pause, within } from "../agent/base/waiting.ts";
import {
  AGENT,
  agents,
  allStarted,
  killAll,
  Run,
  startAll,
  torchruns,
  WORKER,
} from "./processes.ts";
import type { StartNode } from "./processes.ts";
import { atMost, inTurns, ms, signed, under, type Row } from "./table.ts";

/** Longer than any back-off takes to reach its slowest. */
const LONG_WAIT_MS = 12_000;
const TORCHRUN_PATIENCE_MS = 15_000;

export async function startUp(): Promise<Row[]> {
  const lifetime = (argv: string[]) => async (): Promise<number> => {
    const run = new Run(argv);
    return (await run.endedAt) - run.startedAt;
  };
  const times = await inTurns(
    41,
    lifetime([AGENT, "--grace", "30", "--quiet", "true"]),
    lifetime([process.execPath, "-e", "0"]),
  );
  return [atMost("`trainagent --grace 30 --quiet true`, start to exit", times, "empty Node", 4)];
}

export async function firstLine(): Promise<Row[]> {
  const trial = (job: () => Promise<StartNode>) => async (): Promise<number> => {
    const start = await job();
    const startedAt = performance.now();
    const nodes = startAll(start, 2);
    const took = (await allStarted(nodes)) - startedAt;
    await killAll(nodes);
    return took;
  };
  const [through = NaN, direct = NaN, bare = NaN] = await inTurns(
    15,
    trial(() => agents(2, ["--max-restarts=3", "--launcher=torchrun", WORKER])),
    trial(() => agents(2, [WORKER])),
    trial(() => torchruns(2)),
  );
  return [
    atMost(
      "Start to user code with `--launcher torchrun`, flags and the hook",
      [through, bare],
      "bare torchrun",
      1.1,
    ),
    atMost("A bare script's start to user code", [direct, bare], "bare torchrun", 0.25),
  ];
}

export async function lastArrival(): Promise<Row[]> {
  const trial = async (last: number): Promise<number> => {
    const start = await agents(8, ["sh", "-c", "echo started; exec cat"]);
    const others = range(8)
      .filter((rank) => rank !== last)
      .map(start);
    await pause(LONG_WAIT_MS);
    const late = start(last);
    const took = (await allStarted([...others, late])) - late.startedAt;
    await killAll([...others, late]);
    return took;
  };
  const worst = Math.max(await trial(0), await trial(7));
  return [
    under("Last of 8 agents to every command started, worst of node 0 or 7 last", worst, "", 1000),
  ];
}

export async function duplicateRank(): Promise<Row[]> {
  const [own = NaN] = await inTurns(5, async () => {
    const start = await agents(3, [WORKER]);
    const nodes = [start(0), start(1)];
    await nodes[0]?.printed(/2 of 3 nodes are here/);
    const twin = start(1);
    const lines = await Promise.all([...nodes, twin].map((node) => node.printed(/claim rank 1/)));
    await killAll([...nodes, twin]);
    return Math.max(...lines.map(({ at }) => at)) - twin.startedAt;
  });
  const bare = [0, 1, 1].map(await torchruns(3));
  const spoke = bare.map((node) => node.printed(/error|started/i).catch(() => undefined));
  const line = await within(TORCHRUN_PATIENCE_MS, Promise.race(spoke));
  await killAll(bare);
  const peer = `torchrun: ${line ? "spoke" : "silent"} within ${ms(TORCHRUN_PATIENCE_MS)}`;
  return [under("A duplicate rank's start to its diagnosis on all nodes", own, peer, 1000)];
}

/** The script's line says rank 0 on both nodes, and its peer's line is right as typed. */
export async function interceptedLaunch(): Promise<Row[]> {
  const trial =
    (line: string, ...flags: string[]) =>
    async (): Promise<number> => {
      const start = await agents(2, [
        ...flags,
        "sh",
        "-c",
        `torchrun --nnodes 2 ${line} ${WORKER}`,
      ]);
      const startedAt = performance.now();
      const nodes = startAll(start, 2);
      const took = (await allStarted(nodes)) - startedAt;
      await killAll(nodes);
      return took;
    };
  const [own = NaN, typed = NaN] = await inTurns(
    11,
    trial("--node_rank 0"),
    trial("--node_rank $NODE_RANK", "--no-intercept"),
  );
  const measure = "A script's start to user code, with its launch completed";
  const figures = {
    agent: ms(own),
    peer: `typed right: ${ms(typed)}`,
    result: signed(own - typed),
  };
  return [{ measure, ...figures, target: "≤ +200 ms", holds: own - typed <= 200 }];
}
