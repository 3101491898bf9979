// Joins an attempt's state machine to its links, its processes and a clock.
import { asAgentError, EXIT } from "../base/errors.ts";
import type { Log } from "../base/log.ts";
import { Ticker, type Clock } from "../base/ticker.ts";
import { deferred } from "../base/waiting.ts";
import type { Links } from "../peers/links.ts";
import type { NodeSamples } from "../stalls/samples.ts";
import { ProgressWatch } from "../stalls/watch.ts";
import type { SaveAgreement } from "../stopping/saves/agreement.ts";
import { heartbeatMs, RECONNECT_WINDOW_MS } from "./state/link-health.ts";
import {
  AttemptMachine,
  type Reading,
  type AttemptEvent,
  type AttemptResult,
  type MachineConfig,
} from "./state/machine.ts";
import { readJobState, readNodeReport } from "./state/messages.ts";
import type { StatusStore } from "./status-store.ts";
import type { Training, TrainingOptions } from "./training.ts";

/** All that an attempt touches. The simulation in the tests gives its own. */
export interface Supervision {
  config: Omit<MachineConfig, "isLeader">;
  /** Absent where the node has no peers. */
  links: Pick<Links, "listen" | "send" | "redial"> | undefined;
  startTraining(
    callbacks: Pick<TrainingOptions, "onFailing" | "isStoreNeeded">,
  ): Pick<Training, "ended" | "idleMs" | "freeze" | "stop">;
  /** Absent where the workers have no hook. */
  progress?: Pick<ProgressWatch, "onTimeout" | "freeze" | "samples" | "sinceCollectiveMs">;
  agreement?: Pick<SaveAgreement, "isAway">;
  hasProgressPattern?: boolean;
  stopSignal: AbortSignal;
  clock: Clock;
  status: StatusStore;
  log: Log;
}

export async function supervise(supervision: Supervision): Promise<AttemptResult> {
  const { config, links, progress, stopSignal, clock, status, log } = supervision;
  const result = deferred<AttemptResult>();
  let samples: NodeSamples | undefined;
  const ticker = new Ticker(clock, heartbeatMs(config.policy), () => handle({ type: "tick" }));
  const broken = deferred<undefined>();
  let isBroken = false;
  const handle = (event: AttemptEvent): void => {
    if (isBroken) return;
    try {
      machine.handle(event, read());
      if (machine.stage !== "training") ticker.beAlert(Infinity);
      else if (event.type === "link-closed") ticker.beAlert(RECONNECT_WINDOW_MS);
    } catch (error) {
      // A fault of the agent must not cost the training, nor leave the pod up after it.
      isBroken = true;
      log.warning(
        `from here on this node only waits for its command, because of ${asAgentError(error).message}`,
      );
      broken.resolve(undefined);
    }
  };
  const read = (): Reading => {
    const sinceCollectiveMs = progress?.sinceCollectiveMs();
    // A pattern is the user's own word on what progress is.
    const alsoMs = supervision.hasProgressPattern ? undefined : sinceCollectiveMs;
    const idleMs = Math.min(training.idleMs ?? 0, alsoMs ?? Infinity);
    return { now: ticker.now(), idleMs, sinceCollectiveMs };
  };

  const training = supervision.startTraining({
    onFailing: (failure) => handle({ type: "failing", failure }),
    isStoreNeeded: () => machine.areOthersStopping,
  });
  const machine: AttemptMachine = new AttemptMachine(
    { ...config, isLeader: !links || config.node.nodeRank === 0 },
    {
      log,
      send: (message, to) => links?.send(message, to),
      redial: () => links?.redial(),
      freeze() {
        progress?.freeze();
        training.freeze();
      },
      stop() {
        samples = progress?.freeze();
        training.stop();
      },
      finish: result.resolve,
    },
    { now: ticker.now(), idleMs: 0 },
  );
  status.follow(machine, training);
  if (supervision.agreement) supervision.agreement.isAway = (nodeRank) => machine.isAway(nodeRank);

  const onSignal = (): void => {
    handle({ type: "signalled" });
    if (isBroken) training.stop();
  };
  stopSignal.addEventListener("abort", onSignal);
  if (stopSignal.aborted) onSignal();
  links?.listen((event) => {
    if (event.type !== "message") return handle(event);
    // Node 0 takes no orders, and only node 0 takes reports.
    const { nodeRank, message } = event;
    const jobState = nodeRank === 0 ? readJobState(message) : undefined;
    const report = nodeRank === 0 ? undefined : readNodeReport(message);
    if (jobState) handle({ type: "job-state", jobState });
    if (report) handle({ type: "report", nodeRank, report });
  });
  progress?.onTimeout((cause) => handle({ type: "stalled", cause }));
  ticker.tick();
  try {
    const ended = await training.ended;
    handle({ type: "ended", ...ended, samples: samples ?? progress?.samples() });
    const exitCode = stopSignal.aborted ? EXIT.stopped : ended.exitCode;
    const fallback = { cause: null, restart: false, exitCode, isJobFinished: false };
    return (await Promise.race([result.promise, broken.promise])) ?? fallback;
  } finally {
    stopSignal.removeEventListener("abort", onSignal);
    ticker.stop();
  }
}
