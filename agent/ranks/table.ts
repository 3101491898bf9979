// Who trains on this node. The hook's hello fills the table, and /proc adds what told nothing.
//
//   sh run.sh                  the command
//   └─ torchrun                a launcher: its exit ends a launch
//      └─ python train.py      rank 3, and a worker: its status is read while it is a zombie
//         └─ python train.py   a data loader: a member without a rank, if it says hello
//
// Scans find new processes, and come less often while nothing changes. An exit is an event.
import { EventEmitter } from "node:events";
import type { Process, ProcessTable } from "../os/process-table.ts";
import type { Streams } from "../output/streams.ts";
import { positionsOf, type Positions } from "../output/tail.ts";
import type { Endpoint, Handlers } from "../rpc/requests.ts";
import { guessRanks, guessRoles, isShellProcess } from "./guess.ts";
import {
  holdersAmong,
  isProven,
  isReplacedBy,
  isRunning,
  type Member,
  type Moment,
} from "./member.ts";
import {
  WORKER_END,
  WORKER_HELLO,
  WORKER_PROGRESS,
  type HookIdentity,
  type HookProgress,
  type HookReport,
} from "./protocol.ts";

const MIN_SCAN_INTERVAL_MS = 100;
const MAX_SCAN_INTERVAL_MS = 10_000;
/** No launcher starts its workers, and reports one, faster than this. */
const LAUNCH_MS = 300;
/** A message that comes this long after its pid's exit is from another process. */
const LATE_MESSAGE_MS = 5000;
const MAX_SAVES = 64;

interface Events {
  /** It has raised an exception or come to its last exit handler, and this is how it stood. */
  "told-end": [member: Member, report: HookReport, hasRaised: boolean];
  /** `isLast` if it told this as it ended. */
  progress: [member: Member, progress: HookProgress, isLast: boolean];
  exit: [member: Member];
}

export interface Trainer {
  rank: number;
  member: Member;
  process: Process;
}

export class RankTable extends EventEmitter<Events> {
  /** How far the shared output had come when all workers were last seen running. */
  printedWhileRunning: Positions | undefined;
  private readonly byPid = new Map<number, Member>();
  private readonly watches = new Map<Member, () => void>();
  private lastScan: Moment = { at: performance.now() };
  private changedAt = performance.now();
  private nextScan: NodeJS.Timeout | undefined;
  private nextScanAt = Infinity;
  private isScanning = true;

  constructor(
    private readonly processes: ProcessTable,
    private readonly streams: Pick<Streams, "shared" | "caughtUp">,
    private readonly nodeRank: number,
    handlers?: Handlers,
  ) {
    super();
    handlers
      ?.on(WORKER_HELLO, (identity, caller) => void this.noteHello(identity, caller))
      .on(WORKER_PROGRESS, ({ pid, progress }) => this.noteProgress(pid, progress))
      .on(WORKER_END, ({ identity, report, traceback }) => {
        const member = this.noteHello(identity, undefined);
        this.noteProgress(member.pid, report.progress, true);
        if (traceback === null) member.scriptEnd = this.mark(member, {});
        else member.raised = this.mark(member, { traceback });
        this.emit("told-end", member, report, traceback !== null);
      });
    this.scheduleScan();
  }

  /** Those of the latest launch, running or not. */
  get members(): Member[] {
    return [...this.byPid.values()];
  }

  /** Whatever failed in the launch, the command has outlived it. */
  get isLaunchOver(): boolean {
    const launchers = this.having("launcher");
    return launchers.length > 0 && !launchers.some(isRunning);
  }

  get(pid: number): Member | undefined {
    return this.byPid.get(pid);
  }

  having(role: Member["role"]): Member[] {
    return this.members.filter((each) => each.role === role);
  }

  /** Who in `tree` trains just now. Where nobody has told, several programs may have one rank. */
  training(tree: readonly Process[]): Trainer[] {
    this.scan();
    const holders = new Set(holdersAmong(this.members.filter(isRunning)).map(([, each]) => each));
    return tree.flatMap((process) => {
      const member = this.get(process.pid);
      const trains = member && (holders.has(member) || !member.isTold) && !isShellProcess(process);
      return trains && member.rank !== null ? { rank: member.rank, member, process } : [];
    });
  }

