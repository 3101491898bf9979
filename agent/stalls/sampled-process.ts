import { closeSync, constants, openSync, readSync } from "node:fs";
import { orUndefined } from "../base/errors.ts";
import type { SafeText } from "../base/safe.ts";
import { pause } from "../base/waiting.ts";
import type { Process } from "../os/process-table.ts";
import { WorkMeter } from "../os/work-meter.ts";
import {
  collectiveOf,
  formatFrames,
  formatPlace,
  isOwnFile,
  libraryPlaceOf,
  parseFaulthandler,
  type Frame,
} from "../ranks/frames.ts";
import { isConnected, worldOf, type Member } from "../ranks/member.ts";
import { WORKER_REPORT, type HookReport } from "../ranks/protocol.ts";
import { History } from "./history.ts";
import type { RankSample } from "./samples.ts";

/** A hook that has not answered for this long can't get the GIL. */
const SILENT_MS = 3000;
/** The hook offers a dump only while the handler of this signal is its own. */
const DUMP_SIGNAL = "SIGSTKFLT";
const DUMP_MS = 200;
const PIPE_BYTES = 65_536;

/** Where a process with the hook is, and has been: a rank, or a child of one. */
export class SampledProcess {
  readonly history: History;
  readonly meter = new WorkMeter();
  /** When it last showed a sign of life that its stack does not show. */
  workedAt = 0;
  /** The descendant that it seems to wait for. */
  child: SampledProcess | undefined;
  private question: { askedAt: number; answered: Promise<void> } | undefined;
  private ending: "left" | "raised" | undefined;
  /** What is known of a process that does not answer. */
  private silence: { isStopped: boolean; frames: Frame[] } | undefined;

  constructor(
    readonly member: Member,
    private readonly now: () => number,
    private readonly onReport?: (report: HookReport) => void,
  ) {
    this.history = new History(now());
  }

  get isSilent(): boolean {
    return (
      isConnected(this.member) && this.now() - (this.question?.askedAt ?? Infinity) >= SILENT_MS
    );
  }

  get frames(): SafeText[] {
    const dumped = this.silence?.frames ?? [];
    return formatFrames(dumped.length > 0 ? dumped : (this.history.latest?.frames ?? []));
  }

  get place(): SafeText | null {
    const dumped = this.silence?.frames ?? [];
    const own = dumped.find(([, file]) => isOwnFile(file)) ?? dumped[0];
    return own ? formatPlace(own) : (this.history.latest?.place ?? null);
  }

  /** A first report is no move: a process is sampled only from when it is first asked. */
  hasMovedWithin(milliseconds: number): boolean {
    const { movedAt, firstReportAt = Infinity } = this.history;
    return movedAt > firstReportAt && this.now() - movedAt < milliseconds;
  }

  /** Asks for a report, unless the last request is still open. */
  refresh(): Promise<void> {
    const ask = async (): Promise<void> => {
      const report = await this.member.endpoint?.request(WORKER_REPORT, null);
      this.question = undefined;
      if (!report) return;
      this.silence = undefined;
      this.onReport?.(report);
      // The stack of an exception says more than the one of the exit that follows it.
      if (!this.ending) this.history.note(report, this.now());
    };
    return (this.question ??= { askedAt: this.now(), answered: ask() }).answered;
  }

  noteEnd(report: HookReport, hasRaised: boolean): void {
    if (this.ending) return;
    this.ending = hasRaised ? "raised" : "left";
    const { movedAt } = this.history;
    this.history.note(report, this.now());
    // A rank that is thrown out of a collective has not advanced by that.
    if (this.ending === "raised") this.history.movedAt = movedAt;
  }

  /**
   * Reads a silent process's stack, once for each silence. The signal goes to the hook's own thread,
   * so that no system call of the script is interrupted. faulthandler can crash a Python that is
   * running, so a stopped process is spared: it would get the signal just as it goes on.
   */
  async dumpStack(process: Process): Promise<void> {
    const dump = this.member.identity?.dump;
    if (!dump || this.silence?.isStopped === false) return;
    const silence = (this.silence = { isStopped: process.isStopped(), frames: [] as Frame[] });
    if (silence.isStopped || process.link(`fd/${dump.descriptor}`) !== `pipe:[${dump.inode}]`)
      return;
    if (!process.handles(DUMP_SIGNAL)) return;
    process.send(DUMP_SIGNAL, dump.threadId);
    await pause(DUMP_MS);
    silence.frames = parseFaulthandler(readPipe(process.pid, dump.descriptor) ?? "");
  }

  sample(rank: number, nodeRank: number): RankSample {
    const { history, child } = this;
    const { latest } = history;
    const now = this.now();
    const lifeAt = Math.max(history.movedAt, this.workedAt);
    // A silent rank's last report is old, so only its dump can show that it is in a collective.
    const call = this.isSilent
      ? collectiveOf(formatFrames(this.silence?.frames ?? []))
      : latest?.call;
    return {
      rank,
      nodeRank,
      worldSize: worldOf(this.member),
      state: this.state(),
      collectives: latest?.collectives ?? 0,
      groups: latest?.groups ?? [],
      stillMs: Math.round(now - history.advancedAt),
      idleMs: Math.round(now - lifeAt),
      call: call ?? null,
      isPending: latest?.isPending ?? null,
      pending: latest?.pending ?? null,
      usesPointToPoint: latest?.usesPointToPoint ?? false,
      place: this.place,
      activity: latest?.activity ?? null,
      childPlace: child?.place ?? null,
      ...(child ?? this).clues,
      isExiting: !this.member.end && (this.ending === "left" || (latest?.isExiting ?? false)),
      ...history.measures(now),
    };
  }

  /** While its collectives advance it has none, which keeps a healthy job's samples short. */
  private get clues(): Pick<RankSample, "libraryPlace" | "blockedOn"> {
    const { latest, advancedAt } = this.history;
    if (this.silence) return { libraryPlace: libraryPlaceOf(this.silence.frames), blockedOn: null };
    const frames = this.now() - advancedAt >= SILENT_MS && !latest?.call ? latest?.frames : [];
    return { libraryPlace: libraryPlaceOf(frames ?? []), blockedOn: latest?.blockedOn ?? null };
  }

  private state(): RankSample["state"] {
    if (this.ending) return this.ending;
    if (this.history.latest?.hasLeft) return "left";
    if (!isConnected(this.member)) return "gone";
    if (!this.isSilent) return "running";
    return this.silence?.isStopped ? "stopped" : "silent";
  }
}

function readPipe(pid: number, descriptor: number): string | undefined {
  return orUndefined(() => {
    const own = openSync(
      `/proc/${pid}/fd/${descriptor}`,
      constants.O_RDONLY | constants.O_NONBLOCK,
    );
    try {
      const buffer = Buffer.allocUnsafe(PIPE_BYTES);
      return buffer.toString("utf8", 0, readSync(own, buffer));
    } finally {
      closeSync(own);
    }
  });
}
