// Writes this node's page from what its processes tell the table of ranks.
import { groupBy } from "../base/lists.ts";
import { safe } from "../base/safe.ts";
import type { Member } from "../ranks/member.ts";
import { MAX_PATH_LENGTH, type HookProgress, type Save } from "../ranks/protocol.ts";
import {
  MAX_WORLDS,
  mergeParts,
  WINDOW,
  type Checkpoint,
  type Page,
  type Start,
  type World,
} from "./page.ts";
import { unitOf } from "./units.ts";

const MAX_SAVES = 1024;
/** The pace is measured over this many readings, which come about once a second. */
const PACE_READINGS = 60;

/** It ends the line of a command that has trained more than once. The hook's checks.py reads it. */
const STAGED = "+";

type Last = NonNullable<Page["last"]>;

interface NotedSave {
  save: Save;
  step: number;
  member: Member;
  line: string;
}

export class OwnPage {
  private readonly saves = new Map<string, NotedSave>();
  private readonly stagedLines = new Set<string>();
  private readonly lasts = new Map<Member, Last>();
  private readings: Last[] = [];
  private worlds: World[] = [];
  private first: Start | null = null;
  private line = "";
  private totalSteps: number | null = null;
  private isWatched = false;
  private isBlind = false;
  private isClosed = false;

  get hasStepped(): boolean {
    return this.first !== null;
  }

  /** A script may train several times, one launch after the other. */
  noteFirstStep(start: Start, world: World | null): void {
    const hasEndedWell = ({ end, raised }: Member): boolean => !!end && !end.status && !raised;
    const before = [...this.lasts.keys()];
    if (start.line === this.line && before.some(hasEndedWell)) this.noteNextStage(start.line);
    this.first ??= start;
    this.line = start.line;
    if (world) this.worlds = [...this.worlds, world].slice(-MAX_WORLDS);
    for (const member of this.lasts.keys()) if (member.end) this.lasts.delete(member);
    if (this.lasts.size === 0) this.readings = [];
  }

  /** Such a command may skip the stages that it has finished, and rightly begin the next from scratch. */
  noteNextStage(line: string): void {
    if (line === this.line) this.stagedLines.add(line);
  }

  /** True if a save has begun or changed. */
  note(member: Member, progress: HookProgress, isFinal: boolean): boolean {
    const { countsSteps, step, steppedAt, totalSteps } = progress;
    this.isWatched ||= countsSteps;
    this.isBlind ||= progress.missesSteps;
    if (step !== null && steppedAt >= (this.lasts.get(member)?.at ?? 0)) {
      const last = { step, at: steppedAt, isFinal };
      this.lasts.set(member, last);
      this.totalSteps = totalSteps;
      if (step > (this.readings.at(-1)?.step ?? 0))
        this.readings = [...this.readings.slice(-PACE_READINGS), last];
    }
    return progress.saves.filter((save) => this.noteSave(member, save)).length > 0;
  }

  /** All of the attempt's processes have ended, so each save that is still open is torn. */
  close(): void {
    this.isClosed = true;
  }

  read(): Page {
    const { first, totalSteps, worlds, readings } = this;
    const [from, to] = [readings[0], readings.at(-1)];
    const isMeasured = from && to && to.step > from.step && to.at >= from.at;
    return {
      ...{ first, totalSteps, worlds },
      isCounting: this.isWatched && !this.isBlind,
      last: this.last(),
      secondsPerStep: isMeasured ? (to.at - from.at) / 1000 / (to.step - from.step) : null,
      checkpoints: this.checkpoints().slice(-WINDOW),
    };
  }

  private last(): Last | null {
    const furthestFirst = (a: Last, b: Last): number =>
      b.step - a.step || Number(b.isFinal) - Number(a.isFinal);
    return [...this.lasts.values()].sort(furthestFirst)[0] ?? null;
  }

  /** What is saved before the first step is no checkpoint. A child that saves has no step of its own. */
  private noteSave(member: Member, save: Save): boolean {
    const key = `${member.pid} ${save.id} ${save.beganAt}`;
    const known = this.saves.get(key);
    if (known && known.save.version >= save.version) return false;
    const step = known?.step ?? save.step ?? this.last()?.step;
    if (step === undefined || !this.first || save.beganAt < this.first.at) return false;
    this.saves.set(key, { save, step, member, line: known?.line ?? this.line });
    const [oldest = key] = this.saves.keys();
    if (this.saves.size > MAX_SAVES) this.saves.delete(oldest);
    return true;
  }

  private checkpoints(): Checkpoint[] {
    // A save that is tried again makes up for the one that failed.
    const tries = groupBy(this.saves.values(), ({ save, step, member }) =>
      [member.pid, step, save.path].join(" "),
    );
    const parts = tries.flatMap((alike): Checkpoint[] => {
      const { save, step, member, line } = alike.at(-1) ?? alike[0];
      if (save.state === "gone") return [];
      const hasDied = save.state === "open" && (this.isClosed || member.end !== undefined);
      const { beganAt, endedAt } = save;
      const path = safe(unitOf(save.path, step), MAX_PATH_LENGTH);
      const state = hasDied ? "torn" : save.state;
      const marked = this.stagedLines.has(line) ? line + STAGED : line;
      return [{ path, step, state, rank: member.rank, beganAt, endedAt, line: marked }];
    });
    return mergeParts(parts);
  }
}
