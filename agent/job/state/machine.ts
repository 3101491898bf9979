// One attempt on one node, from go to its result. Events go in and effects come out: there is no
// socket, timer or process in here, so that a simulation can try any order of events.
import { EXIT } from "../../base/errors.ts";
import { QUIET_WAIT_MS, type Log } from "../../base/log.ts";
import { plural } from "../../base/text.ts";
import { blame, type Evidence } from "../../blame/blame.ts";
import type { Cause, NodeIdentity } from "../../blame/cause.ts";
import { reasonToStop } from "../../blame/wording.ts";
import type { LinkEvent } from "../../peers/links.ts";
import type { NodeSamples } from "../../stalls/samples.ts";
import { mergeStops, type StopSummary } from "../../stopping/summary.ts";
import type { RunResult } from "../training.ts";
import { earnsRestart, FIRST_REPORT, hasReached, Leader, type AttemptConfig } from "./leader.ts";
import { heartbeatMs, LinkHealth, RECONNECT_WINDOW_MS } from "./link-health.ts";
import { ORDERS, type JobState, type NodeReport } from "./messages.ts";

/** A node that misses the news of success takes node 0 for lost, so node 0 waits longer with that. */
const SUCCESS_WAIT_MS = 5 * 60_000;
/** The other nodes' grace began a moment later, and so ends a moment later. */
const LAST_NEWS_MS = 500;

export type AttemptEvent =
  | Exclude<LinkEvent, { type: "message" }>
  | { type: "report"; nodeRank: number; report: NodeReport }
  | { type: "job-state"; jobState: JobState }
  | { type: "tick" | "signalled" }
  | { type: "failing" | "stalled" | "refused"; cause: Cause }
  | ({ type: "ended"; samples?: NodeSamples } & RunResult);

export interface Reading {
  now: number;
  /** The time since its workers entered a collective that spans nodes, if they tell. */
  sinceCollectiveMs?: number;
}

export interface AttemptResult {
  /** Null after success. */
  cause: Cause | null;
  restart: boolean;
  exitCode: number;
  /** True only if every node is known to have ended well. A node on its own may not know. */
  isJobFinished: boolean;
  /** What came of the grace, on all the nodes that this one has heard of. */
  stop?: StopSummary;
}

export interface Effects {
  log: Log;
  send(message: NodeReport | JobState, to?: number): void;
  redial(): void;
  stop(cause: Cause): void;
  finish(result: AttemptResult): void;
}

export interface MachineConfig extends AttemptConfig {
  node: NodeIdentity;
  graceMs: number;
  /** True on node 0, and on a node without links. */
  isLeader: boolean;
}

type Decision = Pick<AttemptResult, "cause" | "restart">;

/** Causes whose order is known, but not their times. They follow the last word of a link. */
const inOrder = (...causes: (Cause | null | undefined)[]): Evidence[] =>
  causes.flatMap((cause) => (cause ? { cause, at: Number.MAX_VALUE } : []));

export class AttemptMachine {
  /** The leader's latest message. */
  jobState: JobState | undefined;
  private report = FIRST_REPORT;
  private decision: Decision | undefined;
  private readonly leader: Leader | undefined;
  private readonly leaderLink: LinkHealth;
  /** True if node 0 is gone, but that is no reason to stop. */
  private isAlone = false;
  private isFinished = false;
  private areOthersDone = false;
  private ownExitCode: number = EXIT.success;
  /** Set once the agent is told to stop. */
  private deadline: number | undefined;
  private decidedAt = Infinity;
  private heartbeatAt: number;
  private lastSent = "";
  /** When to say that this node is done and waits for others. It is said once. */
  private sayWaitingAt = Infinity;
  /** On node 0: the nodes that have ended, each with what came of its grace. */
  private readonly stops = new Map<number, StopSummary | undefined>();
  private jobStop: StopSummary | undefined;

  constructor(
    private readonly config: MachineConfig,
    private readonly effects: Effects,
    private reading: Reading,
  ) {
    this.leaderLink = new LinkHealth(config.policy, reading.now);
    this.leader = config.isLeader ? new Leader(config, reading.now, effects.log) : undefined;
    this.heartbeatAt = reading.now;
  }

  get stage(): NodeReport["stage"] {
    return this.report.stage;
  }

  /** The leader's message, unless that has grown old. */
  get currentJobState(): JobState | undefined {
    const isOld = !this.leader && (this.isAlone || this.leaderLink.isQuiet(this.reading.now));
    return isOld ? undefined : this.jobState;
  }

  /** Only the leader knows this. */
  get areOthersStopping(): boolean {
    return this.leader?.areOthersStopping ?? false;
  }

