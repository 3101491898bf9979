// How `status` and `top` word the job's step and its checkpoint.
import { safe } from "../base/safe.ts";
import { formatDuration } from "../base/text.ts";
import type { Status } from "../job/status.ts";

/** `1200 of 5000, 0.42s a step, about 26m36s left` */
export function describeStep(status: Status): string | null {
  const { step, totalSteps, secondsPerStep, secondsLeft } = status;
  if (step === null) return null;
  return [
    totalSteps === null ? `${step}` : `${step} of ${totalSteps}`,
    ...(secondsPerStep === null ? [] : [`${Number(secondsPerStep.toPrecision(2))}s a step`]),
    ...(secondsLeft === null ? [] : [`about ${formatDuration(1000 * secondsLeft)} left`]),
  ].join(", ");
}

export function describeCheckpoint({ checkpoint }: Status): string | null {
  if (!checkpoint) return null;
  const { path, step, ageSeconds } = checkpoint;
  return `step ${step}, ${formatDuration(1000 * ageSeconds)} ago, in ${safe(path, Infinity)}`;
}
