import { EXIT } from "../base/errors.ts";
import { printable } from "../base/text.ts";
import type { Failure } from "../blame/cause.ts";
import type { Supervision } from "./supervise.ts";
import type { Training, TrainingOptions } from "./training.ts";

/** Makes a line that matches `--fail-pattern` the training's failure, whatever code it then exits with. */
export function failOnMatch(
  training: Training,
  { onFailing, soleRank }: Pick<TrainingOptions, "onFailing" | "soleRank">,
): ReturnType<Supervision["startTraining"]> {
  const { failPattern } = training.streams;
  if (!failPattern) return training;
  let failure: Failure | undefined;
  let isStopping = false;
  failPattern.onMatch = (line, rank) => {
    // What a worker prints while it is stopped for another reason is not the cause.
    if (isStopping) return;
    const lines = [printable(line)];
    failure = { rank: rank ?? soleRank ?? null, status: null, lines, signature: "fail-pattern" };
    onFailing?.(failure);
  };
  return {
    ended: training.ended.then((result) => {
      failPattern.flush();
      isStopping = true;
      return failure ? { ...result, exitCode: EXIT.failure, failure } : result;
    }),
    get idleMs() {
      return training.idleMs;
    },
    freeze: () => training.freeze(),
    stop() {
      isStopping = true;
      training.stop();
    },
  };
}