  /** Only the leader knows this. */
  get endedNodes(): ReadonlySet<number> {
    return this.leader?.ended ?? new Set();
  }

  handle(event: AttemptEvent, reading: Reading): void {
    // The links outlast the attempt, and a node that comes back late still has to learn the outcome.
    if (this.isFinished) return event.type === "link-opened" ? this.sendState(event) : undefined;
    this.reading = reading;
    this.apply(event);
    // Node 0 is its own follower, so an order and a stage may each bring on the next.
    for (let before; before !== this.report.stage;) {
      before = this.report.stage;
      this.consultLeader();
      this.moveOn();
    }
    this.sendState(event);
    if (this.mayFinish()) this.finish();
  }

  private apply(event: AttemptEvent): void {
    const { leader, config, reading } = this;
    switch (event.type) {
      case "failing":
        return this.stop(event.cause, true);
      case "signalled":
        this.deadline ??= reading.now + config.graceMs + LAST_NEWS_MS;
        return this.stop({ kind: "stopped", ...config.node }, true);
      case "ended": {
        const { failure, survived, commonError, samples, stop } = event;
        this.stops.set(config.node.nodeRank, stop);
        this.ownExitCode = event.exitCode;
        this.sayWaitingAt = reading.now + QUIET_WAIT_MS;
        const cause = blame(inOrder(failure, this.report.cause));
        return this.update({ stage: "ended", cause, survived, commonError, samples, stop });
      }
      case "stalled":
        return leader?.stopFor(event.cause, reading.now);
      case "refused":
        return leader ? leader.stopFor(event.cause, reading.now) : this.stopFor(event.cause, true);
      case "report":
        if (hasReached(event.report.stage, "ended"))
          this.stops.set(event.nodeRank, event.report.stop);
        return leader?.receive(event.nodeRank, event.report, reading.now);
      case "job-state":
        if (this.leaderLink.noteMessage(reading.now))
          this.effects.log.info("the link to node 0 is back");
        return this.follow(event.jobState);
      case "link-closed":
        return leader
          ? leader.linkClosed(event.nodeRank, reading.now, event.isReset)
          : this.leaderLink.close(reading.now, event.isReset);
      case "port-tried":
        return this.update({ canReconnect: event.canReconnect });
      case "tick":
        return this.tick();
      case "link-opened":
        return;
    }
  }

  private update(changes: Partial<NodeReport>): void {
    this.report = { ...this.report, ...changes };
  }

  /** What happens after the first reason to stop is a consequence of it. */
  private stop(cause: Cause, isOwn: boolean): void {
    if (hasReached(this.stage, "stopping")) return;
    this.update({ stage: "stopping", cause: isOwn ? cause : null });
    this.effects.stop(cause);
  }

  private stopFor(cause: Cause, isOwn = false): void {
    if (!hasReached(this.stage, "stopping"))
      this.effects.log.info(`stopping: ${reasonToStop(cause)}`);
    this.stop(cause, isOwn);
  }

  private follow(jobState: JobState): void {
    const isStale =
      ORDERS.indexOf(jobState.order) < ORDERS.indexOf(this.jobState?.order ?? "train");
    if (isStale || this.decision) return;
    this.jobState = jobState;
    const { order, cause, restart } = jobState;
    this.areOthersDone = jobState.nodes.training <= (this.stage === "training" ? 1 : 0);
    // Success was declared without this node, which must then judge for itself.
    this.isAlone = order === "leave" && !cause;
    if (!cause) return;
    this.stopFor(cause);
    if (order === "leave") this.decision = { cause, restart };
  }

  private tick(): void {
    const { leader, reading, jobState, effects } = this;
    const collectiveAt = reading.now - (reading.sinceCollectiveMs ?? Infinity);
    this.leaderLink.noteCollective(collectiveAt);
    if (leader) {
      leader.receive(0, this.report, reading.now);
      leader.tick(reading.now, collectiveAt);
    } else this.watchLeader();

    if (jobState?.order !== "train") return;
    if (this.stage === "ended" && jobState.nodes.ended > 0 && reading.now >= this.sayWaitingAt) {
      this.sayWaitingAt = Infinity;
      effects.log.info(`done here; waiting for ${plural(jobState.nodes.training, "other node")}`);
    }
  }

  private watchLeader(): void {
    const { leaderLink, jobState, report, effects } = this;
    if (this.decision || this.isAlone) return;
    const isJobEnding = Boolean(jobState?.cause ?? report.cause);
    if (leaderLink.hasJustGoneDown(this.reading.now)) {
      if (!isJobEnding)
        effects.log.warning("the link to node 0 is down; training goes on meanwhile");
      effects.redial();
    }
    if (!leaderLink.isLost(this.reading.now, isJobEnding)) return;
    if (!isJobEnding && (jobState?.isLeaderDone || !report.canReconnect)) {
      effects.log.warning("node 0 can't be reached, so this node is on its own from here on");
      this.isAlone = true;
      return;
    }
    // A cause that node 0 has announced came before its loss, and the other nodes name it too.
    this.decideAlone(
      jobState?.cause ?? blame([...this.lostLeader(true), ...inOrder(report.cause)]),
    );
  }