  /** Those whose end says something of the training. A side job's or a data loader's does not. */
  get accountable(): Member[] {
    const holders = new Set(holdersAmong(this.members).map(([, each]) => each));
    return this.members.filter((each) => each.role ?? each.hasLingered ?? holders.has(each));
  }

  /** Takes the word of a script's `trainagent` line, which stands in for a launcher. */
  noteLaunch(pid: number, workers: readonly { pid: number; rank: number }[]): void {
    this.noteStart(pid, "launcher", { isTold: true });
    const members = workers.map(({ pid, rank }) =>
      this.noteStart(pid, "worker", { rank, isTold: true }),
    );
    this.scan();
    for (const each of members) if (!each.process) this.noteEnd(each, null);
  }

  /** Takes the word of whoever started a process. */
  noteStart(pid: number, role: Member["role"], facts: Partial<Member> = {}): Member {
    const member = Object.assign(this.memberFor(pid), facts);
    if (member.role !== role) this.assignRole(member, role);
    return member;
  }

  /** Messages come on several connections, so an older one may come last. */
  noteProgress(pid: number, progress: HookProgress, isLast = false): void {
    const member = this.memberFor(pid);
    const saves = new Map(member.saves?.map((each) => [each.id, each]));
    for (const each of progress.saves)
      if (each.version >= (saves.get(each.id)?.version ?? 0)) saves.set(each.id, each);
    member.saves = [...saves.values()].slice(-MAX_SAVES);
    member.step = progress.step ?? member.step;
    this.emit("progress", member, progress, isLast);
  }

  noteEnd(member: Member, status: number | null): void {
    if (member.end && (member.end.status !== null || status === null)) return;
    this.watches.get(member)?.();
    this.watches.delete(member);
    if (member.end) member.end.status = status;
    else member.end = this.mark(member, { status });
    this.emit("exit", member);
    this.expectChanges();
  }

  /** Finds the exits whose event has yet to come, before a launcher collects them. */
  noteEnds(): void {
    for (const member of this.watches.keys()) {
      if (member.process?.isAlive() === false) this.noteEnd(member, member.process.endStatus());
    }
  }

  /** For the end of a run. Exits and hellos are still noted. */
  stopScanning(): void {
    this.noteEnds();
    this.isScanning = false;
    clearTimeout(this.nextScan);
  }

  private scan(): void {
    const tree = this.processes.read({ allowStale: true });
    this.noteEnds();
    const isScript = this.having("command").length > 0;
    for (const [each, role, rank] of guessRoles(tree, ({ pid }) => this.get(pid), isScript)) {
      const member = this.memberFor(each.pid, each);
      if (!member.isTold) member.rank = rank;
      this.assignRole(member, role);
    }
    const proven = new Set(this.members.flatMap((each) => (isProven(each) ? each.pid : [])));
    const told = tree.filter(({ pid }) => proven.has(pid));
    for (const each of this.members)
      if (!each.isTold && !each.end && each.role !== "worker") each.rank = null;
    for (const [rank, each] of guessRanks(tree, told, this.nodeRank)) {
      const member = this.memberFor(each.pid, each);
      if (!member.isTold) member.rank = rank;
    }

    const found = new Map(tree.map((each) => [each.pid, each]));
    for (const member of this.members) this.follow(member, found.get(member.pid));
    const { shared } = this.streams;
    this.lastScan = { at: performance.now(), printed: shared && positionsOf(shared) };
    const workers = this.having("worker");
    if (workers.length > 0 && workers.every(isRunning))
      this.printedWhileRunning = this.lastScan.printed;
  }

