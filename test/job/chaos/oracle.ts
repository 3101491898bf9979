// Judges a run by what really struck it. Faults race, so it asks whether the ending is one that
// they can explain, and does not predict which.
import { FAULTS, GRACE_S, isHarmful } from "./faults.ts";
import { judgeTraining } from "./training.ts";

const SECONDARY = /^node \d.*(exited with code 1|SIGABRT|raised an exception|a collective fail)/;
const isRemoved = (pod) => (pod.killedAt ?? pod.evictedAt) !== undefined;

/** The pods' attempts, grouped by the barrier that started them. */
function roundsOf(pods) {
  const rounds = [];
  const all = pods.flatMap((pod) => pod.attempts.map((attempt) => ({ ...attempt, pod })));
  for (const each of all.sort((a, b) => a.startedAt - b.startedAt)) {
    const fits = (other) => other.number === each.number && other.pod.node !== each.pod.node;
    if (rounds.at(-1)?.every(fits)) rounds.at(-1).push(each);
    else rounds.push([each]);
  }
  return rounds;
}

/** What is known of one round: the faults that bear on it, and who could hear whom. */
function situation(round, previous, { plan, strikes }) {
  const endsOf = (attempts) => attempts.map(({ endedAt }) => endedAt ?? Infinity);
  const firstEnd = Math.min(...endsOf(previous ?? []));
  const since = previous ? Math.min(firstEnd, round[0].startedAt) : 0;
  const until = Math.max(...endsOf(round.filter(({ pod }) => pod.killedAt === undefined)), 0);
  // A fault that has ended the round before does not explain this one's end too.
  const faults = strikes.filter(({ name, at, until: over }) => {
    const isCurrent = FAULTS[name].cause ? at >= since : over >= since;
    return isCurrent && (at <= until || until === 0);
  });
  // What strikes once the first stop has begun can't be the reason for that stop.
  const hasReason = previous || faults.some((each) => isHarmful(each) && each.phase !== "stop");
  const harms = hasReason ? faults.filter(isHarmful) : [];
  const hits = (node, trait) =>
    faults.filter((each) => FAULTS[each.name][trait] && [0, node].includes(each.node));
  const podOf = (node) => round.find(({ pod }) => pod.node === node)?.pod;
  const isGone = (node) =>
    harms.some((each) => each.name === "a killed pod" && each.node === node) || !podOf(node);
  /** An evicted agent does not stay beyond its grace to be heard. */
  const leftInBlip = (evicted, node) =>
    hits(node, "delays").some(({ until: over }) => over + GRACE_S >= podOf(evicted)?.evictedAt);
  const isDeaf = (node) =>
    node > 0 && (hits(node, "deafens").length > 0 || leftInBlip(0, node) || leftInBlip(node, node));
  const hasPartition = Array.from({ length: plan.nodeCount }).some((_, node) => isDeaf(node));
  return { harms, isDeaf, isGone, hasPartition };
}

const isNamed = (cause, harms) =>
  harms.some(({ name, node }) => new RegExp(FAULTS[name].cause(node)).test(cause));

function isExplained({ cause, announced, pod }, { harms, isDeaf, isGone, hasPartition }, plan) {
  if (isNamed(cause, harms)) return true;
  if (harms.length === 0) return false;
  // Across a partition, all that shows of a fault is silence and broken collectives.
  const lost = Number(/^node (\d) \S+ was lost/.exec(cause)?.[1] ?? NaN);
  if (lost >= 0) return isDeaf(lost || pod.node);
  const isSecondary = SECONDARY.test(cause) && !cause.includes("the evaluation has failed");
  if (hasPartition) return isSecondary || cause.startsWith("the job stalled");
  // Node 0 died before it could improve on its first guess.
  const isFirstGuess = cause.startsWith(announced) || announced?.startsWith("a secondary failure");
  if (isGone(0) && isFirstGuess) return isSecondary;
  // Without the hook nobody can tell which rank a collective waited for.
  return isSecondary && !plan.hasHook && harms.some(({ name }) => name === "a frozen worker");
}

