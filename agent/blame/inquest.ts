// Keeps the facts of one run on this node, and asks the pure functions beside it what they mean.
import { positionsOf, type Tails } from "../output/tail.ts";
import type { RankTable } from "../ranks/table.ts";
import { findCommonError, type CommonError } from "./alike.ts";
import { blame, type Evidence } from "./blame.ts";
import type { FailedCause, Failure, NodeIdentity } from "./cause.ts";
import { examine, type Run } from "./evidence.ts";
import { withLauncherLog } from "./launcher-log.ts";

export interface InquestOptions {
  node?: NodeIdentity;
  /** The rank of the node's only worker, if it has just one. */
  soleRank?: number;
  countOomKills?: () => number | undefined;
}

export interface Verdict {
  /** What went wrong by itself. Workers that were stopped have not failed, whatever their code. */
  failure?: FailedCause;
  /** A worker's failure that the command outlived. It stops nothing, but may explain a secondary failure. */
  survived?: FailedCause;
  commonError?: CommonError;
}

export class Inquest {
  /** A failure that the agent saw for itself, such as a match of `--fail-pattern`. It needs no evidence. */
  seen: FailedCause | undefined;
  private closed: ReturnType<Inquest["look"]> | undefined;
  private readonly oomKillsBefore: number;

  constructor(
    private readonly ranks: RankTable,
    private readonly streams: { shared: Tails | undefined },
    private readonly options: InquestOptions,
  ) {
    this.oomKillsBefore = options.countOomKills?.() ?? Infinity;
  }

  private get node(): NodeIdentity {
    return this.options.node ?? { nodeRank: 0, nodeName: "" };
  }

  /** Only the first one counts. */
  note(failure: Failure): FailedCause {
    const rank = failure.rank ?? (failure.status === null ? this.options.soleRank : null) ?? null;
    return (this.seen ??= { kind: "failed", ...this.node, ...failure, rank });
  }

  /** The command has ended, or a stop begins. What fails from here on is no cause. */
  close(command?: { pid: number | undefined; status: number }): void {
    this.ranks.stopScanning();
    this.closed ??= this.look(command);
  }

  verdict(): Verdict {
    const { soleRank = null, countOomKills } = this.options;
    const { lastRunning, ...facts } = this.closed ?? this.look();
    const hasRunOut = (countOomKills?.() ?? 0) > this.oomKillsBefore;
    const scene = { ...facts, node: this.node, hasRunOut };
    const run = { ...scene, members: withLauncherLog(scene, lastRunning, soleRank) };
    const { fatal, outlived } = examine(run);
    const failure = this.seen ?? failureIn(fatal);
    return { failure, survived: failureIn(outlived), commonError: findCommonError(run, failure) };
  }

  private look(command?: {
    pid: number | undefined;
    status: number;
  }): Omit<Run, "node" | "hasRunOut"> & { lastRunning: Run["printed"] } {
    const { ranks } = this;
    const output = this.streams.shared;
    const printed = output && positionsOf(output);
    const member = ranks.get(command?.pid ?? 0);
    const isOutlived = ranks.isLaunchOver && ranks.having("command").length > 0;
    return {
      ...{ at: performance.now(), printed, output, members: ranks.accountable },
      command: command && member && { member, status: command.status },
      launchEnd: isOutlived ? (ranks.having("launcher")[0]?.end?.printed ?? printed) : undefined,
      lastRunning: ranks.printedWhileRunning,
    };
  }
}

function failureIn(evidence: Evidence[]): FailedCause | undefined {
  const cause = blame(evidence);
  return cause?.kind === "failed" ? cause : undefined;
}
