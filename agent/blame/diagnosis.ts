// Decides which family an error belongs to, when its parts point to several.
import { isSecondary, type Failure } from "./cause.ts";
import type { Clues } from "./clues.ts";
import { findSignature, matchGeneral, matchSignature } from "./signatures.ts";
import type { Raised } from "./tracebacks.ts";

export type Diagnosis = Pick<Failure, "signature" | "isGuess">;

/** Scripts catch these in the normal course of things, and libraries wrap the last ones. */
const ROUTINE = /^[\w.]*(StopIteration|KeyError|Empty|Timeout\w*|Connection\w*|BrokenPipeError)\b/;

/** The first fault of a chain counts, and the later ones where it says nothing. */
export function diagnose(chain: readonly Raised[], clues: Clues): Diagnosis {
  const [first = [], ...later] = faultsOf(chain);
  // A rank that failed by itself often meets a broken collective as it cleans up.
  const isRoutine = ROUTINE.test(first[0] ?? "");
  const relevant = [first, ...later.filter((each) => isRoutine || !isEcho(each))];
  const message = isEcho(first) ? first : relevant.flat();
  const frames = chain.flatMap((each) => each.frames.flat());
  const own = matchSignature(message, frames);
  const isSecond = isSecondary({ signature: own });
  const signature = matchSignature([...message, ...clues.lines.slice(isSecond ? -1 : 0)], frames);
  if (signature === null) return { signature: matchGeneral(relevant.at(-1) ?? []) };
  const isFromClue = signature !== own && !isSecondary({ signature });
  return markGuess(
    { signature },
    (isFromClue && (isSecond || clues.isGuess)) || mayPass(signature),
  );
}

export const markGuess = <T extends Diagnosis>(error: T, isGuess: boolean): T =>
  isGuess && error.signature !== null ? { ...error, isGuess } : error;

const isEcho = (message: string[]): boolean => isSecondary({ signature: matchSignature(message) });

/** Most ECC errors are contained, so only the device's own health can show that one lasts. */
function mayPass(id: string): boolean {
  const { isPermanent, ask } = findSignature(id) ?? {};
  return isPermanent === true && ask !== undefined;
}

/** The messages of each fault. An exception that wraps or is caused by another is the same fault. */
function faultsOf(chain: readonly Raised[]): string[][] {
  const faults: string[][] = [];
  for (const { link, message } of chain) {
    if (faults.length === 0 || link?.startsWith("During handling")) faults.push([]);
    faults.at(-1)?.push(...message);
  }
  return faults;
}
