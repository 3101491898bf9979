// torchrun and accelerate turn every failure into 1. For a worker that the agent did not see end,
// their log is the only place that has its own code.
import { LOG_FORMATS } from "../launchers/index.ts";

export interface WorkerEnd {
  pid: number | null;
  rank: number | null;
  /** The exit code, or minus the signal. Null if the launcher collected it first. */
  status: number | null;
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
