// The agent's side of --save-on-stop and --auto-resume. The hook in each rank does the saving.
import { withFix } from "../base/errors.ts";
import { groupBy } from "../base/lists.ts";
import { withoutRepeats, type Log } from "../base/log.ts";
import type { Channel } from "../peers/gather.ts";
import type { Endpoint, Handlers } from "../rpc/requests.ts";
import type { Settings } from "../settings/declaration.ts";
import * as messages from "./messages.ts";
import type { Order, Positions } from "./messages.ts";
import { findSavePoint, merge } from "./save-point.ts";

interface Rank {
  pid: number;
  worldSize: number;
  endpoint: Endpoint;
  position: number;
}

/** This node's ranks that are inside a Trainer, during one attempt. */
export class Trainers {
  private readonly ranks = new Set<Rank>();
  /** The ranks whose save point is being looked for. */
  private readonly stopping = new WeakSet<Rank>();
  private readonly log: Log;
  private isLeading = false;
  private isExplained = false;

  constructor(
    private readonly attempt: {
      handlers: Handlers;
      channel: Channel;
      signal: AbortSignal;
      log: Log;
    },
  ) {
    const log = (this.log = withoutRepeats(attempt.log));
    attempt.handlers
      .on(messages.TRAINER_STARTED, () => void (this.isExplained = true))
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

  /** `hasHook` is false where another warning has said that the settings have no effect. */
  warnIfUnused({ saveOnStop, autoResume }: Settings, hasHook: boolean): void {
    const asked = [saveOnStop, autoResume].filter(({ value }) => value);
    if (asked.length === 0 || !hasHook || this.isExplained) return;
    const names = asked.map(({ source }) => source).join(" and ");
    this.log.warning(`${names} had no effect: no Trainer of transformers or Lightning has started`);
  }

  /** A process that trains alone is a group of its own. */
  private groups(): Rank[][] {
    for (const each of this.ranks) if (each.endpoint.isClosed) this.ranks.delete(each);
    return groupBy(this.ranks, (each) => each.worldSize === 1 && each);
  }

  private async save(group: Rank[]): Promise<void> {
    if (group.every((each) => this.stopping.has(each))) return;
    for (const each of group) this.stopping.add(each);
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
    if (order.type === "give-up" && present.length > 0)
      this.log.warning(
        "--save-on-stop saves nothing, since not every rank is in its training loop",
      );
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
