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
type Row = [labels: string, value: number | null];

/** A gauge's text, or none where no value applies. */
function series(name: string, help: string, rows: Row[]): string {
  const full = `trainagent_${name}`;
  const lines = rows.flatMap(([labels, value]) =>
    value === null ? [] : `${full}${labels} ${value}\n`,
  );
  return lines.length > 0 ? `# HELP ${full} ${help}\n# TYPE ${full} gauge\n${lines.join("")}` : "";
}

const gauge = (name: string, help: string, value: number | null): string =>
  series(name, help, [["", value]]);

function formatMetrics(status: Metrics): string {
  const { phase, peers, ranks, stall, slowRanks, checkpoint } = status;
  const phases = PHASES.map((each): Row => [`{phase="${each}"}`, Number(each === phase)]);
  const states = Object.entries(peers ?? {}).map(([state, count]): Row => [
    `{state="${state}"}`,
    count,
  ]);
  const ofHook = (name: string, help: string, value: number): string =>
    ranks.length > 0 || stall ? gauge(name, help, value) : "";
  const byRank = (
    name: string,
    help: string,
    read: (rank: RankSample) => number | null,
  ): string => {
    const rows = ranks
      .slice(0, MAX_RANKS)
      .map((each): Row => [`{rank="${each.rank}"}`, read(each)]);
    return series(name, help, rows);
  };
  const awaited = stall?.awaitedRanks ?? [];
  const isAwaited = ({ rank }: RankSample): number => Number(awaited.includes(rank));
  const isSlow = ({ rank }: RankSample): number =>
    Number(slowRanks.some((each) => each.rank === rank));
  return [
    series("phase", "1 for the phase that the agent is in", phases),
    gauge("attempt", "The attempt, from 0", status.attempt),
    gauge("max_restarts", "How many restarts are allowed", status.maxRestarts),
    gauge("node_rank", "This node's rank", status.nodeRank),
    gauge("node_count", "Nodes in the job", status.nodeCount),
    series("peers", "Nodes by their state", states),
    gauge("seconds_since_output", "Since this node made progress", status.secondsSinceOutput),
    gauge("seconds_since_job_output", "Since any node made progress", status.secondsSinceJobOutput),
    gauge("uptime_seconds", "Since the agent started", status.uptimeSeconds),
    gauge("step", "The job's latest step", status.step),
    gauge("total_steps", "The step at which training will end", status.totalSteps),
    gauge("seconds_per_step", "How long a step has taken of late", status.secondsPerStep),
    gauge("seconds_left", "Until the last step, at that pace", status.secondsLeft),
    gauge("checkpoint_step", "The step of the newest whole checkpoint", checkpoint?.step ?? null),
    gauge("checkpoint_age_seconds", "Since it was saved", checkpoint?.ageSeconds ?? null),
    ofHook(
      "ranks_reporting",
      "This node's ranks that have reported through the hook",
      ranks.length,
    ),
    ofHook("stall_seconds", "How long the job has been stalled, or 0", stall?.seconds ?? 0),
    ofHook("stalls", "The stalls of this attempt so far", status.stallCount),
    ofHook("awaited_ranks", "How many ranks a stalled job waits for", awaited.length),
    ofHook("slow_ranks", "How many of the job's ranks are named as slow", slowRanks.length),
    byRank(
      "rank_collectives",
      "The collectives that the rank has entered",
      (each) => each.collectives,
    ),
    byRank(
      "rank_wait_share",
      "The share of its time in which the rank waits",
      (each) => each.waitShare,
    ),
    byRank(
      "rank_idle_seconds",
      "Since the rank showed a sign of life",
      (each) => each.idleMs / 1000,
    ),
    byRank("rank_awaited", "1 if a stalled job waits for the rank", isAwaited),
    byRank("rank_slow", "1 if the rank is named as slow", isSlow),
  ].join("");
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