  /** A process that is ending tells that on a connection of its own, and so has no `endpoint`. */
  private noteHello(identity: HookIdentity, endpoint: Endpoint | undefined): Member {
    const { rank, hasGroup } = identity;
    const member = this.memberFor(identity.pid);
    if (rank !== null) this.noteEnds();
    // A rank's child inherits its variables, and so takes itself for that rank too.
    const isCopy = this.members.some(
      (each) =>
        each !== member && each.identity && each.isTold && each.rank === rank && isRunning(each),
    );
    Object.assign(member, { identity }, endpoint && { endpoint });
    if (rank !== null && (hasGroup || !isCopy || member.role)) {
      Object.assign(member, { rank, isTold: true });
      if (!member.process && !member.end) this.scan();
      if (endpoint) this.forgetReplaced(member);
    } else if (!this.members.some((each) => each.identity?.hasGroup && isRunning(each))) {
      // Data loaders come and go with every epoch, and are not worth a look at the process tree.
      this.expectChanges();
    }
    return member;
  }

  private memberFor(pid: number, process?: Process): Member {
    const known = this.byPid.get(pid);
    const isSame = process
      ? (known?.process ?? process).id === process.id
      : performance.now() - (known?.end?.at ?? Infinity) < LATE_MESSAGE_MS;
    if (known && isSame) return known;
    const member = { pid, rank: null, process, printedBefore: this.lastScan.printed };
    this.byPid.set(pid, member);
    return member;
  }

  /** Whoever starts workers again, a script or a launcher, has dealt with the last ones' end. */
  private assignRole(member: Member, role: Member["role"]): void {
    const { shared } = this.streams;
    const isRestarted = (each: Member): boolean =>
      each.end !== undefined && member.rank !== null && each.rank === member.rank;
    if (role === "launcher" ? this.isLaunchOver : this.having("worker").some(isRestarted)) {
      for (const each of this.members)
        if (each !== member && !isRunning(each)) this.byPid.delete(each.pid);
      this.printedWhileRunning = undefined;
    }
    if (role === "launcher" && performance.now() - this.lastScan.at < LAUNCH_MS)
      member.printedBefore = shared && positionsOf(shared);
    member.role = role;
    this.changedAt = performance.now();
  }

  /** A rank that has ended stays until another takes its place, since others may wait for it. */
  private forgetReplaced(newcomer: Member): void {
    const running = this.members.filter(isRunning);
    for (const each of this.members) {
      const mayGo = each.role ? each.role === "worker" && this.isLaunchOver : each.rank !== null;
      if (!isRunning(each) && mayGo && isReplacedBy(each, newcomer, running))
        this.byPid.delete(each.pid);
    }
  }

  /** Watches the exit of a member that matters, and forgets one that has ended and does not. */
  private follow(member: Member, process: Process | undefined): void {
    if (!process) {
      const isKept = member.role ?? (member.rank !== null && (member.isTold ?? member.raised));
      if (!isKept && !isRunning(member)) this.byPid.delete(member.pid);
    } else if ((member.rank !== null || member.role) && !member.end) {
      member.process = process;
      if (this.watches.has(member)) return;
      const onExit = (): void => this.noteEnd(member, process.endStatus());
      this.watches.set(member, this.processes.onExit(process, onExit));
    }
  }

  private mark<T extends object>({ output = this.streams.shared }: Member, facts: T): Moment & T {
    const moment: Moment & T = { ...facts, at: performance.now() };
    void this.streams.caughtUp().then(() => (moment.printed = output && positionsOf(output)));
    return moment;
  }

  private expectChanges(): void {
    // A stream of changes must not put off a scan that is about to come.
    const isScanNear = this.nextScanAt - performance.now() <= MIN_SCAN_INTERVAL_MS;
    this.changedAt = performance.now();
    if (!isScanNear) this.scheduleScan();
  }

  private scheduleScan(): void {
    clearTimeout(this.nextScan);
    if (!this.isScanning) return;
    const calmMs = performance.now() - this.changedAt;
    // While workers run, the next news is an exit, which needs no look.
    const delayMs = this.having("worker").some(isRunning)
      ? Math.min(calmMs, 6 * MAX_SCAN_INTERVAL_MS)
      : Math.min(calmMs / 5, MAX_SCAN_INTERVAL_MS);
    const scan = (): void => {
      this.scan();
      this.scheduleScan();
    };
    const waitMs = Math.max(delayMs, MIN_SCAN_INTERVAL_MS);
    this.nextScanAt = performance.now() + waitMs;
    this.nextScan = setTimeout(scan, waitMs);
  }
}
