// One row of the table of ranks: all that the agent knows of one process of the command.
import { greatest } from "../base/lists.ts";
import type { Process } from "../os/process-table.ts";
import type { Positions, Tails } from "../output/tail.ts";
import type { Endpoint } from "../rpc/requests.ts";
import type { HookIdentity, Save } from "./protocol.ts";

export interface Moment {
  at: number;
  /** How far its output had come. Absent until the pipes have been read that far. */
  printed?: Positions;
}

export interface Member {
  pid: number;
  /**
   * A worker was started for its rank, by the agent or a launcher, so its exit speaks for that rank.
   * `command` is any other child of the agent, such as a script.
   */
  role?: "command" | "launcher" | "worker";
  /** Null for a process that does not train, such as a launcher or a data loader. */
  rank: number | null;
  /**
   * True if the rank comes from the process or from whoever started it, and not from /proc.
   * For a launcher, true if it has named its workers.
   */
  isTold?: boolean;
  /** Absent until a scan has found it. */
  process?: Process;
  /** What its hook said last. Absent where it has none. */
  identity?: HookIdentity;
  endpoint?: Endpoint;
  /** Its latest step, and its open and latest saves. Absent until it has told of any. */
  step?: number;
  saves?: Save[];
  /** Its own output. Without that, it shares the command's. */
  output?: Tails;
  /** The shared output before this point is not its own. */
  printedBefore?: Positions;
  /** Its uncaught exception. */
  raised?: Moment & { traceback: string };
  /** The agent killed it after that exception, so its status says nothing. */
  hasLingered?: boolean;
  /** Its last exit handler has run. With PyTorch, Python then needs most of a second. */
  scriptEnd?: Moment;
  /** The status is the exit code, or minus the signal. It is null if a parent collected it first. */
  end?: Moment & { status: number | null };
}

export const isConnected = ({ endpoint }: Member): boolean => endpoint?.isClosed === false;

export const isRunning = (member: Member): boolean =>
  !member.end && (member.process !== undefined || member.role !== undefined || isConnected(member));

/** A rank in the environment alone may be inherited, from a trainer that has set one for itself. */
export const isProven = ({ isTold, role, identity }: Member): boolean =>
  isTold === true && (role === "worker" || identity?.hasGroup === true);

/** Null where its rank is only a guess. */
export const worldOf = ({ isTold, identity }: Member): number | null =>
  (isTold && identity?.worldSize) || null;

/**
 * The members that stand for a rank. Several may claim one: a wrapper and its child, a side job, or
 * an earlier launch. The largest world is the job's, and in it the surest claim counts.
 */
export function holdersAmong(members: readonly Member[]): [rank: number, member: Member][] {
  const worldSize = greatest(members.map((each) => worldOf(each) ?? 0));
  const byRank = new Map<number, Member>();
  for (const each of members) {
    if (each.rank === null || (worldOf(each) ?? worldSize) !== worldSize) continue;
    const known = byRank.get(each.rank);
    if (!known || certainty(each) > certainty(known)) byRank.set(each.rank, each);
  }
  return [...byRank].sort(([a], [b]) => a - b);
}

function certainty(member: Member): number {
  const { identity, isTold } = member;
  const hasRank = isTold && identity !== undefined;
  const strongestFirst = [hasRank && identity.hasGroup, hasRank, isRunning(member), identity];
  return strongestFirst.reduce((sum, sign) => 2 * sum + Number(Boolean(sign)), 0);
}

/** True if `ended` belongs to a step or a launch that came before `newcomer`'s. */
export function isReplacedBy(ended: Member, newcomer: Member, running: readonly Member[]): boolean {
  const world = worldOf(ended);
  const isWorldOver = running.every((each) => worldOf(each) !== world);
  return ended.rank === newcomer.rank || (newcomer.isTold === true && isWorldOver);
}
