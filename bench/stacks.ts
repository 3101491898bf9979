// `trainagent stacks` in a job of 4,096 nodes. Node 0 and the CLI are real, and the peers simulated.
import { safe, type SafeText } from "../agent/base/safe.ts";
import { range } from "../agent/base/text.ts";
import { pause } from "../agent/base/waiting.ts";
import { STACKS } from "../agent/stalls/queries.ts";
import type { NodeSamples } from "../agent/stalls/samples.ts";
import { callAll } from "./crowd.ts";
import { arrive, TOKEN, type Peer } from "./peer.ts";
import { AGENT, freePort, killAll, Run } from "./processes.ts";
import { inTurns, under, type Row } from "./table.ts";

const NODE_COUNT = 4096;
const RANKS_PER_NODE = 8;
/** The peers have tried the port for reconnecting by then. */
const SETTLE_MS = 30_000;
/** Two of node 0's surveys fall into this time. */
const WINDOW_MS = 135_000;
const HEARTBEAT_MS = 4500;

/** Each rank is in four groups, and at one of 16 stacks of 24 frames. */
function samplesOf(nodeRank: number, withStacks: boolean): NodeSamples {
  const ranks = range(RANKS_PER_NODE).map((local) => nodeRank * RANKS_PER_NODE + local);
  const framesAt = (line: number): SafeText[] =>
    range(24).map((depth) =>
      safe(`forward (transformers/models/llama/modeling_llama.py:${line + depth})`),
    );
  return {
    ranks: ranks.map((rank) => ({
      ...{ rank, nodeRank, worldSize: NODE_COUNT * RANKS_PER_NODE, state: "running" },
      groups: [
        [`${nodeRank}@${ranks[0]}`, 90_000],
        [`9000@${rank % 8}`, 3000],
        ["9001@0", 20],
        ["0@0", 100],
      ],
      ...{ collectives: 93_120, stillMs: 0, idleMs: 0, call: null, isPending: null, pending: null },
      ...{
        usesPointToPoint: false,
        place: safe("train_step at train.py:120"),
        activity: null,
        childPlace: null,
        libraryPlace: null,
        blockedOn: null,
        isExiting: false,
      },
      ...{ pace: 31.5, waitShare: 0.12, waitQuartiles: [0.1, 0.12, 0.14] },
    })),
    stacks: range(withStacks ? 2 : 0).map((half) => ({
      ranks: ranks.filter((rank) => rank % 2 === half),
      frames: framesAt((2 * nodeRank + half) % 16),
    })),
  };
}

export async function manyStacks(): Promise<Row[]> {
  const port = await freePort();
  const job = { RANK: 0, WORLD_SIZE: NODE_COUNT, MASTER_ADDR: "127.0.0.1", MASTER_PORT: port };
  const master = new Run([AGENT, "cat"], { ...job, TRAINAGENT_TOKEN: TOKEN });
  await master.printed(/waiting/);
  const join = (nodeRank: number): Promise<Peer> =>
    arrive(nodeRank, NODE_COUNT, port, (method) => ({
      ...samplesOf(nodeRank, method === STACKS.name),
      quietMs: 0,
    }));
  const peers = await Promise.all(await callAll(NODE_COUNT, join));
  // Real nodes' heartbeats are spread over time.
  let turn = 0;
  const heartbeats = setInterval(
    () => peers[turn++ % peers.length]?.sendHeartbeat(),
    HEARTBEAT_MS / NODE_COUNT,
  );

  await pause(SETTLE_MS);
  const before = master.cpuMs();
  await pause(WINDOW_MS);
  const percent = (100 * (master.cpuMs() - before)) / WINDOW_MS;
  const [took = NaN] = await inTurns(5, async () => {
    const run = new Run([AGENT, "stacks", "--json"], job);
    await run.printed(/"silentNodes": 0/);
    return (await run.endedAt) - run.startedAt;
  });
  clearInterval(heartbeats);
  await killAll([master]);
  return [
    under("`stacks` with 4,096 nodes of 8 ranks", took, "", 5000),
    {
      measure: "Node 0's CPU there, between questions",
      agent: `${percent.toFixed(1)}% of a core`,
      peer: "",
      result: "",
      target: "< 10%",
      holds: percent < 10,
    },
  ];
}
