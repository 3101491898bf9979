// A seed in, a job and its faults out.
import { randomFrom } from "../../support/random.ts";
import { FAULTS, isHarmful } from "./faults.ts";

const COURSE = ["barrier", "start-up", "training", "finish"];

/** The phases that a job still comes to after these faults. */
function phasesAfter(faults, { restarts }) {
  const harm = faults.find(isHarmful);
  if (!harm) return [...COURSE, "training"];
  return [harm.phase, "stop", ...(restarts ? ["restart", "restart", "finish"] : [])];
}

function isPossible(fault, earlier, job) {
  const { name, phase, node } = fault;
  const { phases, fits = () => true, isOnLink, needsNoPod } = FAULTS[name];
  if (!phases.includes(phase) || !fits(job) || (isOnLink && node === 0)) return false;
  if (phase === "barrier" && node === job.late && !needsNoPod) return false;
  if (earlier.some((each) => each.name === name && each.node === node)) return false;
  // A job that fails for good would never come to a fault that was drawn for later.
  const isHidden = (each) => COURSE.indexOf(each.phase) > COURSE.indexOf(phase);
  return !isHarmful(fault) || job.restarts || !COURSE.includes(phase) || !earlier.some(isHidden);
}

export function planFor(seed) {
  const random = randomFrom(seed);
  // Neighbouring seeds begin with related numbers.
  for (let round = 0; round < 8; round++) random(2);
  const pick = (choices) => choices[random(choices.length)];
  const isHealthy = random(10) < 3;
  const job = {
    seed,
    nodeCount: random(10) === 0 ? 3 : 2,
    launcher: random(10) < 6 ? "torchrun" : "direct",
    hasHook: random(4) > 0,
    restarts: !isHealthy && random(4) < 2 ? 1 : 0,
  };
  const late = random(job.nodeCount);
  const count = 2 + random(2);
  const firstHarm = isHealthy ? Infinity : random(count - 1);

  const faults = [];
  while (faults.length < count) {
    const phase = pick(phasesAfter(faults, job));
    const choices = Object.keys(FAULTS)
      .flatMap((name) =>
        Array.from({ length: job.nodeCount }, (_, node) => ({ name, phase, node })),
      )
      .filter((fault) => isPossible(fault, faults, { ...job, late }))
      .filter(
        (fault) => faults.length > firstHarm || isHarmful(fault) === (faults.length === firstHarm),
      );
    if (choices.length === 0) continue;
    const fault = pick(choices);
    faults.push({ ...fault, end: pick([0, fault.node]), ms: 500 + 250 * random(7) });
  }
  return { ...job, late, faults, isInSave: random(2) === 0 };
}

export function titleOf({ seed, nodeCount, launcher, hasHook, restarts, isInSave, faults }) {
  const job = [
    `${nodeCount} nodes`,
    launcher,
    !hasHook && "no hook",
    restarts && "a restart",
    isInSave && "in a save",
  ];
  const events = faults.map(({ name, node, phase }) => `${name} (node ${node}, ${phase})`);
  return `seed ${seed}: ${job.filter(Boolean).join(", ")}: ${events.join("; ")}`;
}

/** `seeds` is as `1-10,17`, and `shard` as `2/6`. */
export function chooseSeeds(seeds, shard = "1/1") {
  const [own, shards] = shard.split("/").map(Number);
  const all = seeds.split(",").flatMap((range) => {
    const [first, last = first] = range.split("-").map(Number);
    if (!(first <= last)) throw new Error(`${range} is not a range of seeds`);
    return Array.from({ length: last - first + 1 }, (_, index) => first + index);
  });
  return all.filter((_, index) => index % shards === own - 1);
}
