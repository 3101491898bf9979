// Runs a plan: starts the pods, strikes each fault when its phase shows, and replaces pods.
import { setTimeout as sleep } from "node:timers/promises";
import { clusterFor } from "./cluster.ts";
import { FAULTS, isHarmful } from "./faults.ts";
import { digestsIn } from "./training.ts";

/** Well above two attempts that each run into a time-out, and below the test's own limit. */
const HANG_MS = 160_000;

const hasReached = (pod, phase) => pod?.attempts.at(-1)?.phases.includes(phase);

function isDue({ name, phase, node }, { pods, current }) {
  const attempts = pods.flatMap((pod) => pod.attempts);
  switch (phase) {
    case "barrier":
      return true;
    case "start-up":
      return FAULTS[name].isOnWorker
        ? hasReached(current[node], phase)
        : current[node]?.attempts.length;
    case "stop":
      return attempts.some((each) => each.announced ?? each.cause ?? each.phases.includes(phase));
    case "restart":
      return attempts.some((each) => each.restarts);
    default:
      return current.every((pod) => hasReached(pod, phase));
  }
}

export async function play(plan) {
  const strikes = [];
  let isOver = false;
  const cluster = await clusterFor(plan, (pod) => {
    const attempt = pod.attempts.at(-1);
    const isRemoved = (pod.killedAt ?? pod.evictedAt) !== undefined;
    if (isOver || !isRemoved || (attempt && attempt.number >= plan.restarts)) return;
    // If all pods are replaced, the attempts count from 0 again.
    cluster.erase("doomed-0");
    cluster.startPod(pod.node);
  });
  const { current, until } = cluster;

  async function strike(fault) {
    await until(() => isDue(fault, cluster));
    if (isOver) return {};
    const [pod, at] = [current[fault.node], cluster.now()];
    const attempt = pod?.attempts.at(-1);
    const result = await FAULTS[fault.name].strike({ ...fault, cluster, pod });
    cluster.note("test", `${result ? "struck" : "missed"}: ${fault.name}, node ${fault.node}`);
    if (!result) return {};
    const struck = { ...fault, at, until: result.over ? Infinity : cluster.now() };
    strikes.push(struck);
    // The workers don't finish this attempt, so an agent that overlooks the fault hangs.
    if (isHarmful(fault) && ["start-up", "training"].includes(fault.phase))
      cluster.touch(`doomed-${attempt?.number}`);
    const over = result.over?.then(() => {
      struck.until = cluster.now();
      cluster.note("test", `over: ${fault.name}, node ${fault.node}`);
    });
    // A fault may outlast the job, and with it the network that it would mend.
    return { over: over?.catch((error) => isOver || fail(error)) };
  }

  const strikeAll = (...phases) =>
    Promise.all(plan.faults.filter(({ phase }) => phases.includes(phase)).map(strike));

  async function direct() {
    const early = cluster.nodes.filter((node) => node !== plan.late);
    early.forEach(cluster.startPod);
    const isWaiting = (pod) => pod.hasWaited && (pod.killedAt ?? pod.evictedAt) === undefined;
    const areWaiting = () => early.every((node) => isWaiting(current[node]));
    await until(areWaiting);
    const atBarrier = await strikeAll("barrier");
    await until(areWaiting);
    cluster.startPod(plan.late);
    await Promise.all([
      strikeAll("stop", "restart"),
      strikeAll("finish").then(() => isOver || cluster.touch("leave")),
      strikeAll("start-up", "training")
        .then((struck) => Promise.all([...atBarrier, ...struck].map(({ over }) => over)))
        .then(() => isOver || cluster.touch("finish")),
    ]);
  }

  let fail;
  const failure = new Promise((_, reject) => (fail = reject));
  const timer = new AbortController();
  direct().catch((error) => isOver || fail(error));
  try {
    await Promise.race([
      until(() => cluster.pods.every((pod) => pod.hasEnded)),
      sleep(HANG_MS, undefined, { signal: timer.signal }),
      failure,
    ]);
  } finally {
    isOver = true;
    timer.abort();
  }
  return { plan, strikes, pods: cluster.pods, log: cluster.log, files: digestsIn(cluster.cwd) };
}
