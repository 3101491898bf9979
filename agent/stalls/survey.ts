// Node 0's watch over the whole job: it asks every node for its samples, and draws the conclusions.
// Each question carries the latest findings, so a node that missed some needs no replay.
import * as v from "valibot";
import { pause } from "../base/waiting.ts";
import { stallCause } from "../blame/awaited.ts";
import type { Cause } from "../blame/cause.ts";
import { Peers, type JobAnswer } from "../peers/peers.ts";
import { MAX_FRAME_LENGTH } from "../ranks/frames.ts";
import type { Method } from "../rpc/requests.ts";
import { count, line, list } from "../rpc/schemas.ts";
import { findings, MAX_SLOW_RANKS, NO_FINDINGS, stallFinding, type Findings } from "./findings.ts";
import { AutoLimit } from "./limit.ts";
import { nodeSamples, share, type NodeSamples, type RankSample } from "./samples.ts";
import {
  describeSlowRank,
  findExtraTime,
  findSlowRanks,
  type Profile,
  type SlowRank,
} from "./slow.ts";
import { findStandstill } from "./standstill.ts";

const TICK_MS = 1000;
/** The time between surveys. It grows with the job, so that they take little of node 0's core. */
const USUAL = { leastMs: 4000, perRankMs: 2 };
const STANDING = { leastMs: 0, perRankMs: 0.4 };
/** Node 0 asks more often once its own ranks have entered no collective for this long. */
const STANDING_MS = 2000;
/** Signs of life other than the stack take this long to be seen. */
const LEAST_LIMIT_MS = 5000;

export const SURVEY: Method<{ findings: Findings; withStacks: boolean }, NodeSamples> = {
  name: "survey",
  params: v.object({ findings, withStacks: v.boolean() }),
  result: nodeSamples,
  timeoutMs: 5000,
};

export const PROFILE: Method<{ rank: number }, Profile> = {
  name: "profile",
  params: v.object({ rank: count }),
  result: list(v.tuple([line(MAX_FRAME_LENGTH), share]), 64),
  timeoutMs: 2000,
};

export interface SurveyOptions {
  peers: Pick<Peers, "ask" | "askEach">;
  /** Node 0's own samples, which cost nothing to read. */
  ownSamples: () => NodeSamples;
  /** The nodes' names by rank. */
  names: readonly string[];
  warningMs: number | "auto";
  timeoutMs: number;
  onTimeout: (cause: Cause) => void;
}

export class Survey {
  private findings = NO_FINDINGS;
  private readonly limit = new AutoLimit();
  private rankCount = 0;

  constructor(private readonly options: SurveyOptions) {}

  async run(signal: AbortSignal): Promise<void> {
    for (let askedAt = performance.now(); ;) {
      await pause(TICK_MS, signal);
      if (signal.aborted) return;
      if (performance.now() - askedAt < this.intervalMs()) continue;
      await this.surveyOnce(signal);
      askedAt = performance.now();
    }
  }

  private intervalMs(): number {
    const own = this.options.ownSamples().ranks;
    const isStanding = own.some(({ stillMs }) => stillMs >= STANDING_MS) || this.findings.stall;
    const { leastMs, perRankMs } = isStanding ? STANDING : USUAL;
    return Math.max(leastMs, perRankMs * Math.max(this.rankCount, this.options.names.length));
  }

  private ask(withStacks: boolean): Promise<JobAnswer<NodeSamples[]>> {
    return this.options.peers.askEach(SURVEY, { findings: this.findings, withStacks });
  }

  private async surveyOnce(signal: AbortSignal): Promise<void> {
    const { names, warningMs, timeoutMs, onTimeout } = this.options;
    const { result, silentNodes } = await this.ask(false);
    const samples = result.flatMap(({ ranks }) => ranks);
    const standstill = findStandstill(samples);
    this.rankCount = Math.max(this.rankCount, samples.length);
    // The awaited ranks may be among those that were not heard, so nothing is known to be over.
    if (silentNodes > 0 && !standstill) return;

    const idleMs = standstill?.idleMs ?? 0;
    this.limit.note(idleMs, performance.now());
    const limitMs =
      warningMs === "auto" ? this.limit.forKind(standstill?.kind ?? "idle") : warningMs;
    const hasLasted = (ms: number): boolean => idleMs >= Math.max(ms, LEAST_LIMIT_MS);
    const before = this.findings;
    this.findings = {
      stall:
        standstill && hasLasted(Math.min(limitMs, timeoutMs)) ? stallFinding(standstill) : null,
      slowRanks: await this.slowRanks(samples),
    };
    const isTimeout = hasLasted(timeoutMs);
    if (signal.aborted || (!isTimeout && summaryOf(before) === summaryOf(this.findings))) return;

    const nodes = (await this.ask(isTimeout)).result;
    const again = isTimeout && findStandstill(nodes.flatMap(({ ranks }) => ranks));
    if (again && again.idleMs >= idleMs) onTimeout(stallCause(again, nodes, names));
  }

  private slowRanks(samples: readonly RankSample[]): Promise<Findings["slowRanks"]> {
    const named = new Set(this.findings.slowRanks.map(({ rank }) => rank));
    const profileOf = async ({ rank, nodeRank }: RankSample): Promise<Profile> =>
      (await this.options.peers.ask(nodeRank, PROFILE, { rank })) ?? [];
    const describe = async (found: SlowRank): Promise<Findings["slowRanks"][number]> => {
      const [slow, usual] = await Promise.all([profileOf(found.slow), profileOf(found.usual)]);
      const place = findExtraTime(slow, usual);
      return { rank: found.slow.rank, place, message: describeSlowRank(found, place) };
    };
    return Promise.all(findSlowRanks(samples, named).slice(0, MAX_SLOW_RANKS).map(describe));
  }
}

/** What must reach the nodes at once when it changes. */
function summaryOf({ stall, slowRanks }: Findings): string {
  return JSON.stringify([stall?.awaitedRanks, slowRanks.map(({ rank }) => rank)]);
}
