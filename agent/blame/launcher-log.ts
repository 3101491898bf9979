// torchrun and accelerate turn every failure into 1. For a worker that the agent did not see end,
// their log is the only place that has its own code.
import { LOG_FORMATS } from "../launchers/index.ts";
import { readTails, type Positions } from "../output/tail.ts";
import type { Member } from "../ranks/member.ts";
import { TERMINATED } from "./cause.ts";
import type { Scene } from "./explain.ts";

interface WorkerEnd {
  pid: number | null;
  rank: number | null;
  /** The exit code, or minus the signal. Null if the launcher collected it first. */
  status: number | null;
}

/**
 * The members, with what only their launcher saw. It reports once it has ended its workers, so
 * nothing before `lastRunning` is its report: a script may print an old log, or a side job its own.
 */
export function withLauncherLog(
  scene: Scene,
  lastRunning: Positions | undefined,
  soleRank: number | null,
): Member[] {
  const members = [...scene.members];
  const hasEnded = ({ end }: Member): boolean => end !== undefined && end.at <= scene.at;
  const launchers = members.filter(({ role }) => role === "launcher");
  const workers = members.filter(({ role }) => role === "worker");
  const ended = workers.filter((each) => hasEnded(each) && each.end?.status !== 0);
  const isOver = launchers.every(hasEnded);
  const hasNoReport = isOver
    ? launchers.every(({ end }) => end?.status === 0)
    : workers.length > 0 && ended.length === 0;
  if (hasNoReport) return members;

  const { printedBefore } = launchers[0] ?? {};
  const { stdout, stderr } = readTails(scene.output, { from: lastRunning ?? printedBefore });
  const firstAt = Math.min(scene.at, ...ended.map(({ end }) => end?.at ?? scene.at));
  for (const [place, { pid, rank, status }] of [stderr, stdout]
    .flatMap(readLauncherLog)
    .entries()) {
    const known =
      pid === null
        ? ended.find(({ end }) => (end?.status ?? status) === status)
        : members.find((each) => each.pid === pid);
    // A launcher also logs the workers that the agent stopped.
    const isStopped = known
      ? known.process && !hasEnded(known)
      : pid === null && !isOver && (ended.length === 0 || TERMINATED.includes(status ?? 0));
    if (isStopped) continue;
    // One that the launcher collected unseen died before the others, if the launcher blames it first.
    const at = place === 0 ? firstAt - 1 : (known?.end?.at ?? scene.at);
    const end = known?.end?.status == null ? { ...known?.end, at, status } : known.end;
    const worker = {
      pid: pid ?? 0,
      printedBefore,
      ...known,
      rank: known?.rank ?? rank ?? soleRank,
    };
    const index = known ? members.findIndex((each) => each.pid === known.pid) : members.length;
    members[index] = { ...worker, role: "worker", end };
  }
  return members;
}

/** The failures in the last report of a launcher, the one that it blames first. */
export function readLauncherLog(text: string): WorkerEnd[] {
  const [blamed] = LOG_FORMATS.flatMap(({ firstFailure }) => [...text.matchAll(firstFailure)]).sort(
    (a, b) => b.index - a.index,
  );
  if (!blamed) return [];
  const first = endOf(blamed);
  const listed = LOG_FORMATS.flatMap(({ eachFailure }) => eachFailure ?? [])
    .flatMap((pattern) => [...text.slice(blamed.index).matchAll(pattern)])
    .map(endOf);
  return [
    listed.find(({ pid }) => pid === first.pid) ?? first,
    ...listed.filter(({ pid }) => pid !== first.pid),
  ].filter(({ status }) => status !== null && status !== 0 && status > -128 && status < 256);
}

function endOf({ groups = {} }: RegExpExecArray): WorkerEnd {
  const number = (name: string): number | null => (groups[name] ? Number(groups[name]) : null);
  return {
    pid: number("pid"),
    rank: number("rank"),
    status: number("status") ?? -Number(groups.signal),
  };
}
