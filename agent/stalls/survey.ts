// Does the job move? Node 0 asks every node for its samples and its output's clock, and draws the
// conclusions. Each question carries the latest findings, so a node that missed some needs no replay.
import * as v from "valibot";
import { least } from "../base/lists.ts";
import { Ticker, type Clock } from "../base/ticker.ts";
import type { Channel, Gathered } from "../peers/gather.ts";
import { MAX_FRAME_LENGTH } from "../ranks/frames.ts";
import type { Method } from "../rpc/requests.ts";
import { count, line, list } from "../rpc/schemas.ts";
import { findings, MAX_SLOW_RANKS, NO_FINDINGS, waitFinding, type Findings } from "./findings.ts";
import { AutoLimit } from "./limit.ts";
import { LongWaits } from "./long-wait.ts";
import { identityOf, nodeSamples, share, type NodeSamples, type RankSample } from "./samples.ts";
import {
  describeSlowRank,
  findExtraTime,
  findSlowRanks,
  type Profile,
  type SlowRank,
} from "./slow.ts";
import { findStandstill, type Standstill } from "./standstill.ts";
import { describeStandstill } from "./wording.ts";

const TICK_MS = 1000;
/** The time between surveys. It grows with the job, so that they take little of node 0's core. */
const USUAL = { leastMs: 4000, perRankMs: 2 };
const STANDING = { leastMs: 0, perRankMs: 0.4 };
/** Node 0 asks more often once its own ranks have entered no collective for this long. */
const STANDING_MS = 2000;
/** Signs of life other than the stack take this long to be seen. */
const LEAST_LIMIT_MS = 5000;

/** `quietMs` is the time since the last progress by the output's clock: the job's, and then the node's. */
const question = v.object({
  findings,
  isHeldUp: v.boolean(),
  quietMs: count,
  withStacks: v.boolean(),
});
const answer = v.object({ ...nodeSamples.entries, quietMs: count });
type Answer = v.InferOutput<typeof answer>;

export const SURVEY: Method<v.InferOutput<typeof question>, Answer> = {
  name: "survey",
  params: question,
  result: answer,
  timeoutMs: 5000,
  needsLink: true,
};

export const PROFILE: Method<{ rank: number }, Profile> = {
  name: "profile",
  params: v.object({ rank: count }),
  result: list(v.tuple([line(MAX_FRAME_LENGTH), share]), 64),
  timeoutMs: 2000,
};

/** A job that has stood still for longer than the user allows. */
export interface Timeout {
  /** The clock that ran out: the ranks' for `--stall-timeout`, or the output's for `--hang-timeout`. */
  clock: "ranks" | "output";
  idleMs: number;
  standstill: Standstill | undefined;
  nodes: NodeSamples[];
}

export interface SurveyOptions {
  channel: Pick<Channel, "ask" | "gather">;
  clock: Clock;
  /** Node 0's own samples, which cost nothing to read. */
  ownSamples: () => NodeSamples;
  /** The nodes whose training has ended. They have no more to say on progress. */
  endedNodes: () => ReadonlySet<number>;
  warningMs: number | "auto";
  stallTimeoutMs: number;
  hangTimeoutMs: number;
  onTimeout: (timeout: Timeout) => void;
}

interface Round {
  nodes: NodeSamples[];
  samples: RankSample[];
  standstill: Standstill | undefined;
  /** False if a node that still trains was not heard. It may be the one that moves. */
  isComplete: boolean;
  quietMs: number;
}

export class Survey {
  private findings = NO_FINDINGS;
  private readonly limit = new AutoLimit();
  private readonly longWaits = new LongWaits();
  /** The ranks of the last stall that have entered no collective since, with their counts. */
  private heldUp = new Map<string, number>();
  /** Time in which node 0 did not run is no proof against the job. */
  private readonly ticker: Ticker;
  private size = 0;
  private endedCount = 0;
  private progressAt = 0;
  private quietMs = 0;
  /** Infinite during a survey. */
  private surveyedAt = 0;
  private isStopped = false;

  constructor(private readonly options: SurveyOptions) {
    const tickMs = Math.min(TICK_MS, options.hangTimeoutMs / 4);
    this.ticker = new Ticker(options.clock, tickMs, () => void this.surveyIfDue());
    this.ticker.tick();
  }

  stop(): void {
    this.isStopped = true;
    this.ticker.stop();
  }

  private async surveyIfDue(): Promise<void> {
    const { ownSamples, hangTimeoutMs } = this.options;
    const isStanding =
      ownSamples().ranks.some(({ stillMs }) => stillMs >= STANDING_MS) ||
      this.findings.stall ||
      this.findings.longWait;
    const { leastMs, perRankMs } = isStanding ? STANDING : USUAL;
    const intervalMs = Math.min(Math.max(leastMs, perRankMs * this.size), hangTimeoutMs / 4);
    if (this.ticker.now() - this.surveyedAt < intervalMs) return;
    this.surveyedAt = Infinity;
    await this.survey().finally(() => (this.surveyedAt = this.ticker.now()));
  }

