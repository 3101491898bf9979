import type { Log } from "../../base/log.ts";
import { markIfAlike } from "../../blame/alike.ts";
import { blameAwaited } from "../../blame/awaited.ts";
import { blameUnreachable, mayRestartHelp, rootCause, type Cause } from "../../blame/cause.ts";
import type { Policy } from "../../peers/barrier/messages.ts";
import { groupStacks } from "../../ranks/frames.ts";
import { LinkHealth, type Loss } from "./link-health.ts";
import { STAGES, type JobState, type NodeReport } from "./messages.ts";

type Order = JobState["order"];
type Stage = NodeReport["stage"];

/** The next order is given once every node has come this far, or is gone. */
const GOALS: Record<Order, Stage> = {
  train: "ended",
  freeze: "frozen",
  stop: "ended",
  leave: "leaving",
};

export const hasReached = (stage: Stage, goal: Stage): boolean =>
  STAGES.indexOf(stage) >= STAGES.indexOf(goal);

export interface AttemptConfig {
  attempt: number;
  policy: Policy;
  /** The nodes' names by rank. Other nodes than node 0 know only its name. */
  names: readonly string[];
  /** How many of the restarts so far no longer count, if the attempt ends for this cause. */
  countEarnedRestarts?: (cause: Cause) => number;
}

export function hasRestartLeft(cause: Cause, config: AttemptConfig): boolean {
  return config.attempt - (config.countEarnedRestarts?.(cause) ?? 0) < config.policy.maxRestarts;
}

export function earnsRestart(cause: Cause | null, config: AttemptConfig): boolean {
  return cause !== null && hasRestartLeft(cause, config) && mayRestartHelp(cause);
}

export const FIRST_REPORT: NodeReport = {
  type: "report",
  stage: "training",
  cause: null,
  idleMs: 0,
  canReconnect: true,
  stacks: [],
};

interface NodeState {
  nodeRank: number;
  report: NodeReport;
  link: LinkHealth;
  isGone: boolean;
}

/** Node 0 leads an attempt: it hears every node, itself included, and gives the orders. */
export class Leader {
  private order: Order = "train";
  private cause: Cause | null = null;
  private readonly nodes: NodeState[];
  private awaited: Set<NodeState>;
  /** Each node's own cause, with the time on the leader's clock at which it was first known. */
  private readonly causes = new Map<NodeState | "job", { cause: Cause; at: number }>();
  private progressAt: number;
  private endedCount = 0;
  private view: Pick<JobState, "idleMs" | "nodes">;

  constructor(
    private readonly config: AttemptConfig,
    now: number,
    private readonly log: Log,
  ) {
    this.nodes = config.names.map((_, nodeRank) => {
      const link = new LinkHealth(config.policy, now);
      return { nodeRank, report: FIRST_REPORT, link, isGone: false };
    });
    this.awaited = new Set(this.nodes);
    this.progressAt = now;
    this.view = { idleMs: 0, nodes: { training: this.nodes.length, ended: 0, silent: 0 } };
  }

  get jobState(): JobState {
    const { order, cause } = this;
    const own = this.nodes[0]?.report ?? FIRST_REPORT;
    // With `leave` the counts are final, so they must not be those of the last tick.
    const { idleMs, nodes } = this.view;
    const ended = order === "leave" ? this.endedCount : nodes.ended;
    return {
      type: "job-state",
      order,
      cause,
      restart: order === "leave" && earnsRestart(cause, this.config),
      isLeaderDone: hasReached(own.stage, "ended") && !own.cause && order === "train",
      idleMs,
      nodes: { ...nodes, training: this.nodes.length - ended, ended },
    };
  }

  get areOthersStopping(): boolean {
    return this.order === "stop" && [...this.awaited].some(({ nodeRank }) => nodeRank > 0);
  }

  /** Every node that can be reached knows the outcome. */
  get isOver(): boolean {
    return this.order === "leave" && this.awaited.size === 0;
  }

  receive(nodeRank: number, report: NodeReport, now: number): void {
    const node = this.nodes[nodeRank];
    // What a broken link still delivers may be older than what its successor has.
    if (!node || !hasReached(report.stage, node.report.stage)) return;
    if (node.link.noteMessage(now)) this.log.info(`the link to ${this.nameOf(node)} is back`);
    // A node's end counts as progress once. Its later heartbeats would hide the others' hang.
    if (!hasReached(node.report.stage, "ended")) {
      this.progressAt = Math.max(this.progressAt, now - report.idleMs);
      if (hasReached(report.stage, "ended")) this.endedCount++;
    }
    node.report = report;
    if (report.cause) this.note(node, report.cause, now);
    if (this.order === "train") node.isGone = false;
    if (node.isGone || hasReached(report.stage, GOALS[this.order])) this.awaited.delete(node);
    else this.awaited.add(node);
    this.advance(now);
  }

