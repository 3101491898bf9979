// The one answer to "is this rank in a save?". There are two signs: a save that the ledger was told
// of, by the rank or by a child of it, and a checkpoint file that one of them writes.
//
// Neither says that a checkpoint is complete, since a script may write it as several files. The
// rank's next step says so. Without that, a gap is waited for, and nothing is claimed.
import path from "node:path";
import { greatest } from "../../base/lists.ts";
import type { Process } from "../../os/process-table.ts";
import type { Member } from "../../ranks/member.ts";
import type { Save } from "../../ranks/protocol.ts";
import type { RankTable } from "../../ranks/table.ts";
import { FileWatch } from "./files.ts";

/** A file that stays open is no longer waited for once it has not changed for this long. */
const IDLE_MS = 10_000;
/** The longest gap between two files of one checkpoint. A rank that trains may gather its weights. */
const GAP_MS = 2000;
const TRAINING_GAP_MS = 5000;

const isInside = (name: string, top: string): boolean => `${name}/`.startsWith(`${top}/`);

/** What became of a rank's saves. */
export interface Account {
  /** The folder of the last one, if all are known to be complete. */
  finished: string | null;
  /** It is still inside these, or has failed inside them. */
  unfinished: string[];
  /** It has written these, and more may have been due. */
  unconfirmed: string[];
}

/** All times are the wall clock's, as the ledger's and the files' are. */
export class Writes {
  private readonly children = new Set<Member>();
  private readonly settledBefore: number;
  private readonly files = new Map<string, { isOpen: boolean; changedAt: number }>();
  /** Python closes a failed script's files as it ends, which does not make them whole. */
  private readonly abandoned: string[] = [];
  private raisedAt: number | undefined;
  private lookedAt: number;
  private hasUnknownFile = false;
  private living = new Set<number>();

  constructor(
    private readonly member: Member,
    private readonly ranks: Pick<RankTable, "get">,
    private readonly startedAt: number,
    private readonly watch: Pick<FileWatch, "look"> = new FileWatch(),
  ) {
    this.settledBefore = this.settledAt;
    this.lookedAt = startedAt;
  }

  look(rank: Process, children: readonly Process[], now: number): void {
    const seen = this.watch.look(rank, children, now);
    // A process that ended during the look has closed its files, which says nothing of its save.
    if (!rank.isAlive()) return;
    this.living = new Set([rank, ...children].map(({ pid }) => pid));
    for (const child of children.flatMap(({ pid }) => this.ranks.get(pid) ?? []))
      this.children.add(child);

    const isTold = this.saves.some(({ endedAt }) => (endedAt ?? now) >= this.lookedAt);
    if (this.member.raised) this.raisedAt ??= now;
    for (const [name, { isOpen, changedAt }] of this.files) {
      if (!isOpen || seen.some((each) => each.isOpen && each.path === name)) continue;
      if (!isTold && changedAt < (this.raisedAt ?? 0)) this.abandoned.push(name);
      // A save that is told speaks for the files that it has closed.
      if (isTold) this.files.delete(name);
      else this.files.set(name, { isOpen: false, changedAt: now });
    }
    for (const { path: name, isOpen, changedAt = -Infinity } of seen) {
      const isLatest = isOpen || changedAt > (this.files.get(name)?.changedAt ?? 0);
      if (isLatest && now - changedAt < (isOpen ? IDLE_MS : GAP_MS))
        this.files.set(name, { isOpen, changedAt });
    }
    this.hasUnknownFile = seen.some(({ changedAt }) => changedAt === undefined);
    this.lookedAt = now;
  }

  /** True while it is inside a save or a file. */
  isOpen(now: number): boolean {
    const isOpen = (each: Member): boolean =>
      this.living.has(each.pid) && (each.saves ?? []).some(({ state }) => state === "open");
    return [this.member, ...this.children].some(isOpen) || this.hasOpenFile(now);
  }

  /** True while another file may follow, or the file system has yet to say whether one changes. */
  isInGap(now: number): boolean {
    const ends = this.saves.flatMap((each) => (this.isSettled(each) ? [] : (each.endedAt ?? [])));
    const isUnknown = this.hasUnknownFile && now - this.startedAt < this.gapMs;
    return isUnknown || now - greatest([...ends, this.closedAt]) < this.gapMs;
  }

  /** True while it writes files that nobody has told of. They may be a thread's, and outlast a step. */
  isUntold(now: number): boolean {
    const isTold = this.saves.some(({ state }) => state === "open");
    return !isTold && (this.hasOpenFile(now) || now - this.closedAt < this.gapMs);
  }

  /** When a save last began or ended, or a file changed. It is 0 if none has. */
  get changedAt(): number {
    return greatest([
      ...this.saves.map(({ beganAt, endedAt }) => endedAt ?? beganAt),
      ...[...this.files.values()].map(({ changedAt }) => changedAt),
    ]);
  }

  /** The files that it had open at the last look. */
  get openFiles(): string[] {
    return [...this.files].flatMap(([name, { isOpen }]) => (isOpen ? name : []));
  }

  account(): Account {
    const { saves } = this;
    const whole = saves.filter(({ state }) => state === "whole");
    const complete = whole.filter((each) => !each.isPart || this.isSettled(each));
    const cut = saves.filter(({ state }) => state === "open" || state === "torn");
    const unfinished = [...cut.map((each) => each.path), ...this.abandoned];
    const unconfirmed = [...whole.map((each) => each.path), ...this.files.keys()].filter(
      (name) =>
        ![...complete.map((each) => each.path), ...unfinished].some((top) => isInside(name, top)),
    );
    const last = unfinished.length + unconfirmed.length === 0 ? complete.at(-1) : undefined;
    const finished = last && (last.isPart ? path.dirname(last.path) : last.path);
    return { finished: finished ?? null, unfinished, unconfirmed };
  }

  /** Those that were in progress at the start, or have begun since. */
  private get saves(): Save[] {
    const since = this.startedAt - this.gapMs;
    const endsAfter = (time: number) => (each: Save) => (each.endedAt ?? Infinity) > time;
    const own = this.member.saves ?? [];
    // A child that writes for the rank's asynchronous save adds nothing to it.
    const ofChildren = [...this.children]
      .flatMap(({ saves = [] }) => saves.filter(endsAfter(since)))
      .filter((each) => !own.some((top) => !top.isPart && isInside(each.path, top.path)));
    return [...own.filter(endsAfter(Math.max(since, this.settledBefore))), ...ofChildren];
  }

  /** A step vouches for all that the rank's own saves have written before it. */
  private get settledAt(): number {
    return greatest((this.member.saves ?? []).map((each) => (each.isSettled && each.endedAt) || 0));
  }

  private isSettled(save: Save): boolean {
    return (
      this.member.saves?.includes(save) === true && (save.endedAt ?? Infinity) <= this.settledAt
    );
  }

  private hasOpenFile(now: number): boolean {
    return [...this.files.values()].some((each) => each.isOpen && now - each.changedAt < IDLE_MS);
  }

  private get closedAt(): number {
    return greatest([...this.files.values()].map((each) => (each.isOpen ? 0 : each.changedAt)));
  }

  private get gapMs(): number {
    return this.member.step === undefined ? GAP_MS : TRAINING_GAP_MS;
  }
}