  private async survey(): Promise<void> {
    const before = this.summary();
    const first = await this.ask(false);
    // The awaited ranks may be among those that were not heard, so nothing is known to be over.
    const isExplained =
      first.standstill && (first.standstill.kind !== "unreported" || !this.findings.stall);
    if (first.isComplete || isExplained) await this.conclude(first);
    const isTimeout = this.timeoutIn(first) !== undefined;
    if (this.isStopped || (!isTimeout && before === this.summary())) return;

    const second = await this.ask(isTimeout);
    const timeout = isTimeout && this.timeoutIn(second);
    if (timeout) this.options.onTimeout(timeout);
  }

  private async ask(withStacks: boolean): Promise<Round> {
    const { findings, quietMs } = this;
    const askedAt = this.ticker.now();
    const params = { findings, isHeldUp: this.heldUp.size > 0, quietMs, withStacks };
    const gathered = await this.options.channel.gather(SURVEY, params);
    const nodes = [...gathered.answers.values()];
    const samples = nodes.flatMap(({ ranks }) => ranks);
    this.size = Math.max(this.size, samples.length, nodes.length);
    const isComplete = this.noteProgress(gathered);
    this.quietMs = Math.max(0, Math.round(askedAt - this.progressAt));
    return {
      nodes,
      samples,
      standstill: findStandstill(samples),
      isComplete,
      quietMs: this.quietMs,
    };
  }

  /** A node's end counts as progress once. True if all others have answered. */
  private noteProgress({ answers, silentNodes }: Gathered<Answer>): boolean {
    const ended = this.options.endedNodes();
    const ages = [...answers].flatMap(([node, { quietMs }]) => (ended.has(node) ? [] : quietMs));
    const ageMs = ended.size > this.endedCount ? 0 : least(ages);
    this.endedCount = ended.size;
    this.progressAt = Math.max(this.progressAt, this.ticker.now() - ageMs);
    return silentNodes.every((node) => ended.has(node));
  }

  private timeoutIn({ nodes, standstill, isComplete, quietMs }: Round): Timeout | undefined {
    const { stallTimeoutMs, hangTimeoutMs } = this.options;
    if (this.isStopped) return undefined;
    if (hasLasted(standstill, stallTimeoutMs))
      return { clock: "ranks", idleMs: standstill.idleMs, standstill, nodes };
    const isHung = isComplete && quietMs >= hangTimeoutMs;
    return isHung ? { clock: "output", idleMs: quietMs, standstill, nodes } : undefined;
  }

  private async conclude({ samples, standstill }: Round): Promise<void> {
    const { warningMs, stallTimeoutMs } = this.options;
    this.limit.note(standstill?.idleMs ?? 0, this.ticker.now());
    const limitFor = (kind: Standstill["kind"]): number =>
      Math.max(warningMs === "auto" ? this.limit.forKind(kind) : warningMs, LEAST_LIMIT_MS);
    const limitMs = Math.min(limitFor(standstill?.kind ?? "idle"), stallTimeoutMs);
    const stalled = hasLasted(standstill, limitMs) ? standstill : null;
    const longWait = this.longWaits.note(
      samples,
      standstill,
      limitFor("awaited"),
      this.ticker.now(),
    );
    this.noteAdvances(samples, stalled);
    this.findings = {
      stall:
        stalled &&
        waitFinding("stalled for", stalled.idleMs, stalled.culprits, describeStandstill(stalled)),
      longWait: stalled ? null : longWait,
      slowRanks: await this.slowRanks(samples),
    };
  }

  /** A sign of life does not show that a stall is over, and neither does a rank's exception. */
  private noteAdvances(samples: readonly RankSample[], stalled: Standstill | null): void {
    if (stalled) {
      const { kind, waiters, culprits, bystanders } = stalled;
      const ranks = kind === "idle" ? bystanders : [...waiters, ...culprits];
      this.heldUp = new Map(ranks.map((each) => [identityOf(each), each.collectives]));
    }
    for (const each of this.heldUp.size > 0 ? samples : [])
      if (this.heldUp.get(identityOf(each)) !== each.collectives)
        this.heldUp.delete(identityOf(each));
  }

  /** What must reach the nodes at once when it changes. */
  private summary(): string {
    const { stall, longWait, slowRanks } = this.findings;
    const slow = slowRanks.map(({ rank }) => rank);
    return JSON.stringify([
      stall?.awaitedRanks,
      longWait?.awaitedRanks,
      this.heldUp.size > 0,
      slow,
    ]);
  }

  private slowRanks(samples: readonly RankSample[]): Promise<Findings["slowRanks"]> {
    const named = new Set(this.findings.slowRanks.map(({ rank }) => rank));
    const profileOf = async ({ rank, nodeRank }: RankSample): Promise<Profile> =>
      (await this.options.channel.ask(nodeRank, PROFILE, { rank })) ?? [];
    const describe = async (found: SlowRank): Promise<Findings["slowRanks"][number]> => {
      const [slow, usual] = await Promise.all([profileOf(found.slow), profileOf(found.usual)]);
      const place = findExtraTime(slow, usual);
      return { rank: found.slow.rank, place, message: describeSlowRank(found, place) };
    };
    return Promise.all(findSlowRanks(samples, named).slice(0, MAX_SLOW_RANKS).map(describe));
  }
}

const hasLasted = (standstill: Standstill | undefined, ms: number): standstill is Standstill =>
  standstill !== undefined && standstill.idleMs >= Math.max(ms, LEAST_LIMIT_MS);
