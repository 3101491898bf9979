// The agent's side of --save-on-stop, --save-every and --auto-resume. The ranks' hooks do the saving.
import { withFix } from "../base/errors.ts";
import { groupBy } from "../base/lists.ts";
import { withoutRepeats, type Log } from "../base/log.ts";
import type { Channel } from "../peers/gather.ts";
import type { Endpoint, Handlers } from "../rpc/requests.ts";
import { checkpointSources, type Settings } from "../settings/declaration.ts";
import { removeExtraSaves } from "./extra-saves.ts";
import * as messages from "./messages.ts";
import type { Order, Positions } from "./messages.ts";
import { describeProtection } from "./protection.ts";
import { findSavePoint, merge } from "./save-point.ts";

interface Rank {
  pid: number;
  worldSize: number;
  endpoint: Endpoint;
  position: number;
}

/** This node's ranks that are inside a Trainer or an accelerate loop, during one attempt. */
export class Trainers {
  private readonly ranks = new Set<Rank>();
  /** The ranks whose save point is being looked for. */
  private readonly stopping = new WeakSet<Rank>();
  private readonly log: Log;
  private isLeading = false;
  private isExplained = false;
  /** `awaited` lasts from the start of a stop until its save, or until the reason for none is given. */
  private stop: "none" | "awaited" | "saved" | "explained" = "none";
  private readonly spent = new Set<string>();

  constructor(
    private readonly attempt: {
      handlers: Handlers;
      channel: Channel;
      signal: AbortSignal;
      log: Log;
    },
    private readonly settings: Settings,
    /** False where the nodes' agents are not linked. */
    canAgree: boolean,
  ) {
    const log = (this.log = withoutRepeats(attempt.log));
    attempt.handlers
      .on(messages.TRAINER_STARTED, (framework) => {
        this.isExplained = true;
        if (settings.faultTolerant.value)
          log.info(describeProtection(framework, settings, canAgree));
      })
      .on(messages.STOP_SAVED, () => void (this.stop = "saved"))
      .on(messages.EXTRA_SAVES_SPENT, ({ path }) => void this.spent.add(path))
      .on(messages.CHECKPOINT_NOTE, ({ text, fix }) => {
        this.isExplained = true;
        if (fix) log.warning(withFix(text, fix));
        else log.info(text);
      })
      .on(messages.RANK_CAN_SAVE, ({ pid, worldSize }, endpoint) => {
        if (endpoint) this.ranks.add({ pid, worldSize, endpoint, position: 1 });
      })
      .on(messages.RANK_SIGNALLED, ({ pid }) => {
        const group = this.groups().find((ranks) => ranks.some((each) => each.pid === pid));
        if (group) void this.save(group);
      });
    attempt.channel
      .on(messages.ORDER_NODE, (order) =>
        this.order(this.groups().filter(spansNodes).flat(), order),
      )
      .on(messages.FIND_SAVE_POINT, () => {
        void this.lead();
        return null;
      });
  }

  /**
   * Comes before the workers' signal. Only a stop that was asked for saves: after a failure a rank
   * is missing, or its weights are not worth keeping.
   */
  async beforeStop(isAskedFor: boolean): Promise<void> {
    if (isAskedFor) for (const group of this.groups()) void this.save(group);
    else await this.order([...this.ranks], { type: "release" });
  }

  get hasSavedOnStop(): boolean {
    return this.stop === "saved";
  }

  /** Only the job's success makes them needless: a script may yet fail after its training. */
  removeExtraSaves(): Promise<void> {
    return removeExtraSaves(this.spent, this.log);
  }

  /** `hasHook` is false where another warning has said that the settings have no effect. */
  sayAtEnd(hasHook: boolean): void {
    if (this.stop === "awaited") {
      this.log.warning(
        withFix(
          "the ranks have reported no save on the stop",
          "if a step, a validation or the save takes long, raise --grace",
        ),
      );
    }
    const names = checkpointSources(this.settings).join(" and ");
    if (!names || !hasHook || this.isExplained) return;
    this.log.warning(
      `${names} could not make the script save or resume: no Trainer and no accelerate loop has started`,
    );
  }

  /** A process that trains alone is a group of its own. */
  private groups(): Rank[][] {
    for (const each of this.ranks) if (each.endpoint.isClosed) this.ranks.delete(each);
    return groupBy(this.ranks, (each) => each.worldSize === 1 && each);
  }

  private async save(group: Rank[]): Promise<void> {
    if (group.every((each) => this.stopping.has(each))) return;
    for (const each of group) this.stopping.add(each);
    if (this.stop === "none") this.stop = "awaited";
    const { channel, signal } = this.attempt;
    if (!spansNodes(group)) return findSavePoint((order) => this.order(group, order), signal);
    const answer = await channel.ask(0, messages.FIND_SAVE_POINT, null);
    if (answer === undefined) await this.order(group, { type: "give-up" });
  }

  private async lead(): Promise<void> {
    const { channel, signal } = this.attempt;
    if (this.isLeading || !channel.isLeader) return;
    this.isLeading = true;
    await findSavePoint(async (order) => {
      const { answers, silentNodes } = await channel.gather(messages.ORDER_NODE, order);
      return silentNodes.length > 0 ? undefined : merge([...answers.values()]);
    }, signal);
    this.isLeading = false;
  }

  private async order(group: readonly Rank[], order: Order): Promise<Positions> {
    const present = group.filter((each) => this.ranks.has(each));
    if (order.type === "give-up") {
      if (this.stop === "awaited") this.stop = "explained";
      if (present.length > 0)
        this.log.warning("no save comes on the stop, since not every rank is in its training loop");
    }
    if (order.type !== "advance") for (const each of present) this.ranks.delete(each);
    await Promise.all(present.map((each) => this.orderRank(each, order)));
    return merge(
      present
        .filter((each) => this.ranks.has(each))
        .map(({ worldSize, position }) => ({
          ranks: 1,
          worldSize,
          least: position,
          furthest: position,
        })),
    );
  }

  /** A rank that does not answer, as while C code holds the GIL, keeps its last position. */
  private async orderRank(rank: Rank, order: Order): Promise<void> {
    const position = await rank.endpoint.request(messages.ORDER_RANK, order);
    if (position === null || rank.endpoint.isClosed) this.ranks.delete(rank);
    else rank.position = position ?? rank.position;
  }
}

function spansNodes(group: readonly Rank[]): boolean {
  return group.some(({ worldSize }) => worldSize > group.length);
}
