// One attempt on this node. It owns all its parts: their handlers answer only this attempt's
// processes and peers, and end with its signal.
import { setMaxListeners } from "node:events";
import { orUndefined } from "../base/errors.ts";
import type { Log } from "../base/log.ts";
import { REAL_CLOCK } from "../base/ticker.ts";
import { within } from "../base/waiting.ts";
import { askSystem } from "../blame/ask-system.ts";
import type { Cause } from "../blame/cause.ts";
import type { AttemptLedger } from "../checkpoints/attempt-ledger.ts";
import { Trainers } from "../checkpoints/trainers.ts";
import { isSkipped } from "../checks/index.ts";
import { Channel } from "../peers/gather.ts";
import type { Plan } from "../plan/plan.ts";
import type { NodeContext } from "../prepare/context.ts";
import { countOomKills } from "../probe/cgroups.ts";
import { rootFsAt } from "../probe/rootfs.ts";
import { Handlers } from "../rpc/requests.ts";
import { servePrivate } from "../rpc/sockets.ts";
import { Launches, type LaunchesOptions } from "../scripts/launches.ts";
import { DeviceMeter } from "../stalls/devices.ts";
import { Sampler } from "../stalls/sampler.ts";
import { ProgressWatch } from "../stalls/watch.ts";
import { SaveAgreement } from "../stopping/saves/agreement.ts";
import type { Agent } from "./agent.ts";
import { keepDraft, type AttemptRecord, type Course } from "./reports/write.ts";
import { judgeRestart, type RestartVerdict } from "./restart-rules.ts";
import { healthyMs, type Span } from "./restarts.ts";
import type { AttemptConfig } from "./state/leader.ts";
import { supervise } from "./supervise.ts";
import type { Training, TrainingOptions } from "./training.ts";

/** A hook that can get the GIL answers well within this. */
const LAST_STEP_MS = 250;

/** What the barrier has settled for all nodes. */
export interface Terms extends Omit<AttemptConfig, "countEarnedRestarts" | "mayRestartHelp"> {
  /** How many of the restarts so far no longer count, because of --restart-reset. */
  earnedRestarts: number;
  /** Node 0's address, if the command can't rely on DNS for its name. */
  masterIp?: string;
}

export class Attempt {
  private readonly over = new AbortController();
  readonly signal = this.over.signal;
  /** What the command's own processes may ask, with `socketKey`. */
  readonly handlers = new Handlers();
  readonly socketKey: string;
  /** What the other nodes may ask, and the way to ask them. */
  readonly channel: Channel;
  readonly log: Log;
  private startedAt = 0;
  private span: Span | undefined;
  private trainers: Trainers | undefined;
  private ledger: AttemptLedger | undefined;
  private readonly verdicts = new WeakMap<Cause, RestartVerdict>();

  constructor(
    private readonly terms: Terms,
    private readonly context: NodeContext,
    private readonly agent: Agent,
  ) {
    this.socketKey = servePrivate(this.handlers, agent.clients, this.signal);
    this.channel = new Channel(agent.peers, { number: terms.attempt, signal: this.signal });
    this.log = agent.init.output.log;
    setMaxListeners(Infinity, this.signal);
  }

  /** Runs the command until the job's outcome is known. */
  async train(job: Omit<LaunchesOptions, "context" | "training">): Promise<AttemptRecord> {
    const { plan } = job;
    const { terms, context, log } = this;
    const { init, status, peers } = this.agent;
    const { topology } = plan;
    const startedAt = new Date();
    this.startedAt = performance.now();

    const options = this.trainingOptions(plan);
    const trainers = (this.trainers = new Trainers(this, context.settings, !topology.elastic));
    const training = init.start({
      ...options,
      attempt: {
        handlers: this.handlers,
        agreement: new SaveAgreement(this.channel),
        askSystem: (failure) => askSystem(failure, context, plan),
        beforeStop: async (cause, isAskedFor) => {
          this.noteStop();
          // What has failed a check must not save, not even from its handler of SIGTERM.
          if (cause?.kind === "refused") training.killRanks();
          await Promise.all([trainers.beforeStop(isAskedFor), this.readLastSteps()]);
        },
      },
    });
    const progress = (status.progress = this.watch(training, plan));
    const launches = new Launches({ ...job, context, training }, this, init.processTable);
    const ledger = (this.ledger = this.beginLedger(training, launches, plan));
    const course = (): Course => ({
      ...{ topology, startedAt, attempt: terms.attempt },
      findings: progress.history.summary,
      account: this.agent.ledger.account(ledger.read()),
    });
    const endDraft = keepDraft(course, context.settings.logDir?.value);

    const config = {
      ...terms,
      node: options.node,
      graceMs: options.graceMs,
      countEarnedRestarts: (cause: Cause) => this.countEarnedRestarts(cause),
      mayRestartHelp: (cause: Cause) => this.judge(cause).obstacle === undefined,
    };
    const stopSignal = init.signals.stop;
    const result = await supervise({
      config,
      links: peers.links,
      training,
      progress,
      ledger: {
        flush: () => ledger.flush(),
        onRefusal: (listener) =>
          ledger.on("refused", (each) => listener({ kind: "refused", ...options.node, ...each })),
      },
      stopSignal,
      clock: REAL_CLOCK,
      status,
      log,
    });

    this.noteStop();
    progress.end();
    this.signal.addEventListener("abort", () => {
      trainers.sayAtEnd(plan.hookFolder !== undefined && context.settings.workerHook.value);
    });
    if (!result.cause) await within(context.disk.limitMs, trainers.removeExtraSaves());
    await endDraft();
    return { ...result, ...course() };
  }

