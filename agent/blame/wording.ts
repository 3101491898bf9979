// Every cause is worded here, once, so that all nodes print the same text.
import { constants } from "node:os";
import { safe } from "../base/safe.ts";
import { formatDuration } from "../base/text.ts";
import { describeGroup, keyFrames, nameRanks } from "../stalls/stacks.ts";
import type { Category } from "./catalogue/signature.ts";
import { isOnlyLogged, isSecondary, type Cause, type Failure } from "./cause.ts";
import { MAX_LINE_LENGTH } from "./quote.ts";
import { findSignature } from "./signatures.ts";

export function signalName(status: number | null): string | null {
  if (status === null || status >= 0) return null;
  const known = Object.entries(constants.signals).find(([, number]) => number === -status);
  return known?.[0] ?? `signal ${-status}`;
}

function describeFailure(failure: Failure, who: string): string {
  const { status, signature } = failure;
  if (isOnlyLogged(failure)) return `${who} logged an exception and exited with code 0`;

  if (signature === "fail-pattern") return `${who} printed a line that matches --fail-pattern`;
  if (status === 0) return `${who} left its training unfinished`;
  if (status === null) return `${who} raised an exception`;
  return `${who} ${status < 0 ? `was killed by ${signalName(status)}` : `exited with code ${status}`}`;
}

export function headline(cause: Cause): string {
  if (cause.kind === "hung" && cause.stall)
    return `the job stalled for ${formatDuration(cause.idleMs)}: ${cause.stall.message}`;
  if (cause.kind === "hung") {
    const where = cause.stacks.map(describeGroup).join("; ");
    return `the job hung, with no progress for ${formatDuration(cause.idleMs)}${where && `: ${where}`}`;
  }
  if (cause.kind === "refused") return `check ${cause.check} failed: ${cause.problem}`;
  const node = `node ${cause.nodeRank} (${cause.nodeName})`;
  if (cause.kind === "failed") {
    const who = cause.rank === null ? "its command" : `rank ${cause.rank}`;
    if (cause.awaited) return `${node}: ${who} made a collective fail: ${cause.awaited.message}`;
    if (!cause.isOnAllRanks) return `${node}: ${describeFailure(cause, who)}`;
    const all = cause.rank === null ? "all nodes" : "all ranks";
    return `${all} failed alike: ${describeFailure(cause, "the first")}`;
  }
  if (cause.kind === "stopped") return `${node} was told to stop`;
  return `${node} was lost: ${cause.link === "closed" ? "its agent's link closed and did not come back" : "it went silent"}`;
}

/** Said when the stop begins. A rank with a secondary error is likely innocent, so it is not named. */
export function reasonToStop(cause: Cause): string {
  const isOpen = cause.kind === "failed" && !cause.awaited && isSecondary(cause);
  return isOpen ? "a secondary failure, whose origin is not known yet" : headline(cause);
}

export function adviceFor(cause: Cause): { category?: Category; meaning?: string; fix?: string } {
  switch (cause.kind) {
    case "failed":
      if (isOnlyLogged(cause)) {
        return (
          findSignature(cause.signature) ?? {
            meaning: "the script caught this exception and ended, while the others still needed it",
            fix: "correct the quoted error, and raise it again after it is logged",
          }
        );
      }
      if (!cause.awaited) return findSignature(cause.signature) ?? {};
      return findSignature(cause.signature)?.isTimeout
        ? {
            meaning: "the other ranks gave up waiting for this one",
            fix: "see why it stood there; if it is only slow, raise the process group's timeout",
          }
        : {
            category: "code",
            meaning: "this rank ended while the others still needed it",
            fix: "give every rank the same number of steps, and look for a collective that only some ranks call, as in a save",
          };
    case "lost":
      return { fix: "see that pod's events for an OOM kill, an eviction or a failed machine" };
    case "hung":
      if (cause.stacks.length === 0 && !cause.stall)
        return {
          fix: "if it is only slow, raise --hang-timeout; only workers with the hook give a stack",
        };
      return {
        fix: `start with the ${cause.stall ? "awaited ranks" : "first ranks named"}; if they are only slow, raise --${cause.stall ? "stall" : "hang"}-timeout`,
      };
    case "refused":
      return { category: "config", fix: cause.fix };
    case "stopped":
      return {};
  }
}

function details(cause: Cause): string[] {
  if (cause.kind === "failed") return cause.lines;
  return (cause.kind === "hung" ? cause.stacks : [])
    .filter(({ frames }) => frames.length > 0)
    .flatMap((group) => [
      `${nameRanks(group)}:`,
      ...keyFrames(group.frames).map((each) => `  ${each}`),
    ]);
}

/** To fit `maxBytes`, the quoted lines are cut shorter and shorter. */
export function summarize(cause: Cause, maxBytes = Infinity): string {
  const { meaning, fix } = adviceFor(cause);
  const advice = [
    meaning &&
      `  this ${cause.kind === "failed" && cause.isGuess ? "may mean" : "means"}: ${meaning}`,
    fix && `  fix: ${fix}`,
  ].filter(Boolean);
  for (let width = MAX_LINE_LENGTH; ; width = Math.floor(width * 0.8)) {
    const quoted = details(cause).map((line) => `  | ${safe(line, width)}`);
    const text = [`first cause: ${headline(cause)}`, ...quoted, ...advice].join("\n");
    if (width === 0 || Buffer.byteLength(text) <= maxBytes) return text;
  }
}
