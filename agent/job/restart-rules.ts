// Is a restart worth it? After the first step that goes by progress, and before it by the catalogue.
import { fingerprintOf } from "../blame/alike.ts";
import { isSecondary, type Cause, type FailedCause } from "../blame/cause.ts";
import { findSignature } from "../blame/signatures.ts";
import { NO_HISTORY, type History } from "../checkpoints/history.ts";
import { EMPTY_PAGE, type Page } from "../checkpoints/page.ts";

const SURE_TO_FAIL = "it would fail in the same way again";

export interface RestartVerdict {
  /** Why there is no restart, in words that follow "because". */
  obstacle?: string;
  /** What the next failure is compared with. */
  failure?: History["failure"];
}

export function judgeRestart(
  cause: Cause,
  page: Page = EMPTY_PAGE,
  history: History = NO_HISTORY,
  now = 0,
): RestartVerdict {
  if (cause.kind === "refused") return { obstacle: SURE_TO_FAIL };
  if (cause.kind !== "failed") return {};
  const signature = cause.isGuess ? undefined : findSignature(cause.signature);
  if (signature?.isPermanent && (!page.last || signature.category === "hardware"))
    return { obstacle: SURE_TO_FAIL };

  const failure = comparable(cause, page);
  if (!failure) return {};
  // A script that resumes in a way that is not seen has its steps counted from 1 each time.
  const isRepeated =
    !page.first?.isCountedAnew &&
    history.failure?.step === failure.step &&
    history.failure.error === failure.error &&
    !hasGotPast(history.failure, history);
  const when = page.last ? `after step ${failure.step}` : "before its first step";
  return {
    obstacle: isRepeated ? `it has failed twice with the same error ${when}` : undefined,
    failure: { ...failure, at: now },
  };
}

/** Attempts that ended in another way, as by an eviction, may lie between the two failures. */
function hasGotPast(failure: { step: number; at: number }, { checkpoints }: History): boolean {
  return checkpoints.some(({ step, beganAt }) => step > failure.step && beganAt > failure.at);
}

/** Undefined where the step is not known exactly, or the error may be another rank's doing. */
function comparable(cause: FailedCause, page: Page): { step: number; error: string } | undefined {
  if (isSecondary(cause) || cause.awaited) return undefined;
  const words = fingerprintOf(cause);
  if (page.last)
    return page.last.isFinal
      ? { step: page.last.step, error: words ?? `${cause.status}` }
      : undefined;
  // The catalogue knows errors that pass by themselves, such as a failed download.
  const signature = findSignature(cause.signature);
  const mayPass = signature !== undefined && !signature.isGeneral;
  return page.isCounting && words && !mayPass ? { step: 0, error: words } : undefined;
}
