import { logNotes, type Log } from "../base/log.ts";
import { formatDuration } from "../base/text.ts";
import { REAL_CLOCK } from "../base/ticker.ts";
import type { Streams } from "../output/streams.ts";
import type { Channel } from "../peers/gather.ts";
import type { Settings } from "../settings/declaration.ts";
import type { DeviceMeter } from "./devices.ts";
import { FindingsLog, NO_FINDINGS, type Findings } from "./findings.ts";
import type { NodeRow } from "./queries.ts";
import type { Sampler } from "./sampler.ts";
import { PROFILE, Survey, SURVEY, type SurveyOptions } from "./survey.ts";

/** Findings that node 0 has not renewed for this long are no longer shown. */
const FINDINGS_MS = 180_000;
const LONG_SILENCE_MS = 10 * 60_000;

export interface WatchOptions {
  settings: Pick<Settings, "stallWarning" | "stallTimeout" | "progressPattern">;
  /** Node 0's setting. */
  hangTimeoutMs: number;
  channel: Channel;
  sampler: Sampler;
  streams: Pick<Streams, "idleMs" | "caughtUp">;
  devices: DeviceMeter;
  log: Log;
}

/** One attempt's view of its progress: it answers node 0 and the CLI, and on node 0 runs the survey. */
export class ProgressWatch {
  readonly sampler: Sampler;
  readonly history = new FindingsLog();
  /** The time since any node made progress, as of the last survey. */
  jobQuietMs = 0;
  private heardAt = 0;
  private warnOfSilenceAt = LONG_SILENCE_MS;
  private survey: Survey | undefined;
  private isOver = false;

  constructor(private readonly options: WatchOptions) {
    const { channel, sampler, streams, log } = options;
    this.sampler = sampler;
    channel
      .on(SURVEY, async ({ findings, isHeldUp, quietMs, withStacks }) => {
        this.heardAt = performance.now();
        this.noteSilence(quietMs);
        if (!this.isOver) logNotes(log, this.history.update(findings, isHeldUp, Date.now()));
        // An agent that was paused has yet to read what its workers printed meanwhile.
        await streams.caughtUp();
        const samples = withStacks ? await sampler.freshSamples() : sampler.samples(false);
        return { ...samples, quietMs: Math.round(this.quietMs ?? 0) };
      })
      .on(PROFILE, ({ rank }) => new Map(sampler.ranks()).get(rank)?.history.profile() ?? []);
  }

  get findings(): Findings {
    const isCurrent = !this.isOver && performance.now() - this.heardAt < FINDINGS_MS;
    return isCurrent ? this.history.current : NO_FINDINGS;
  }

  /** The time since this node printed or entered a collective. Undefined where silence says nothing. */
  get quietMs(): number | undefined {
    const { streams, settings } = this.options;
    const { idleMs } = streams;
    // A pattern is the user's own word on what progress is.
    if (idleMs === undefined || settings.progressPattern) return idleMs;
    return Math.min(idleMs, this.sampler.sinceCollectiveMs());
  }

  /** For node 0. */
  lead(events: Pick<SurveyOptions, "endedNodes" | "onTimeout">): void {
    const { settings, hangTimeoutMs, channel } = this.options;
    this.survey = new Survey({
      ...events,
      channel,
      clock: REAL_CLOCK,
      ownSamples: () => this.sampler.samples(false),
      warningMs: settings.stallWarning.value,
      stallTimeoutMs: settings.stallTimeout.value,
      hangTimeoutMs,
    });
  }

  /** Ends the watch. The samples stay as they were, for the cause and for a job that holds. */
  end(): void {
    this.isOver = true;
    this.survey?.stop();
    this.sampler.end();
  }

  async rows(withDevices: boolean): Promise<NodeRow[]> {
    const devices = withDevices ? await this.options.devices.read() : [];
    const processes = new Map(this.sampler.ranks());
    return this.sampler.samples(false).ranks.map((sample, index) => {
      const device = devices[processes.get(sample.rank)?.member.identity?.localRank ?? index];
      return {
        sample,
        isOver: this.isOver,
        deviceUse: device?.utilization ?? null,
        deviceMemory: device?.memoryInUse ?? null,
      };
    });
  }

  private noteSilence(quietMs: number): void {
    this.jobQuietMs = quietMs;
    if (quietMs < LONG_SILENCE_MS) this.warnOfSilenceAt = LONG_SILENCE_MS;
    if (quietMs < this.warnOfSilenceAt || this.options.hangTimeoutMs !== Infinity) return;
    this.warnOfSilenceAt *= 2;
    this.options.log.warning(
      `no node has made progress for ${formatDuration(quietMs)}; ` +
        "--hang-timeout would stop the job and show where each rank is",
    );
  }
}
