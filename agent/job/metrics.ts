import { createServer } from "node:http";
import type { Socket } from "node:net";
import { reasonOf } from "../base/errors.ts";
import type { Log } from "../base/log.ts";
import type { RankSample } from "../stalls/samples.ts";
import { PHASES, type Status } from "./status.ts";

/** Beyond it the oldest goes, so that idle connections can neither starve a probe nor use up files. */
const MAX_CONNECTIONS = 128;

/** Only this many of a node's ranks have series of their own. */
const MAX_RANKS = 16;

export interface Metrics extends Status {
  /** This node's ranks. */
  ranks: RankSample[];
  stallCount: number;
}

/** No label holds a user's or a peer's text. */
function formatMetrics(status: Metrics): string {
  const { ranks, stall, slowRanks } = status;
  const ifReported = (value: number): number | null => (ranks.length > 0 || stall ? value : null);
  const byRank = (read: (sample: RankSample) => number | null): [string, number][] | null => {
    const rows = ranks.slice(0, MAX_RANKS).flatMap((sample): [string, number][] => {
      const value = read(sample);
      return value === null ? [] : [[`{rank="${sample.rank}"}`, value]];
    });
    return rows.length > 0 ? rows : null;
  };
  const isAwaited = ({ rank }: RankSample): boolean => stall?.awaitedRanks.includes(rank) ?? false;
  const isSlow = ({ rank }: RankSample): boolean => slowRanks.some((each) => each.rank === rank);
  const labelled = (label: string, values: [string, number][]): [string, number][] =>
    values.map(([name, value]) => [`{${label}="${name}"}`, value]);
  const gauges: [name: string, help: string, samples: number | null | [string, number][]][] = [
    [
      "phase",
      "1 for the phase that the agent is in",
      labelled(
        "phase",
        PHASES.map((phase) => [phase, Number(phase === status.phase)]),
      ),
    ],
    ["attempt", "The attempt, from 0", status.attempt],
    ["max_restarts", "How many restarts are allowed", status.maxRestarts],
    ["node_rank", "This node's rank", status.nodeRank],
    ["node_count", "Nodes in the job", status.nodeCount],
    [
      "peers",
      "Nodes by their state",
      status.peers && labelled("state", Object.entries(status.peers)),
    ],
    ["seconds_since_output", "Since this node made progress", status.secondsSinceOutput],
    ["seconds_since_job_output", "Since any node made progress", status.secondsSinceJobOutput],
    ["uptime_seconds", "Since the agent started", status.uptimeSeconds],
    [
      "ranks_reporting",
      "This node's ranks that have reported through the hook",
      ifReported(ranks.length),
    ],
    ["stall_seconds", "How long the job has been stalled, or 0", ifReported(stall?.seconds ?? 0)],
    ["stalls", "The stalls of this attempt so far", ifReported(status.stallCount)],
    [
      "awaited_ranks",
      "How many ranks a stalled job waits for",
      ifReported(stall?.awaitedRanks.length ?? 0),
    ],
    ["slow_ranks", "How many of the job's ranks are named as slow", ifReported(slowRanks.length)],
    [
      "rank_collectives",
      "The collectives that the rank has entered",
      byRank((each) => each.collectives),
    ],
    [
      "rank_wait_share",
      "The share of its time in which the rank waits",
      byRank((each) => each.waitShare),
    ],
    [
      "rank_idle_seconds",
      "Since the rank showed a sign of life",
      byRank((each) => each.idleMs / 1000),
    ],
    [
      "rank_awaited",
      "1 if a stalled job waits for the rank",
      byRank((each) => Number(isAwaited(each))),
    ],
    ["rank_slow", "1 if the rank is named as slow", byRank((each) => Number(isSlow(each)))],
  ];
  return gauges
    .flatMap(([short, help, samples]) => {
      if (samples === null) return [];
      const name = `trainagent_${short}`;
      const rows = typeof samples === "number" ? [["", samples]] : samples;
      return [
        `# HELP ${name} ${help}\n# TYPE ${name} gauge\n`,
        ...rows.map(([labels, value]) => `${name}${labels} ${value}\n`),
      ];
    })
    .join("");
}

export function serveMetrics(port: number, read: () => Metrics, log: Log): void {
  const server = createServer(({ url = "" }, response) => {
    // Without a socket it is queued behind another. Answers would pile up if the caller read none.
    if (!response.socket) return void response.req.socket.destroy();
    const [path] = url.split("?");
    response.setHeader("content-type", "text/plain; version=0.0.4; charset=utf-8");
    if (path === "/metrics") response.end(formatMetrics(read()));
    else if (path === "/healthz") response.end(`ok: ${read().phase}\n`);
    else response.writeHead(404).end("try /metrics or /healthz\n");
  });
  const connections = new Set<Socket>();
  server.on("connection", (socket: Socket) => {
    connections.add(socket.on("close", () => connections.delete(socket)));
    const [oldest] = connections;
    if (oldest && connections.size > MAX_CONNECTIONS) connections.delete(oldest.destroy());
  });
  server.once("error", (error) =>
    log.warning(`metrics are not served on port ${port}: ${reasonOf(error)}`),
  );
  server.on("error", () => undefined).listen(port);
}
