// One attempt's part of the ledger. Each node sends its page to node 0, which sends back the job's.
// A page is sent only when it has news, so steps alone cause no traffic.
import { EventEmitter } from "node:events";
import { withoutRepeats, type Log } from "../base/log.ts";
import type { Channel } from "../peers/gather.ts";
import type { RankTable } from "../ranks/table.ts";
import type { Handlers } from "../rpc/requests.ts";
import { adviseOnWorlds, checkOneWorld, type Circumstances } from "./one-world.ts";
import { OwnPage } from "./own-page.ts";
import { accumulate, EMPTY_PAGE, mergePages, type Checkpoint, type Page } from "./page.ts";
import * as messages from "./ledger-messages.ts";
import type { Refusal, TrainingCheck } from "./ledger-messages.ts";

/** News that comes within this time travels together. */
const BATCH_MS = 100;
/** A report lists no more than this many. */
const MAX_CHECKPOINTS = 1000;

export interface AttemptLedgerOptions {
  nodeRank: number;
  handlers: Handlers;
  channel: Channel;
  signal: AbortSignal;
  ranks: RankTable;
  log: Log;
  isSkipped(check: TrainingCheck): boolean;
  circumstances(): Circumstances;
}

export class AttemptLedger extends EventEmitter<{ news: []; refused: [Refusal] }> {
  /** When this node learned of the first step, on its own steady clock. */
  trainingSince: number | undefined;
  readonly own = new OwnPage();
  /** On node 0, the other nodes' pages. On any other, the job's page as that of node 0. */
  private readonly others = new Map<number, Page>();
  private readonly log: Log;
  private known: Checkpoint[] = [];
  private lastSent = newsOf(EMPTY_PAGE);
  private batch: NodeJS.Timeout | undefined;
  private isEnding = false;

  constructor(private readonly options: AttemptLedgerOptions) {
    super();
    const { handlers, channel, ranks, signal } = options;
    this.log = withoutRepeats(options.log);
    ranks.on("progress", (member, progress, isLast) => {
      if (this.own.note(member, progress, isLast || this.isEnding)) this.noteNews();
    });
    handlers
      .on(messages.FIRST_STEP, ({ pid, world, progress, ...start }) => {
        const { step, steppedAt: at } = progress;
        if (step === null) return null;
        this.own.noteFirstStep({ step, at, ...start }, world);
        ranks.noteProgress(pid, progress);
        this.noteNews();
        if (world) this.checkWorlds();
        return null;
      })
      .on(messages.NEXT_STAGE, (line) => {
        this.own.noteNextStage(line);
        this.noteNews();
        return null;
      })
      .on(messages.CHECK_FAILED, (refusal) => this.refuse(refusal));
    if (channel.isLeader) channel.on(messages.NODE_PAGE, (each) => this.receive(each));
    else channel.on(messages.JOB_PAGE, (page) => this.receive({ nodeRank: 0, page }));
    signal.addEventListener("abort", () => clearTimeout(this.batch));
  }

  /** The job's page, with all of the attempt's checkpoints. */
  read(): Page {
    const page = this.merged();
    this.known = accumulate(this.known, page.checkpoints).slice(-MAX_CHECKPOINTS);
    return { ...page, checkpoints: this.known };
  }

  /** The stop has begun, so the steps that are told from here on are the last. */
  noteStop(): void {
    this.isEnding = true;
  }

  /** All of this node's processes have ended. */
  close(): void {
    this.own.close();
    this.noteNews();
  }

  /** Sends what is new. It precedes each message about the attempt's state, on the same link. */
  flush(): void {
    const { channel, nodeRank } = this.options;
    clearTimeout(this.batch);
    this.batch = undefined;
    const page = channel.isLeader ? this.merged() : this.own.read();
    const news = newsOf(page);
    if (news === this.lastSent) return;
    this.lastSent = news;
    this.emit("news");
    if (channel.isLeader) return void channel.gather(messages.JOB_PAGE, page);
    void channel.ask(0, messages.NODE_PAGE, { nodeRank, page }).then((answer) => {
      if (answer === undefined) this.lastSent = "";
    });
  }

  private merged(): Page {
    const own = this.own.read();
    const others = [...this.others].sort(([a], [b]) => a - b).map(([, page]) => page);
    const [job] = others;
    if (this.options.channel.isLeader || !job) return mergePages([own, ...others]);
    // The job's page already has this node's checkpoints, but for those after its last step.
    const latest = job.checkpoints.at(-1)?.step ?? -1;
    const checkpoints = own.checkpoints.filter(
      ({ step, state }) => step > latest || state === "torn",
    );
    const { secondsPerStep } = own;
    return mergePages([
      { ...job, secondsPerStep },
      { ...own, checkpoints },
    ]);
  }

  private receive({ nodeRank, page }: { nodeRank: number; page: Page }): null {
    const hasNewWorld = page.worlds.at(-1)?.run !== this.others.get(nodeRank)?.worlds.at(-1)?.run;
    if (nodeRank >= this.options.circumstances().nodeCount) return null;
    this.others.set(nodeRank, page);
    if (page.first) this.trainingSince ??= performance.now();
    if (!this.options.channel.isLeader) this.emit("news");
    else this.flushSoon();
    if (hasNewWorld) this.checkWorlds();
    return null;
  }

  /** A pod may die at any moment of a save, so the first news leaves at once. */
  private noteNews(): void {
    if (this.own.hasStepped) this.trainingSince ??= performance.now();
    if (!this.batch) this.flush();
    this.flushSoon();
  }

  private flushSoon(): void {
    this.batch ??= setTimeout(() => this.flush(), BATCH_MS);
  }

  private checkWorlds(): void {
    if (!this.options.channel.isLeader || this.options.isSkipped("one-world")) return;
    const pages = [[0, this.own.read()] as const, ...this.others];
    const worlds = pages.map(([nodeRank, page]) => [nodeRank, page.worlds] as const);
    const circumstances = this.options.circumstances();
    const refusal = checkOneWorld(worlds, circumstances);
    const advice = adviseOnWorlds(worlds, circumstances);
    if (refusal) this.refuse(refusal);
    else if (advice) this.log.warning(advice);
  }

  private refuse(refusal: Refusal): boolean {
    return !this.options.isSkipped(refusal.check) && this.emit("refused", refusal);
  }
}

/** What changes with every step is news only at the end. */
function newsOf({ last, ...page }: Page): string {
  return JSON.stringify({ ...page, secondsPerStep: null, last: last?.isFinal ? last : null });
}
