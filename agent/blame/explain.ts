// What one process's end says. What it told through its hook decides, and its output only advises.
import { readTails, type OutputText, type Tails } from "../output/tail.ts";
import type { Member, Moment } from "../ranks/member.ts";
import { KILLED, type Failure } from "./cause.ts";
import { markGuess } from "./diagnosis.ts";
import {
  hasTraceback,
  lastError,
  loggedException,
  toldError,
  uncaughtError,
} from "./error-lines.ts";
import { findSignature, signatureOfSignal } from "./signatures.ts";

/** What was printed longer before a failure is not about it. */
export const RECENT_MS = 3 * 60_000;
/** An error after which the work went on for this long need not be the one that ended it. */
const LAST_WORDS_MS = 3000;
/** Python exits with 1 after an exception, unless a destructor aborts. Any other end is news. */
export const AFTER_EXCEPTION = [1, -6];
const OUT_OF_MEMORY = "out-of-memory";

/** A run of the command on one node, as it stood when it ended or its stop began. */
export interface Scene extends Moment {
  /** The processes of the latest launch. */
  members: readonly Member[];
  /** The output that they share, unless each has its own. */
  output: Tails | undefined;
  /** True if the kernel has killed a process of the container for lack of memory. */
  hasRunOut: boolean;
}

/** Null where the rank is only a guess, or the process has none. */
export const knownRank = ({ rank, role, isTold }: Member): number | null =>
  isTold || role === "worker" ? rank : null;

/** The recent output that can be the member's, up to a moment of its life or else to the end. */
export function outputOf(member: Member, scene: Scene, until?: Moment): OutputText {
  const from = member.output ? undefined : member.printedBefore;
  const notBefore = Math.min(member.end?.at ?? Infinity, scene.at) - RECENT_MS;
  return readTails(member.output ?? scene.output, { from, to: until?.printed, notBefore });
}

/** The failure of a worker, or of the command, that ended with `status`. */
export function explainEnd(member: Member, status: number, scene: Scene): Failure {
  const rank = knownRank(member);
  // A worker may be a script, whose Python has the hook.
  const own = [member, ...scene.members.filter((each) => rank !== null && each.rank === rank)];
  const raiser = own.find(
    ({ raised, hasLingered }) => hasLingered ?? (raised && AFTER_EXCEPTION.includes(status)),
  );
  if (raiser) {
    const sinceMs = (member.end?.at ?? scene.at) - (raiser.end?.at ?? scene.at);
    const isOld = raiser !== member && sinceMs > LAST_WORDS_MS;
    return markGuess({ ...explainException(raiser, status, scene), rank }, isOld);
  }
  // Only a worker's signal is explained, since a command may be any program.
  const ofSignal = (rank !== null && signatureOfSignal(status)?.id) || null;
  // Whatever a killed process printed last, that is not why it died.
  if (KILLED.includes(status))
    return { rank, status, lines: [], signature: scene.hasRunOut ? OUT_OF_MEMORY : ofSignal };

  const hasHook = own.some(({ identity }) => identity);
  const read = (until?: Moment): Failure => readOutput(member, status, hasHook, scene, until);
  // The other workers add errors of their own later. But a relay may hold its traceback back.
  const early = read(member.end);
  const error = status === 1 && !hasTraceback(early) ? read() : early;
  return withOomKill({ ...error, signature: error.signature ?? ofSignal }, scene);
}

/** The uncaught exception that a process told of. Its output can only add a library's reason. */
export function explainException(member: Member, status: number | null, scene: Scene): Failure {
  const error = toldError(
    member.raised?.traceback ?? "",
    knownRank(member),
    outputOf(member, scene),
  );
  return withOomKill({ ...error, status: member.hasLingered ? null : status }, scene);
}

/** An exception that it caught, and logged as the last thing before it ended with 0. */
export function explainCleanExit(member: Member, scene: Scene): Failure | undefined {
  const error = loggedException(
    outputOf(member, scene, member.scriptEnd ?? member.end),
    knownRank(member),
  );
  return error && { ...error, status: 0 };
}

function readOutput(
  member: Member,
  status: number,
  hasHook: boolean,
  scene: Scene,
  until?: Moment,
): Failure {
  const rank = knownRank(member);
  const text = outputOf(member, scene, until);
  // The hook would have told of an uncaught exception, so one in the output is not this process's.
  const uncaught = hasHook ? undefined : uncaughtError(text, rank ?? undefined);
  if (uncaught) return { ...uncaught, status };

  // Python ends with 1 after a traceback, and C++ with SIGABRT. Other signals say nothing first.
  const isSpeechless = status < 0 && status !== -6;
  const error = lastError(text, rank, isSpeechless ? "none" : rank === null ? "any" : "own");
  // The two streams have no order between them, but the times of their last bytes do.
  const { stdout, stderr } = member.output ?? scene.output ?? {};
  const hasGoneOn =
    Boolean(stderr?.position) &&
    (stdout?.lastAt ?? 0) - (stderr?.lastAt ?? 0) > LAST_WORDS_MS &&
    lastError({ ...text, stdout: "" }, rank).signature === error.signature;
  return markGuess({ ...error, status }, hasGoneOn || (hasHook && rank !== null));
}

/** A data loader's worker that the kernel killed shows only as an exception of its parent. */
function withOomKill(failure: Failure, { hasRunOut }: Scene): Failure {
  const isChildKilled = failure.lines.some((line) => /signal:? (Killed|SIGKILL)/.test(line));
  const hasLostChild = isChildKilled || findSignature(failure.signature)?.ask === "memory";
  // The kill may have hit another process than the one that this error is about.
  return hasLostChild && hasRunOut
    ? { ...failure, signature: OUT_OF_MEMORY, isGuess: isChildKilled ? undefined : true }
    : failure;
}
