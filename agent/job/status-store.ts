import type { Cause } from "../blame/cause.ts";
import { headline } from "../blame/wording.ts";
import type { Ledger, Progress } from "../checkpoints/ledger.ts";
import { NO_FINDINGS } from "../stalls/findings.ts";
import type { ProgressWatch } from "../stalls/watch.ts";
import type { Metrics } from "./metrics.ts";
import type { AttemptMachine } from "./state/machine.ts";
import type { NodeReport } from "./state/messages.ts";
import type { Phase, Status } from "./status.ts";

const PHASE_OF: Record<NodeReport["stage"], Phase> = {
  training: "training",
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
  /** The latest attempt's. */
  progress: ProgressWatch | undefined;
  private phase: Phase = "starting";
  private machine: AttemptMachine | undefined;

  constructor(private readonly ledger: Pick<Ledger, "progress">) {}

  enter(phase: Phase): void {
    this.phase = phase;
    this.machine = undefined;
    this.waitingFor = null;
  }

  follow(machine: AttemptMachine): void {
    this.enter("training");
    this.machine = machine;
  }

  readMetrics(): Metrics {
    const { progress } = this;
    const ranks = progress?.sampler.samples(false).ranks ?? [];
    return { ...this.read(), ranks, stallCount: progress?.history.stallCount ?? 0 };
  }

  read(): Status {
    const { nodeRank, nodeCount, attempt, maxRestarts, waitingFor, machine, progress } = this;
    const jobState = machine?.currentJobState;
    const ownMs = machine && progress?.quietMs;
    const cause = machine?.jobState?.cause ?? this.lastCause;
    const phase = machine ? PHASE_OF[machine.stage] : this.phase;
    const steps = this.ledger.progress;
    return {
      pid: process.pid,
      phase,
      nodeRank,
      nodeCount,
      attempt,
      maxRestarts,
      uptimeSeconds: Math.round(process.uptime()),
      peers: jobState?.nodes ?? null,
      waitingFor,
      secondsSinceOutput: seconds(ownMs),
      secondsSinceJobOutput: seconds(
        jobState && ownMs !== undefined ? Math.min(progress?.jobQuietMs ?? 0, ownMs) : undefined,
      ),
      lastCause: cause && headline(cause),
      ...steps,
      secondsLeft: phase === "training" ? secondsLeft(steps) : null,
      ...(progress?.findings ?? NO_FINDINGS),
    };
  }
}

function secondsLeft({ step, totalSteps, secondsPerStep }: Progress): number | null {
  if (step === null || totalSteps === null || secondsPerStep === null) return null;
  return Math.round(Math.max(0, totalSteps - step) * secondsPerStep);
}

function seconds(milliseconds: number | undefined): number | null {
  return milliseconds === undefined ? null : Math.round(milliseconds / 100) / 10;
}