  linkClosed(nodeRank: number, now: number, isReset?: boolean): void {
    this.nodes[nodeRank]?.link.close(now, isReset);
  }

  tick(now: number, collectiveAt: number): void {
    for (const { link } of this.awaited) link.noteCollective(collectiveAt);
    for (const node of this.awaited) if (node.nodeRank > 0) this.watchLink(node, now);
    const idleMs = Math.round(now - this.progressAt);
    const silent = [...this.awaited].filter(({ link }) => link.isQuiet(now)).length;
    const ended = this.endedCount;
    this.view = { idleMs, nodes: { training: this.nodes.length - ended, ended, silent } };
    this.advance(now);
    if (this.order === "train" && this.isHung()) {
      this.note("job", { kind: "hung", idleMs, stacks: [] }, now);
      this.setOrder("freeze", now);
    }
  }

  /** Stops a job that has stalled for longer than the user allows. Its stacks are known already. */
  stopFor(cause: Cause, now: number): void {
    if (this.order === "train") this.note("job", cause, now);
    this.advance(now);
  }

  /** Ends the attempt without waiting for the others, since node 0 is about to be killed. */
  decideNow(now: number): void {
    if (this.order !== "leave") this.setOrder("leave", now);
  }

  /** A node that has not been heard lately may be the one that prints. */
  private isHung(): boolean {
    const running = this.nodes.filter(({ report }) => !hasReached(report.stage, "ended"));
    const { hangTimeoutMs } = this.config.policy;
    return running.every(({ link }) => link.heardAt - this.progressAt >= hangTimeoutMs);
  }

  private watchLink(node: NodeState, now: number): void {
    const isTraining = this.order === "train";
    if (isTraining && node.link.hasJustGoneDown(now))
      this.log.warning(`the link to ${this.nameOf(node)} is down; training goes on meanwhile`);
    const loss = node.link.loss(now, this.cause !== null);
    if (!loss) return;
    node.isGone = true;
    this.awaited.delete(node);
    if (isTraining && !node.report.canReconnect) {
      this.log.warning(
        `${this.nameOf(node)} can't reconnect, and is on its own from here on; hangs go unnoticed`,
      );
    } else if (!hasReached(node.report.stage, "stopping")) {
      this.note(node, this.lost(node, loss), node.link.closedAt ?? node.link.heardAt);
    }
  }

  private note(key: NodeState | "job", cause: Cause, at: number): void {
    this.causes.set(key, { cause, at: this.causes.get(key)?.at ?? at });
  }

  private advance(now: number): void {
    if (this.order === "train" && this.causes.size > 0) this.setOrder("stop", now);
    while (this.awaited.size === 0 && this.order !== "leave")
      this.setOrder(this.order === "freeze" ? "stop" : "leave", now);
  }

  private setOrder(order: Order, now: number): void {
    this.order = order;
    this.cause = blameUnreachable(this.findRootCause(), this.findUnreachable(now));
    const isBehind = ({ isGone, report }: NodeState): boolean =>
      !isGone && !hasReached(report.stage, GOALS[order]);
    this.awaited = new Set(this.nodes.filter(isBehind));
  }

  private findRootCause(): Cause | null {
    if (this.causes.size === 0) return null;
    const known = [...this.causes.values()].sort((a, b) => a.at - b.at).map(({ cause }) => cause);
    // A node that could not reconnect may have died, which is a likelier cause than a secondary failure.
    const unheard = this.nodes
      .filter(({ isGone, report }) => isGone && !hasReached(report.stage, "stopping"))
      .map((node) => this.lost(node, "silent"));
    const cause = rootCause([...known, ...unheard]);
    if (cause?.kind === "failed") {
      const survived = this.nodes.map(({ report }) => report.survived ?? null);
      const samples = this.nodes.flatMap(({ report }) => report.samples ?? []);
      const failure = rootCause([cause, ...survived]) ?? cause;
      const commonErrors = this.nodes.map(({ report }) => report.commonError);
      return this.order === "leave"
        ? markIfAlike(blameAwaited(failure, known, samples, this.config.names), commonErrors)
        : failure;
    }
    if (cause?.kind !== "hung" || cause.stall) return cause;
    return { ...cause, stacks: groupStacks(this.nodes.flatMap(({ report }) => report.stacks)) };
  }

  private findUnreachable(now: number): Cause | undefined {
    const node = this.nodes.find(
      ({ nodeRank, link, report }) =>
        nodeRank > 0 && link.isQuiet(now) && !hasReached(report.stage, "stopping"),
    );
    return node && this.lost(node, node.link.lossKind);
  }

  private lost({ nodeRank }: NodeState, link: Loss): Cause {
    return { kind: "lost", nodeRank, nodeName: this.config.names[nodeRank] ?? "", link };
  }

  private nameOf({ nodeRank }: NodeState): string {
    return `node ${nodeRank} (${this.config.names[nodeRank]})`;
  }
}
