// Joins an attempt's state machine to its links, its processes and a clock.
import { asAgentError, EXIT } from "../base/errors.ts";
import type { Log } from "../base/log.ts";
import { Ticker, type Clock } from "../base/ticker.ts";
import { deferred } from "../base/waiting.ts";
import { timeoutCause } from "../blame/awaited.ts";
import type { Cause } from "../blame/cause.ts";
import type { Links } from "../peers/links.ts";
import type { ProgressWatch } from "../stalls/watch.ts";
import { heartbeatMs, RECONNECT_WINDOW_MS } from "./state/link-health.ts";
import {
  AttemptMachine,
  type AttemptEvent,
  type AttemptResult,
  type MachineConfig,
} from "./state/machine.ts";
import { readJobState, readNodeReport } from "./state/messages.ts";
import type { StatusStore } from "./status-store.ts";
import type { Training } from "./training.ts";

/** All that an attempt touches. The simulation in the tests gives its own. */
export interface Supervision {
  config: Omit<MachineConfig, "isLeader">;
  /** Absent where the node has no peers. */
  links: Pick<Links, "listen" | "send" | "redial"> | undefined;
  training: Pick<Training, "ended" | "failing" | "stop">;
  progress: Pick<ProgressWatch, "lead" | "end" | "sampler">;
  ledger: { flush(): void; onRefusal(listener: (cause: Cause) => void): void };
  stopSignal: AbortSignal;
  clock: Clock;
  status: Pick<StatusStore, "follow">;
  log: Log;
}

export async function supervise(supervision: Supervision): Promise<AttemptResult> {
  const { config, links, training, progress, ledger, stopSignal, clock, status, log } = supervision;
  const isLeader = !links || config.node.nodeRank === 0;
  const result = deferred<AttemptResult>();
  const ticker = new Ticker(clock, heartbeatMs(config.policy), () => handle({ type: "tick" }));
  const broken = deferred<undefined>();
  let isBroken = false;
  const handle = (event: AttemptEvent): void => {
    if (isBroken) return;
    try {
      machine.handle(event, {
        now: ticker.now(),
        sinceCollectiveMs: progress.sampler.sinceCollectiveMs(),
      });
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
  const machine: AttemptMachine = new AttemptMachine(
    { ...config, isLeader },
    {
      log,
      send(message, to) {
        if (to === undefined) ledger.flush();
        links?.send(message, to);
      },
      redial: () => links?.redial(),
      stop(cause) {
        progress.end();
        training.stop({ cause, isStoreNeeded: () => machine.areOthersStopping });
      },
      finish: result.resolve,
    },
    { now: ticker.now() },
  );
  status.follow(machine);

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
  void training.failing.then((cause) => handle({ type: "failing", cause }));
  ledger.onRefusal((cause) => handle({ type: "refused", cause }));
  if (isLeader) {
    progress.lead({
      endedNodes: () => machine.endedNodes,
      onTimeout: (timeout) =>
        handle({ type: "stalled", cause: timeoutCause(timeout, config.names) }),
    });
  }
  ticker.tick();
  try {
    const ended = await training.ended;
    handle({ type: "ended", ...ended, samples: progress.sampler.samples(true) });
    const exitCode = stopSignal.aborted ? EXIT.stopped : ended.exitCode;
    const fallback = { cause: null, restart: false, exitCode, isJobFinished: false };
    return (await Promise.race([result.promise, broken.promise])) ?? fallback;
  } finally {
    stopSignal.removeEventListener("abort", onSignal);
    ticker.stop();
  }
}
