import { logNotes } from "../base/log.ts";
import type { Cause } from "../blame/cause.ts";
import { Init } from "../job/init.ts";
import { Peers } from "../peers/peers.ts";
import { Handlers } from "../rpc/requests.ts";
import type { Settings } from "../settings/declaration.ts";
import { DeviceMeter } from "./devices.ts";
import { FindingsLog, NO_FINDINGS, type Findings } from "./findings.ts";
import type { RankRow } from "./queries.ts";
import { RankMonitor } from "./sampler.ts";
import type { NodeSamples } from "./samples.ts";
import { isWaiting } from "./standstill.ts";
import { PROFILE, Survey, SURVEY } from "./survey.ts";

/** Findings that node 0 has not renewed for this long are no longer shown. */
const FINDINGS_MS = 180_000;

export interface WatchOptions {
  settings: Pick<Settings, "stallWarning" | "stallTimeout">;
  nodeRank: number;
  nodeCount: number;
  isSingleLaunch: boolean;
  names: readonly string[];
  devices: DeviceMeter;
}

/** One attempt's view of its ranks: it answers node 0 and the CLI, and on node 0 runs the survey. */
export class ProgressWatch {
  readonly ranks: RankMonitor;
  readonly log = new FindingsLog();
  private heardAt = 0;
  private readonly over = new AbortController();

  constructor(
    private readonly options: WatchOptions,
    private readonly agent: { init: Init; peers: Peers; commandHandlers: Handlers },
  ) {
    const { init, peers, commandHandlers } = agent;
    this.ranks = new RankMonitor(options, init.processTable, commandHandlers);
    peers.handlers
      .on(SURVEY, ({ findings, withStacks }) => {
        this.heardAt = performance.now();
        if (!this.over.signal.aborted) logNotes(init.output.log, this.log.update(findings));
        return this.ranks.samples(withStacks);
      })
      .on(PROFILE, ({ rank }) => new Map(this.ranks.ranks()).get(rank)?.history.profile() ?? []);
  }

  get findings(): Findings {
    const isCurrent = !this.over.signal.aborted && performance.now() - this.heardAt < FINDINGS_MS;
    return isCurrent ? this.log.current : NO_FINDINGS;
  }

  /** On node 0, starts the survey. It calls back if a stall outlasts `--stall-timeout`. */
  onTimeout(onTimeout: (cause: Cause) => void): void {
    const { peers } = this.agent;
    const { settings, names } = this.options;
    if (!peers.isLeader) return;
    const survey = new Survey({
      peers,
      ownSamples: () => this.ranks.samples(false),
      names,
      warningMs: settings.stallWarning.value,
      timeoutMs: settings.stallTimeout.value,
      onTimeout,
    });
    void survey.run(this.over.signal);
  }

  sinceCollectiveMs(): number | undefined {
    return this.ranks.sinceCollectiveMs();
  }

  samples(): NodeSamples {
    return this.ranks.samples(true);
  }

  /** Ends the watch. The samples stay as they were, for the cause and for a job that holds. */
  freeze(): NodeSamples {
    this.over.abort();
    return this.ranks.freeze();
  }

  async stacks(): Promise<NodeSamples> {
    await this.ranks.refresh();
    return this.samples();
  }

  async rows(withDevices: boolean): Promise<RankRow[]> {
    const devices = withDevices ? await this.options.devices.read() : [];
    const processes = new Map(this.ranks.ranks());
    return this.ranks.samples(false).ranks.map((sample, index) => {
      const { rank, nodeRank, collectives, waitShare } = sample;
      const isOver = this.over.signal.aborted;
      const pace = isOver ? null : sample.pace;
      const place = sample.childPlace ?? sample.place;
      const isBlocked = sample.state === "running" && isWaiting(sample, false);
      const state = isOver ? "ended" : isBlocked ? "waiting" : sample.state;
      const device = devices[processes.get(rank)?.identity.localRank ?? index];
      return {
        ...{ rank, nodeRank, collectives, waitShare, place, state, pace },
        deviceUse: device?.utilization ?? null,
        deviceMemory: device?.memoryInUse ?? null,
      };
    });
  }
}