  /** The loss of node 0 as evidence. It is none once node 0 has finished or has announced a cause. */
  private lostLeader(isLost: boolean): Evidence[] {
    const { leaderLink, jobState, config } = this;
    if (jobState?.cause || jobState?.isLeaderDone) return [];
    return [leaderLink.evidence({ nodeRank: 0, nodeName: config.names[0] ?? "" }, isLost)];
  }

  private decideAlone(cause: Cause | null): void {
    // A node 0 that was only stalled must not take this node's end for a success.
    if (cause) this.stopFor(cause, true);
    this.decision = { cause, restart: earnsRestart(cause, this.config) };
  }

  private consultLeader(): void {
    const { leader } = this;
    if (!leader) return;
    leader.receive(0, this.report, this.reading.now);
    if (this.stage === "ended" && this.isOutOfTime() && leader.jobState.cause)
      leader.decideNow(this.reading.now);
    this.follow(this.stateOf(leader));
  }

  private stateOf({ jobState }: Leader): JobState {
    if (jobState.order !== "leave" || !jobState.cause) return jobState;
    this.jobStop ??= mergeStops([...this.stops.values()].flatMap((each) => each ?? []));
    return { ...jobState, stop: this.jobStop };
  }

  private moveOn(): void {
    if (this.stage !== "ended") return;
    const known = inOrder(this.jobState?.cause, this.report.cause);
    // A node that has done its part owes the others nothing when it is told to stop.
    const mayGo =
      this.isAlone || this.isOutOfTime() || (this.deadline !== undefined && known.length === 0);
    if (!this.decision && mayGo) {
      const isCutOff = !this.leader && !this.isAlone && this.leaderLink.isQuiet(this.reading.now);
      this.decideAlone(blame([...known, ...(isCutOff ? this.lostLeader(false) : [])]));
    }
    if (!this.decision) return;
    this.decidedAt = this.reading.now;
    this.update({ stage: "leaving" });
  }

  private isOutOfTime(): boolean {
    return this.reading.now >= (this.deadline ?? Infinity);
  }

  /** Sends the state at once when there is news, and otherwise as a heartbeat. */
  private sendState(event: AttemptEvent): void {
    const { leader, report, reading, effects } = this;
    const message = leader ? this.stateOf(leader) : report;
    const news =
      message.type === "job-state"
        ? `${message.order} ${message.isLeaderDone}`
        : `${report.stage} ${report.canReconnect}`;
    const isHeartbeatDue = event.type === "tick" && reading.now >= this.heartbeatAt;
    if (isHeartbeatDue) this.heartbeatAt = reading.now + heartbeatMs(this.config.policy) * 0.9;
    if (isHeartbeatDue || news !== this.lastSent) effects.send(message);
    else if (event.type === "link-opened") effects.send(message, event.nodeRank);
    this.lastSent = news;
  }

  /** Node 0 stays until the others know the outcome, or they would take it for lost. */
  private mayFinish(): boolean {
    const { leader, reading } = this;
    if (this.stage !== "leaving") return false;
    if (leader?.jobState.order !== "leave") return true;
    const limitMs = this.decision?.cause ? RECONNECT_WINDOW_MS : SUCCESS_WAIT_MS;
    return leader.isOver || this.isOutOfTime() || reading.now - this.decidedAt >= limitMs;
  }

  private finish(): void {
    const { cause = null, restart = false } = this.decision ?? {};
    const isStopped = this.deadline !== undefined;
    this.isFinished = true;
    this.effects.finish({
      cause,
      restart: restart && !isStopped,
      exitCode: isStopped ? EXIT.stopped : this.exitCodeFor(cause),
      isJobFinished: !cause && this.areOthersDone,
      stop: this.jobState?.stop ?? this.report.stop,
    });
  }

  private exitCodeFor(cause: Cause | null): number {
    if (!cause) return this.ownExitCode;
    if (cause.kind === "hung") return EXIT.hung;
    if (cause.kind === "refused") return EXIT.disagreement;
    const failedNodeRank =
      cause.kind === "failed" && (cause.awaited?.failedNodeRank ?? cause.nodeRank);
    const isOwn = failedNodeRank === this.config.node.nodeRank;
    return isOwn && this.ownExitCode !== EXIT.success ? this.ownExitCode : EXIT.peerFailed;
  }
}
