import type { Cause } from "../blame/cause.ts";
import { headline } from "../blame/wording.ts";
import { NO_FINDINGS } from "../stalls/findings.ts";
import { ProgressWatch } from "../stalls/watch.ts";
import type { Metrics } from "./metrics.ts";
import type { AttemptMachine } from "./state/machine.ts";
import type { NodeReport } from "./state/messages.ts";
import type { Phase, Status } from "./status.ts";

const PHASE_OF: Record<NodeReport["stage"], Phase> = {
  training: "training",
  frozen: "stopping",
  stopping: "stopping",
  ended: "finishing",
  leaving: "finishing",
};

/** Where the job's stages note how far they are. */
export class StatusStore {
  nodeRank: number | null = null;
  nodeCount: number | null = null;
  attempt = 0;
  maxRestarts = 0;
  waitingFor: string | null = null;
  lastCause: Cause | null = null;
  /** True once every node is known to have ended well. */
  isJobFinished = false;
  /** The latest attempt's, if its workers have the hook. */
  progress: ProgressWatch | undefined;
  private phase: Phase = "starting";
  private running: { machine: AttemptMachine; output: { idleMs?: number } } | undefined;

  enter(phase: Phase): void {
    this.phase = phase;
    this.running = undefined;
    this.waitingFor = null;
  }

  follow(machine: AttemptMachine, output: { idleMs?: number }): void {
    this.enter("training");
    this.running = { machine, output };
  }

  /** Why the running attempt is being stopped, once node 0 has said so. */
  get cause(): Cause | null {
    return this.running?.machine.jobState?.cause ?? null;
  }

  readMetrics(): Metrics {
    const { progress } = this;
    const ranks = progress?.ranks.samples(false).ranks ?? [];
    return { ...this.read(), ranks, stallCount: progress?.log.stallCount ?? 0 };
  }

  read(): Status {
    const { nodeRank, nodeCount, attempt, maxRestarts, waitingFor, running } = this;
    const jobState = running?.machine.currentJobState;
    const ownMs = running?.output.idleMs;
    const cause = this.cause ?? this.lastCause;
    return {
      pid: process.pid,
      phase: running ? PHASE_OF[running.machine.stage] : this.phase,
      nodeRank,
      nodeCount,
      attempt,
      maxRestarts,
      uptimeSeconds: Math.round(process.uptime()),
      peers: jobState?.nodes ?? null,
      waitingFor,
      secondsSinceOutput: seconds(ownMs),
      secondsSinceJobOutput: seconds(
        jobState && ownMs !== undefined ? Math.min(jobState.idleMs, ownMs) : undefined,
      ),
      lastCause: cause && headline(cause),
      ...(this.progress?.findings ?? NO_FINDINGS),
    };
  }
}

function seconds(milliseconds: number | undefined): number | null {
  return milliseconds === undefined ? null : Math.round(milliseconds / 100) / 10;
}