  /** Ends every part. Those that have something to say for the job's last lines say it now. */
  close(): void {
    this.over.abort();
  }

  /** A stop that has lost no step is no error. */
  isHarmless(cause: Cause): boolean {
    return cause.kind === "stopped" && this.trainers?.hasSavedOnStop === true;
  }

  countEarnedRestarts(cause: Cause): number {
    const { policy, attempt, earnedRestarts } = this.terms;
    return healthyMs(this.noteStop(), cause) >= policy.restartResetMs ? attempt : earnedRestarts;
  }

  /** The verdict on a cause is given once, since every node must hear the same. */
  judge(cause: Cause): RestartVerdict {
    const verdict =
      this.verdicts.get(cause) ??
      judgeRestart(cause, this.ledger?.read(), this.agent.ledger.history, Date.now());
    this.verdicts.set(cause, verdict);
    return verdict;
  }

  /** Only the first call counts, since the stop itself is no training. */
  noteStop(): Span {
    if (this.span) return this.span;
    const { progress } = this.agent.status;
    const { ledger } = this;
    ledger?.noteStop();
    const now = performance.now();
    const since = ledger?.trainingSince ?? (ledger?.read().isCounting ? now : this.startedAt);
    const stalledMs = 1000 * (progress?.history.current.stall?.seconds ?? 0);
    return (this.span = { lengthMs: now - since, stalledMs });
  }

  /** The ranks that are left know the exact step at which the job ends, until SIGTERM kills them. */
  private async readLastSteps(): Promise<void> {
    const ranks = this.agent.status.progress?.sampler.ranks().map(([, each]) => each) ?? [];
    const asked = ranks.filter(({ member, isSilent }) => member.step !== undefined && !isSilent);
    await within(LAST_STEP_MS, Promise.all(asked.map((each) => each.refresh())));
  }

  private beginLedger(training: Training, launches: Launches, { topology }: Plan): AttemptLedger {
    const { handlers, channel, signal, context, log } = this;
    const ledger = this.agent.ledger.begin({
      ...{ handlers, channel, signal, log },
      ranks: training.ranks,
      nodeRank: topology.nodeRank.value,
      isSkipped: (check) => isSkipped(check, context.settings),
      circumstances: () => ({
        nodeCount: topology.nodeCount.value,
        hasLaunchStayedLocal: launches.hasStayedLocal,
        hasLauncher: context.command.line !== undefined || launches.hasJoined,
      }),
    });
    void training.ended.then(() => ledger.close());
    return ledger;
  }

  private trainingOptions(plan: Plan): TrainingOptions & Required<Pick<TrainingOptions, "node">> {
    const { settings, command, env } = this.context;
    const { line } = command;
    const { topology, argv, workers, attempt } = plan;
    const { maxRestarts, restartResetMs } = this.terms.policy;
    const node = { nodeRank: topology.nodeRank.value, nodeName: topology.nodeName };
    const isFixedLaunch = line !== undefined && !topology.elastic;
    return {
      ...{ argv, workers, env: plan.env, node, graceMs: settings.grace.value },
      endsWithAnyWorker: isFixedLaunch && !line.launcher.restartsWorkers?.(line, env),
      mayRestart:
        attempt.number < attempt.maxRestarts || (maxRestarts > 0 && restartResetMs !== Infinity),
      soleRank: isFixedLaunch && plan.processesPerNode.value === 1 ? node.nodeRank : undefined,
      progress: {
        isNeeded: attempt.watchesForHangs,
        isUnknown: topology.elastic,
        pattern: settings.progressPattern?.value,
        failPattern: settings.failPattern?.value,
      },
      countOomKills: () => orUndefined(() => countOomKills(rootFsAt(settings.root))),
    };
  }

  private watch({ ranks, streams }: Training, { topology, accelerator }: Plan): ProgressWatch {
    const { context, channel, log } = this;
    const node = { nodeRank: topology.nodeRank.value, nodeCount: topology.nodeCount.value };
    return new ProgressWatch({
      ...{ settings: context.settings, channel, streams, log },
      hangTimeoutMs: this.terms.policy.hangTimeoutMs,
      sampler: new Sampler(node, ranks, this.agent.init.processTable),
      devices: new DeviceMeter(context, accelerator),
    });
  }
}