function* judgeRound(round, known, plan) {
  const { harms, isDeaf, isGone } = known;
  const isDone = (node) =>
    round.some(({ pod, phases }) => pod.node === node && phases.includes("done"));

  for (const attempt of round) {
    const { pod, cause, announced, number, restarts } = attempt;
    if (cause && harms.length === 0) yield `a healthy job was stopped: ${pod.name}: ${cause}`;
    else if (cause && !isExplained(attempt, known, plan))
      yield `a wrong cause: ${pod.name}: ${cause}`;

    const isReplaced =
      /^node 0 \S+ was lost/.test(cause) && !/^node 0 \S+ was lost/.test(announced);
    if (isReplaced && announced && isNamed(announced, harms))
      yield `an announced cause was replaced: ${pod.name}: ${announced}`;
    if (cause && number < plan.restarts && !restarts && !isRemoved(pod))
      yield `no restart: ${pod.name}`;

    if (pod.code !== 0 || pod.attempts.at(-1).startedAt !== attempt.startedAt) continue;
    // Once node 0 has finished, a node that can't hear it any more answers only for itself.
    const isAlone = isDeaf(pod.node) || round.some(({ pod }) => pod.node === 0 && isRemoved(pod));
    const needed = isAlone ? [0, pod.node] : [...Array(plan.nodeCount).keys()];
    if (cause || !needed.every(isDone)) yield `a false 0: ${pod.name}`;
  }

  // The others hear each other only through node 0, but one fault alone leaves them no choice.
  if (isGone(0) && harms.length > 1) return;
  const witnesses = round.filter(({ pod, cause, endedAt }) => {
    if (!cause && (isRemoved(pod) || !pod.hasEnded)) return false;
    const isOutOfGrace = pod.node > 0 && endedAt >= pod.evictedAt + GRACE_S - 0.1;
    return !isDeaf(pod.node) && !isOutOfGrace;
  });
  if (new Set(witnesses.map(({ cause }) => cause)).size > 1) {
    const views = witnesses.map(({ pod, cause }) => `${pod.name}: ${cause ?? "success"}`);
    yield `the pods disagree: ${views.join(" / ")}`;
  }
}

function codesFor(pod, { pods, strikes }) {
  const { cause, restarts } = pod.attempts.at(-1) ?? { restarts: true };
  if (restarts) {
    // It ended at a barrier, which is right only if some other node was never going to come.
    const latest = (node) => pods.findLast((each) => each.node === node);
    const isAbandoned = pods.some(({ node }) => node !== pod.node && latest(node).code !== 201);
    // A machine that was cut off stays so for the replacement of a pod, and then all give up.
    const isCutOff = strikes.some(({ name }) => name === "a machine that is cut off");
    const hasReplacement = pods.some(isRemoved);
    return (isAbandoned && strikes.some(isHarmful)) || (isCutOff && hasReplacement) ? [201] : [];
  }
  if (!cause) return [0];
  if (cause.startsWith("the job")) return [203];
  if (cause.includes("made a collective fail")) return [1, 134, 202];
  if (!cause.startsWith(`node ${pod.node} (box-${pod.node}):`)) return [202];
  const [, code, signal] = /^[^|]*?(?:exited with code (\d+)|killed by (\w+))/.exec(cause) ?? [];
  // A worker that raised and did not exit is stopped, and has whichever code that gives it.
  if (!code && !signal) return [1, 137, 143, 202];
  return [code ? Number(code) : { SIGKILL: 137, SIGABRT: 134 }[signal]];
}

function* judgePod(pod, run) {
  if (pod.bug) yield `a bug: ${pod.name}: ${pod.bug}`;
  if (!pod.hasEnded) return yield `a hang: ${pod.name}`;
  if (pod.killedAt !== undefined) return;
  if (pod.left?.length !== 0) yield `left running: ${pod.name}: ${pod.left ?? "it did not say"}`;
  const isEvicted = pod.evictedAt !== undefined;
  // An eviction may come when the agent has already settled on its code.
  const isLate = run.strikes.some(
    ({ name, node, phase }) =>
      name === "an eviction" && node === pod.node && ["stop", "finish"].includes(phase),
  );
  const codes = [...(isEvicted ? [143] : []), ...(isEvicted && !isLate ? [] : codesFor(pod, run))];
  if (!codes.includes(pod.code))
    yield `a wrong code: ${pod.name}: ${pod.code} instead of ${codes.join(" or ") || "a start"}`;
}

/** The promises that the run has broken. */
export function judge(run) {
  const rounds = roundsOf(run.pods);
  return [
    ...run.pods.flatMap((pod) => [...judgePod(pod, run)]),
    ...rounds.flatMap((round, index) => [
      ...judgeRound(round, situation(round, rounds[index - 1], run), run.plan),
    ]),
    ...judgeTraining(rounds, run),
  ];
}
