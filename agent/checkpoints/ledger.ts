// Which step is the job at, and which checkpoint is whole? The ledger lasts through all attempts.
//
//   hook ──> table of ranks ──> this node's page <──> the job's page ──> history ──> --log-dir
//                               own-page.ts           attempt-ledger.ts  history.ts  store.ts
import path from "node:path";
import { isDeepStrictEqual } from "node:util";
import type { Log } from "../base/log.ts";
import { within } from "../base/waiting.ts";
import type { Channel } from "../peers/gather.ts";
import type { Settings } from "../settings/declaration.ts";
import { AttemptLedger, type AttemptLedgerOptions } from "./attempt-ledger.ts";
import { mergeHistories, newestWhole, NO_HISTORY, standing, type History } from "./history.ts";
import { EMPTY_PAGE, keyOf, type Checkpoint, type Page } from "./page.ts";
import { HISTORY, JOB_CHECKPOINTS } from "./ledger-messages.ts";
import { Store } from "./store.ts";
import { describeUnknown, stepOver } from "./torn.ts";

const RENAME_MS = 10_000;

/** Each is null where no worker tells. */
export interface Progress {
  step: number | null;
  totalSteps: number | null;
  secondsPerStep: number | null;
  /** The newest that is whole. */
  checkpoint: { path: string; step: number; ageSeconds: number } | null;
}

/** What an attempt's report takes from the ledger. Times are milliseconds since 1970. */
export interface Account {
  firstStep: number | null;
  lastStep: number | null;
  firstStepAt: number | null;
  lastStepAt: number | null;
  isCountedAnew: boolean;
  /** Those that the attempt saved, oldest first. */
  checkpoints: Checkpoint[];
  /** The checkpoint to go on from, which an earlier attempt may have saved. */
  resumeFrom: Checkpoint | null;
}

type LedgerSettings = Pick<Settings, "logDir" | "autoResume">;

export class Ledger {
  /** The attempts before the current one. */
  history = NO_HISTORY;
  private attempt: AttemptLedger | undefined;
  /** The last attempt's, until the next one begins. */
  private lastPage = EMPTY_PAGE;
  private store: Store | undefined;
  private settings: LedgerSettings | undefined;

  constructor(
    private readonly channel: Channel,
    private readonly log: Log,
  ) {
    channel.on(HISTORY, (told) => {
      const merged = mergeHistories(this.history, told);
      const hasNews = !isDeepStrictEqual(merged, this.history);
      this.history = merged;
      if (hasNews && channel.isLeader) this.shareHistory();
      return null;
    });
  }

  get progress(): Progress {
    const page = this.attempt?.read() ?? this.lastPage;
    const newest = this.resumePoint(page);
    const ageSeconds = Math.max(0, Math.round((Date.now() - (newest?.endedAt ?? 0)) / 1000));
    return {
      step: page.last?.step ?? null,
      totalSteps: page.totalSteps,
      secondsPerStep: page.secondsPerStep,
      checkpoint: newest && { path: newest.path, step: newest.step, ageSeconds },
    };
  }

  /** Takes over from an earlier pod of this node. A save that was open there has died with it. */
  async open(settings: LedgerSettings, nodeRank: number, jobId: string | null): Promise<void> {
    this.settings = settings;
    this.store = settings.logDir && new Store(settings.logDir.value, nodeRank, jobId);
    const stored = await this.store?.read();
    if (!stored) return;
    const died = new Map(
      stored.own.flatMap((each) => (each.state === "open" ? [[keyOf(each), each.rank]] : [])),
    );
    const checkpoints = stored.history.checkpoints.map((each): Checkpoint => {
      const rank = died.get(keyOf(each));
      return rank === undefined ? each : { ...each, state: "torn", rank, endedAt: null };
    });
    this.history = { ...stored.history, checkpoints };
    const keys = new Set(stored.own.map(keyOf));
    await this.stepOverTorn(
      checkpoints.filter((each) => keys.has(keyOf(each))),
      keys,
    );
    this.store?.write({ history: this.history, own: [] });
  }

  begin(options: AttemptLedgerOptions): AttemptLedger {
    const attempt = (this.attempt = new AttemptLedger(options));
    attempt.on("news", () => {
      const page = attempt.read();
      if (page.first && attempt === this.attempt)
        this.store?.write({ history: this.historyWith(page), own: attempt.own.read().checkpoints });
    });
    options.handlers.on(JOB_CHECKPOINTS, () => {
      const { checkpoints, since } = this.historyWith(attempt.read());
      const marked = standing(checkpoints).map((each) => ({
        ...each,
        isEarlier: this.history.checkpoints.includes(each),
      }));
      return { checkpoints: marked, since };
    });
    this.shareHistory();
    return attempt;
  }

  account(page: Page): Account {
    const { first, last, checkpoints } = page;
    return {
      firstStep: first?.step ?? null,
      lastStep: last?.step ?? null,
      firstStepAt: first?.at ?? null,
      lastStepAt: last?.at ?? null,
      isCountedAnew: first?.isCountedAnew ?? false,
      checkpoints,
      resumeFrom: this.resumePoint(page),
    };
  }

  /** Comes when all nodes have stopped, and so before any of them starts again. */
  async end(outcome: { isSuccess: boolean; failure: History["failure"] }): Promise<void> {
    const { attempt } = this;
    if (!attempt) return;
    const page = (this.lastPage = attempt.read());
    this.attempt = undefined;
    this.history = this.historyWith(page, outcome.failure);
    await this.stepOverTorn(page.checkpoints, new Set(attempt.own.read().checkpoints.map(keyOf)));
    for (const { path, state } of standing(page.checkpoints))
      if (state === "open") this.log.warning(describeUnknown(path));
    // A job that has succeeded may be run again from the start.
    if (this.history.since !== null)
      this.store?.write(outcome.isSuccess ? null : { history: this.history, own: [] });
    await this.store?.written();
  }

  private historyWith({ first, checkpoints }: Page, failure: History["failure"] = null): History {
    return mergeHistories(this.history, { since: first?.at ?? null, checkpoints, failure });
  }

  /** What another command line saved counts only if this one has loaded it. */
  private resumePoint(page: Page): Checkpoint | null {
    const { first } = page;
    const isOwn = (each: Checkpoint): boolean =>
      !first ||
      each.line === first.line ||
      each.path === first.resumedFrom ||
      each.beganAt >= first.at;
    return newestWhole(this.historyWith(page).checkpoints.filter(isOwn)) ?? null;
  }

  private shareHistory(): void {
    const { channel, history } = this;
    if (isDeepStrictEqual(history, NO_HISTORY)) return;
    void (channel.isLeader ? channel.gather(HISTORY, history) : channel.ask(0, HISTORY, history));
  }

  /** A peer's word moves only what this node's own ranks have written. */
  private async stepOverTorn(saved: readonly Checkpoint[], ownKeys: Set<string>): Promise<void> {
    const { settings, history } = this;
    const needed = [process.cwd(), path.resolve(settings?.logDir?.value ?? ".")];
    const isAutoResumed = settings?.autoResume.value ?? false;
    for (const each of standing(saved).filter(({ state }) => state === "torn")) {
      const mayRename = ownKeys.has(keyOf(each));
      const options = { known: history.checkpoints, mayRename, isAutoResumed, needed };
      const warning = await within(RENAME_MS, stepOver(each, options));
      this.log.warning(warning ?? `the checkpoint ${each.path} is torn; its disk does not answer`);
      if (!warning) return;
    }
  }
}
