// One real agent as node 0, and all its peers in this process.
import { once } from "node:events";
import { readFileSync } from "node:fs";
import path from "node:path";
import { setImmediate } from "node:timers/promises";
import { WebSocket } from "ws";
import { range } from "../agent/base/text.ts";
import { arrive, TOKEN } from "./peer.ts";
import { AGENT, freePort, killAll, Run } from "./processes.ts";
import { atMost, median, ms, type Row } from "./table.ts";

const SIZES = [256, 1024, 4096];
const ROUNDS = 3;
const BARE_SERVER = path.resolve("bench/bare-server.js");
const CALLS_AT_ONCE = 32;

/** For four times the peers, each may cost this much more before growth counts as not linear. */
const LINEAR_SLACK = 1.5;

interface Result {
  took: number;
  megabytes: number;
  memory: number;
}

/** A few at a time, or node 0 would sit idle until this process had opened every socket. */
export async function callAll<T>(nodeCount: number, call: (rank: number) => T): Promise<T[]> {
  const calls = [];
  for (const rank of range(nodeCount).slice(1)) {
    calls.push(call(rank));
    if (rank % CALLS_AT_ONCE === 0) await setImmediate();
  }
  return calls;
}

function loopbackBytes(): number {
  return Number(/^\s*lo:\s*(\d+)/m.exec(readFileSync("/proc/net/dev", "utf8"))?.[1]);
}

async function measure(nodeCount: number): Promise<Result> {
  const port = await freePort();
  const job = { RANK: 0, WORLD_SIZE: nodeCount, MASTER_ADDR: "127.0.0.1", MASTER_PORT: port };
  const master = new Run([AGENT, "--hold-on-failure", "cat"], {
    ...job,
    TRAINAGENT_TOKEN: TOKEN,
  });
  await master.printed(/waiting/);
  const [startedAt, bytesBefore, memoryBefore] = [
    performance.now(),
    loopbackBytes(),
    master.memory(),
  ];

  const peers = await Promise.all(
    await callAll(nodeCount, (rank) => arrive(rank, nodeCount, port)),
  );
  peers[0]?.fail();
  const causes = await Promise.all(peers.map(({ cause }) => cause));
  const { at } = await master.printed(/first cause: node 1 /);
  const told = causes.filter((cause) => cause?.kind === "failed" && cause.nodeRank === 1).length;
  if (told !== nodeCount - 1) throw new Error(`only ${told} peers learnt of the failure`);
  const result = {
    took: at - startedAt,
    megabytes: (loopbackBytes() - bytesBefore) / 1e6,
    memory: master.memory("VmHWM") - memoryBefore,
  };
  await killAll([master]);
  return result;
}

async function measureBare(nodeCount: number): Promise<number> {
  const port = await freePort();
  const server = new Run([process.execPath, BARE_SERVER, `${port}`, `${nodeCount - 1}`]);
  await server.printed(/waiting/);
  const startedAt = performance.now();
  const call = (): Promise<unknown> => {
    const socket = new WebSocket(`ws://127.0.0.1:${port}`);
    socket.on("open", () => socket.send("hello"));
    socket.once("message", () => socket.once("message", () => socket.close()).send("ended"));
    return once(socket, "close");
  };
  await Promise.all(await callAll(nodeCount, call));
  const took = performance.now() - startedAt;
  await killAll([server]);
  return took;
}

export async function manyPeers(): Promise<Row[]> {
  const tries = [];
  for (let round = 0; round < ROUNDS; round++) {
    const bySize = [];
    for (const size of SIZES) bySize.push(await measure(size));
    tries.push({ bySize, bare: await measureBare(Math.max(...SIZES)) });
  }
  return rowsOf(tries);
}

function rowsOf(tries: readonly { bySize: Result[]; bare: number }[]): Row[] {
  const medians = (key: keyof Result): number[] =>
    SIZES.map((_, index) => median(tries.map(({ bySize }) => bySize[index]?.[key] ?? NaN)));
  const row = (measure: string, values: number[], show: (value: number) => string): Row => {
    const [, middle = NaN, largest = NaN] = values;
    return {
      measure,
      agent: show(largest),
      peer: `256: ${show(values[0] ?? NaN)}; 1,024: ${show(middle)}`,
      result: `${(largest / middle).toFixed(1)}× for 4× the nodes`,
      target: "linear",
      holds: largest / middle <= 4 * LINEAR_SLACK,
    };
  };
  const times = medians("took");
  const [own, bare] = [Math.max(...times), median(tries.map((each) => each.bare))];
  return [
    atMost("Barrier and stop with 4,096 nodes", [own, bare], "`ws` alone", 2),
    row("Its growth", times, ms),
    row("Its traffic", medians("megabytes"), (each) => `${each.toFixed(1)} MB`),
    row("Node 0's added memory", medians("memory"), (each) => `${each.toFixed(0)} MiB`),
  ];
}
