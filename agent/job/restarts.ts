// What lies between two attempts: the count of restarts, the delay, and the user's own line.
import { withFix } from "../base/errors.ts";
import { formatDuration } from "../base/text.ts";
import { unlessAborted, within } from "../base/waiting.ts";
import type { Cause } from "../blame/cause.ts";
import { inheritedEnv } from "../plan/plan.ts";
import type { NodeContext } from "../prepare/context.ts";
import { EXPORTED } from "../settings/load.ts";
import type { Topology } from "../topology/topology.ts";
import type { Init } from "./init.ts";

/** An attempt that fails within this time has likely met the same fault as the one before. */
export const EARLY_MS = 120_000;
const MAX_RESTART_DELAY_MS = 60_000;

/** The first restart comes at once. While attempts keep failing early, the wait doubles. */
export function restartDelayMs(baseMs: number, earlyFailures: number): number {
  if (earlyFailures < 2 || baseMs === 0) return 0;
  return Math.min(baseMs * 2 ** (earlyFailures - 2), Math.max(baseMs, MAX_RESTART_DELAY_MS));
}

/** How an attempt stood when its stop began. */
export interface Span {
  /** From its first step, or from its start where steps can't be seen. */
  lengthMs: number;
  /** For how long it had stalled by then. */
  stalledMs: number;
}

/** How long it trained in good health. A hang or a stall at its end does not count. */
export function healthyMs({ lengthMs, stalledMs }: Span, cause: Cause): number {
  return lengthMs - Math.max(stalledMs, cause.kind === "hung" ? cause.idleMs : 0);
}

/** Runs `--before-restart`. The restart goes ahead whatever comes of it. */
export async function runBeforeRestart(
  { settings, env }: NodeContext,
  topology: Topology,
  attempt: number,
  report: string,
  init: Init,
): Promise<void> {
  const { beforeRestart, barrierTimeout, grace } = settings;
  const { log } = init.output;
  const isStopped = (): boolean => init.signals.stop.aborted;
  if (!beforeRestart || isStopped()) return;
  log.info(`running ${beforeRestart.source}`);
  const line = init.start({
    argv: ["/bin/sh", "-c", beforeRestart.value],
    env: {
      ...inheritedEnv(env),
      NODE_RANK: String(topology.nodeRank.value),
      NNODES: String(topology.nodeCount.value),
      [EXPORTED.attempt]: String(attempt),
      [EXPORTED.report]: report,
    },
    graceMs: grace.value,
  });
  // The other nodes wait no longer than this for the next attempt.
  const limitMs = barrierTimeout.value;
  const result = await within(limitMs, unlessAborted(line.ended, init.signals.stop));
  line.stop();
  await line.ended;
  if (result?.exitCode === 0 || isStopped()) return;
  const problem = result
    ? `exited with code ${result.exitCode}`
    : `was stopped after ${formatDuration(limitMs)}`;
  const fix = result ? "see its output above" : "make it quicker, or raise --barrier-timeout";
  log.warning(withFix(`${beforeRestart.source} ${problem}; the restart goes ahead`, fix));
}
