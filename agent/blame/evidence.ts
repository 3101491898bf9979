// Turns the table of ranks into this node's evidence: a piece for each process that ended badly.
import { readTails, type Positions } from "../output/tail.ts";
import type { Member } from "../ranks/member.ts";
import type { Evidence } from "./blame.ts";
import {
  exitCodeFor,
  exitCodeOf,
  KILLED,
  TERMINATED,
  type Failure,
  type NodeIdentity,
} from "./cause.ts";
import { hasTraceback, lastError, uncaughtError } from "./error-lines.ts";
import {
  AFTER_EXCEPTION,
  explainCleanExit,
  explainEnd,
  explainException,
  knownRank,
  outputOf,
  RECENT_MS,
  type Scene,
} from "./explain.ts";

/** Launchers wait 30 s before they kill, so a SIGKILL this soon is not theirs. */
const TOGETHER_MS = 5000;

export interface Run extends Scene {
  node: NodeIdentity;
  /** How the command ended by itself. Absent if it still ran. */
  command?: { member: Member; status: number };
  /** Where the output of the latest launch ends, if the command has outlived that launch. */
  launchEnd?: Positions;
}

interface Piece {
  member: Member;
  failure: Failure;
  at: number;
}

/** `fatal` has ended the run, and `outlived` has not. Nothing after the start of a stop is in either. */
export function examine(run: Run): Record<"fatal" | "outlived", Evidence[]> {
  const { command, launchEnd, node } = run;
  const ofWorkers = failedWorkers(run);
  const pieces = [...ofWorkers, ...failedInside(run, ofWorkers)];
  // A process under a script has failed the run only once the script says so.
  const isFatal = ({ member }: Piece): boolean =>
    !command && !launchEnd && (member.role === "worker" || !hasEnded(member, run));
  const fatal = command?.status ? failedCommand(run, command, pieces) : pieces.filter(isFatal);
  const outlived = command?.status ? [] : pieces.filter((each) => !isFatal(each));
  const toEvidence = ({ failure, at }: Piece): Evidence => ({
    cause: { kind: "failed", ...node, ...failure },
    at,
  });
  return {
    fatal: fatal.map(toEvidence),
    outlived: [...outlived, ...cleanExits(run)].map(toEvidence),
  };
}

const hasEnded = ({ end }: Member, run: Run): boolean => end !== undefined && end.at <= run.at;

/** The workers that died by themselves, and not of their launcher's answer to the first death. */
function failedWorkers(run: Run): Piece[] {
  const ends = run.members
    .flatMap((member) => {
      const { role, end } = member;
      return role === "worker" && end?.status && end.at <= run.at
        ? { member, status: end.status, at: end.at }
        : [];
    })
    .sort((a, b) => a.at - b.at);
  const isLaunchersDoing = (status: number, at: number): boolean =>
    TERMINATED.includes(status) ||
    (KILLED.includes(status) && at - (ends[0]?.at ?? at) > TOGETHER_MS);
  return ends
    .filter(({ status, at }, place) => place === 0 || !isLaunchersDoing(status, at))
    .map(({ member, status, at }) => ({ member, at, failure: explainEnd(member, status, run) }));
}

/** Ranks for which no worker's exit speaks: one that hangs on its way out, or that a script or a fork started. */
function failedInside(run: Run, ofWorkers: readonly Piece[]): Piece[] {
  const explained = new Set(ofWorkers.map(({ failure }) => failure.rank));
  return run.members.flatMap((member) => {
    const { raised, identity, end, hasLingered } = member;
    const rank = knownRank(member);
    if (rank === null ? !hasLingered : explained.has(rank)) return [];
    const status = (hasEnded(member, run) ? end?.status : null) ?? null;
    const piece = (failure: Failure, at = run.at): Piece => ({ member, failure, at });
    if (raised && status !== 0 && (raised.at <= run.at || hasEnded(member, run)))
      return piece(explainException(member, status, run), raised.at);
    // An exit code may be only the echo of an exception that its parent reports.
    if (status !== null && status < 0 && !TERMINATED.includes(status) && member.role !== "worker")
      return piece(explainEnd(member, status, run), end?.at);
    const hasHook = identity ?? run.members.some((each) => each.rank === rank && each.identity);
    const error =
      !hasHook && !hasEnded(member, run) && uncaughtError(outputOf(member, run, run), rank ?? 0);
    return error ? piece({ ...error, status }) : [];
  });
}

/** A script may go on after a failed launch, and then fail for a reason of its own. */
function failedCommand(
  run: Run,
  { member, status }: NonNullable<Run["command"]>,
  pieces: readonly Piece[],
): Piece[] {
  const { launchEnd, output, at } = run;
  const afterwards = launchEnd && lastError(readTails(output, { from: launchEnd }), null);
  if (afterwards && hasTraceback(afterwards))
    return [{ member, at, failure: { ...afterwards, status } }];

  const passedOn = pieces.flatMap((piece) => {
    const { failure, member } = piece;
    const isRecent = at - piece.at < RECENT_MS;
    if (failure.status !== null)
      return isRecent || exitCodeFor(status, failure) === exitCodeOf(failure.status) ? piece : [];
    if (member.hasLingered) return piece;
    return isRecent && AFTER_EXCEPTION.includes(status)
      ? { ...piece, failure: { ...failure, status } }
      : [];
  });
  return passedOn.length > 0
    ? passedOn
    : [{ member, at, failure: explainEnd(member, status, run) }];
}

/** The ranks that logged an exception and ended with 0. One that is slow to exit may be stopped first. */
function cleanExits(run: Run): Piece[] {
  const hasSucceeded = run.command?.status === 0;
  return run.members.flatMap((member) => {
    const { raised, scriptEnd, end } = member;
    const hasExited = hasEnded(member, run) && (end?.status ?? (hasSucceeded ? 0 : null)) === 0;
    const wasExiting = scriptEnd && scriptEnd.at <= run.at && (!end?.status || end.status === -15);
    const isRank = knownRank(member) !== null || member === run.command?.member;
    const failure = isRank && !raised && (hasExited || wasExiting) && explainCleanExit(member, run);
    return failure ? { member, failure, at: (scriptEnd ?? end ?? run).at } : [];
  });
}
