import type { Log } from "../../base/log.ts";
import { blame, type Evidence } from "../../blame/blame.ts";
import type { Cause, NodeIdentity } from "../../blame/cause.ts";
import type { Policy } from "../../peers/barrier/messages.ts";
import { LinkHealth } from "./link-health.ts";
import { STAGES, type JobState, type NodeReport } from "./messages.ts";

type Order = JobState["order"];
type Stage = NodeReport["stage"];

/** The next order is given once every node has come this far, or is gone. */
const GOALS: Record<Order, Stage> = {
  train: "ended",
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
  mayRestartHelp: (cause: Cause) => boolean;
}

export function earnsRestart(cause: Cause | null, config: AttemptConfig): boolean {
  if (!cause || !config.mayRestartHelp(cause)) return false;
  return config.attempt - (config.countEarnedRestarts?.(cause) ?? 0) < config.policy.maxRestarts;
}

export const FIRST_REPORT: NodeReport = {
  type: "report",
  stage: "training",
  cause: null,
  canReconnect: true,
};

interface NodeState {
  nodeRank: number;
  report: NodeReport;
  link: LinkHealth;
  isGone: boolean;
}

/** Node 0 leads an attempt: it hears every node, itself included, and gives the orders. */
export class Leader {
  /** The nodes whose training has ended. */
  readonly ended = new Set<number>();
  private order: Order = "train";
  private cause: Cause | null = null;
  private readonly nodes: NodeState[];
  private awaited: Set<NodeState>;
  /** Each node's own cause, with the time on the leader's clock at which it was first known. */
  private readonly causes = new Map<NodeState | "job", Evidence>();
  /** As of the last tick. */
  private counts = { ended: 0, silent: 0 };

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
  }

  get jobState(): JobState {
    const { order, cause } = this;
    const own = this.nodes[0]?.report ?? FIRST_REPORT;
    // With `leave` the counts are final.
    const ended = order === "leave" ? this.ended.size : this.counts.ended;
    return {
      type: "job-state",
      order,
      cause,
      restart: order === "leave" && earnsRestart(cause, this.config),
      isLeaderDone: hasReached(own.stage, "ended") && !own.cause && order === "train",
      nodes: { training: this.nodes.length - ended, ended, silent: this.counts.silent },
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
    if (hasReached(report.stage, "ended")) this.ended.add(nodeRank);
    node.report = report;
    if (report.cause) this.note(node, { cause: report.cause, at: now });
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
    const silent = [...this.awaited].filter(({ link }) => link.isQuiet(now)).length;
    this.counts = { ended: this.ended.size, silent };
    this.advance(now);
  }

  /** Stops a job that has failed a check, or has stood still for longer than the user allows. */
  stopFor(cause: Cause, now: number): void {
    if (this.order === "train") this.note("job", { cause, at: now });
    this.advance(now);
  }

  /** Ends the attempt without waiting for the others, since node 0 is about to be killed. */
  decideNow(now: number): void {
    if (this.order !== "leave") this.setOrder("leave", now);
  }

  private watchLink(node: NodeState, now: number): void {
    const isTraining = this.order === "train";
    if (isTraining && node.link.hasJustGoneDown(now))
      this.log.warning(`the link to ${this.nameOf(node)} is down; training goes on meanwhile`);
    if (!node.link.isLost(now, this.cause !== null)) return;
    node.isGone = true;
    this.awaited.delete(node);
    if (isTraining && !node.report.canReconnect) {
      this.log.warning(
        `${this.nameOf(node)} can't reconnect, and is on its own from here on; hangs go unnoticed`,
      );
    } else if (!hasReached(node.report.stage, "stopping")) {
      this.note(node, node.link.evidence(this.identify(node), true));
    }
  }

  private note(key: NodeState | "job", evidence: Evidence): void {
    this.causes.set(key, { ...evidence, at: this.causes.get(key)?.at ?? evidence.at });
  }

  private advance(now: number): void {
    if (this.order === "train" && this.causes.size > 0) this.setOrder("stop", now);
    if (this.awaited.size === 0 && this.order !== "leave") this.setOrder("leave", now);
  }

  private setOrder(order: Order, now: number): void {
    const reports = this.nodes.map(({ report }) => report);
    const aftermath = {
      samples: reports.flatMap(({ samples }) => samples ?? []),
      commonErrors: reports.map(({ commonError }) => commonError),
      names: this.config.names,
    };
    const evidence = [
      ...this.causes.values(),
      ...this.nodes.flatMap((each) => this.circumstancesOf(each, now)),
    ];
    this.order = order;
    this.cause = blame(evidence, order === "leave" ? aftermath : undefined);
    const isBehind = ({ isGone, report }: NodeState): boolean =>
      !isGone && !hasReached(report.stage, GOALS[order]);
    this.awaited = new Set(this.nodes.filter(isBehind));
  }

  /** What did not stop the job, but may explain a failure that did. */
  private circumstancesOf(node: NodeState, at: number): Evidence[] {
    const { nodeRank, report, link, isGone } = node;
    if (report.survived) return [{ cause: report.survived, at, weight: "outlived" }];
    if (nodeRank === 0 || hasReached(report.stage, "stopping") || !link.isQuiet(at)) return [];
    if (!isGone || report.canReconnect) return [link.evidence(this.identify(node), false)];
    // A node that could not reconnect may as well have died.
    return [
      { cause: { kind: "lost", ...this.identify(node), link: "silent" }, at, weight: "outlived" },
    ];
  }

  private identify({ nodeRank }: NodeState): NodeIdentity {
    return { nodeRank, nodeName: this.config.names[nodeRank] ?? "" };
  }

  private nameOf({ nodeRank }: NodeState): string {
    return `node ${nodeRank} (${this.config.names[nodeRank]})`;
  }
}
