// The rules of the training itself: no fault may change the weights, or cost a whole checkpoint.
import { createHash } from "node:crypto";
import fs from "node:fs";
import { ranksUpTo } from "../../support/faults.ts";

/** Adds what a line of fixtures/chaos/model.py says to the attempt's record. */
export function readTraining(attempt, line) {
  const [, resumedAt] = /going on from step (\d+)$/.exec(line) ?? [];
  const [, savedAt, digest] = /saved step (\d+): (\w+)$/.exec(line) ?? [];
  const [, endedAt, weights] = /weights at step (\d+): (\[.*\])$/.exec(line) ?? [];
  if (resumedAt) attempt.resumedAt = Number(resumedAt);
  if (savedAt) attempt.saves.push({ step: Number(savedAt), digest });
  if (endedAt) attempt.result = { step: Number(endedAt), weights: JSON.parse(weights) };
}

export function digestsIn(cwd) {
  const names = fs.readdirSync(cwd, { recursive: true }).filter((name) => name.endsWith(".pt"));
  const digestOf = (name) => createHash("sha256").update(fs.readFileSync(`${cwd}/${name}`));
  return Object.fromEntries(names.map((name) => [name, digestOf(name).digest("hex")]));
}

/** The model's arithmetic, with no process that anything could disturb. */
export function undisturbedWeights(steps, nodeCount) {
  const modulo = (number, by) => ((number % by) + by) % by;
  return [0, 1, 2, 3].map((weight) => {
    for (let [step, momentum] = [1, 0]; step <= steps; step++) {
      for (const rank of ranksUpTo(nodeCount))
        momentum += modulo(weight + step * (rank + 1), 11) - 5;
      weight -= momentum;
    }
    return weight;
  });
}

/** The saves that every rank of the round has said it finished. Each is the list of its shards. */
function wholeCheckpoints(round, nodeCount) {
  const shards = round.flatMap(({ pod, saves }) =>
    saves.map((each) => ({ ...each, rank: pod.node })),
  );
  return [...new Set(shards.map(({ step }) => step))]
    .map((step) => shards.filter((each) => each.step === step))
    .filter((ofStep) => ofStep.length === nodeCount);
}

export function* judgeTraining(rounds, { plan, pods, files }) {
  for (const { name, attempts } of pods.filter(({ code }) => code === 0)) {
    const { step = 0, weights } = attempts.at(-1)?.result ?? {};
    const right = undisturbedWeights(step, plan.nodeCount);
    if (String(weights) !== String(right))
      yield `wrong weights: ${name}: ${weights} instead of ${right} at step ${step}`;
  }

  let newest = 0;
  for (const round of rounds) {
    for (const { pod, resumedAt } of round.filter((each) => each.resumedAt < newest))
      yield `a checkpoint was passed over: ${pod.name} went on from ${resumedAt}, not ${newest}`;
    for (const { step, rank, digest } of wholeCheckpoints(round, plan.nodeCount).flat()) {
      newest = Math.max(newest, step);
      const name = `out/checkpoint-${step}/rank-${rank}.pt`;
      if (files[name] !== digest)
        yield `a lost checkpoint: ${name} is ${files[name] ? "overwritten" : "gone"}`;
    }
  }
}
