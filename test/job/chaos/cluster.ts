// The pods of one seed, each with the agent as PID 1, and a record of what they say.
import fs from "node:fs";
import { createInterface } from "node:readline";
import { ranksUpTo } from "../../support/faults.ts";
import { fileWith, folder } from "../../support/files.ts";
import { AGENT, fixture, launcherEnv } from "../../support/machine.ts";
import { asPid1 } from "../../support/pods.ts";
import { GRACE_S, PEER_TIMEOUT_S } from "./faults.ts";
import { addressOf, bridgedNetwork, MASTER_PORT } from "./network.ts";
import { readTraining } from "./training.ts";

const argumentsFor = ({ launcher, restarts, hasHook, isInSave, flaws = [] }) => [
  ...(launcher === "torchrun" ? ["--launcher", launcher] : []),
  ...["--max-restarts", restarts, "--grace", GRACE_S],
  ...["--peer-timeout", PEER_TIMEOUT_S, "--barrier-timeout", 30],
  ...(hasHook ? ["--stall-timeout", 10, "--auto-resume"] : ["--no-worker-hook"]),
  fixture("chaos/train.py"),
  ...(isInSave ? ["in-save"] : []),
  ...flaws,
];

function orFalse(action) {
  try {
    return action();
  } catch {
    // The process has ended meanwhile.
    return false;
  }
}

/** The process that has the number `inner` in the pod whose PID 1 is `init`. */
function outerPid(init, inner) {
  const namespaceOf = (pid) => fs.readlinkSync(`/proc/${pid}/ns/pid`);
  const [namespace, isInner] = [namespaceOf(init), new RegExp(`^NSpid:.*\\t${inner}$`, "m")];
  const matches = (pid) =>
    namespaceOf(pid) === namespace && isInner.test(fs.readFileSync(`/proc/${pid}/status`, "utf8"));
  return Number(fs.readdirSync("/proc").find((pid) => orFalse(() => matches(pid))));
}

/** Adds what a line says to the pod's record. */
function read(pod, line, at) {
  const attempt = pod.attempts.at(-1);
  const said = /\[trainagent\] (?:\w+: (?=first cause|restart \d))?(.*)/.exec(line)?.[1] ?? "";
  const [start, worker] = [
    /^starting(?: attempt (\d+))?: /.exec(said),
    /at (\S+): worker (\w+) (\d+) (\d+)$/.exec(line),
  ];
  if (said) pod.hasSpoken = true;
  if (said.startsWith("waiting")) pod.hasWaited = true;
  if (said.includes("a bug")) pod.bug = said;
  if (line.startsWith("left: ")) pod.left = JSON.parse(line.slice("left: ".length));
  if (start)
    pod.attempts.push({ number: Number(start[1] ?? 0), startedAt: at, phases: [], saves: [] });
  if (worker) {
    // The two streams may overtake each other, but not by as long as Python takes to start.
    attempt.phases.push(worker[1]);
    attempt.inside = { token: worker[2], worker: worker[3], launcher: worker[4] };
  }
  if (!attempt) return;
  readTraining(attempt, line);
  if (line.includes("the evaluation has failed")) attempt.hasFailedSideJob = true;
  if (said.startsWith("stopping: ")) attempt.announced ??= said.slice("stopping: ".length);
  if (/^restart \d/.test(said)) attempt.restarts = true;
  if (said.startsWith("first cause: "))
    Object.assign(attempt, { cause: said.slice("first cause: ".length), endedAt: at });
  else if (attempt.cause && line.startsWith("  | ")) attempt.cause += line;
}

export async function clusterFor(plan, onPodEnd) {
  const [network, cwd] = [await bridgedNetwork(plan.nodeCount), folder()];
  const nodes = ranksUpTo(plan.nodeCount);
  const hosts = nodes.map((node) => `${addressOf(node)} box-${node}\n`).join("");
  const mounts = `mount --bind ${fileWith(`127.0.0.1 localhost\n${hosts}`)} /etc/hosts
    mount --bind ${fileWith("nameserver 127.0.0.1\n")} /etc/resolv.conf`;
  const [pods, current, log] = [[], nodes.map(() => undefined), []];
  const [began, waiters] = [performance.now(), new Set()];
  const now = () => (performance.now() - began) / 1000;
  let orders = 0;

  function note(who, text) {
    log.push(`${now().toFixed(2).padStart(6)} ${who.padEnd(7)} ${text}`);
    for (const waiter of waiters) waiter();
  }

  function startPod(node) {
    const env = {
      ...launcherEnv("torch"),
      GLOO_SOCKET_IFNAME: "eth0",
      PYTHONDONTWRITEBYTECODE: "",
      NODE_OPTIONS: `--require ${JSON.stringify(fixture("chaos/leftovers.cjs"))}`,
      TRAINAGENT_RESTART_DELAY: 0,
      HOSTNAME: `box-${node}`,
      RANK: node,
      WORLD_SIZE: plan.nodeCount,
      MASTER_ADDR: addressOf(0),
      MASTER_PORT,
    };
    const setUp = `${mounts}\necho box-${node} >/proc/sys/kernel/hostname`;
    const { enter } = network.machines[node];
    const init = asPid1([AGENT, ...argumentsFor(plan)], { cwd, env, enter, setUp });
    const inside = () =>
      !pod.hasEnded && !pod.attempts.at(-1)?.cause && pod.attempts.at(-1)?.inside;
    const pod = {
      node,
      name: `node ${node}${"'".repeat(pods.filter((each) => each.node === node).length)}`,
      attempts: [],
      pid: init.pid,
      // PID 1 can't hear a signal before it has loaded.
      signal: (name) => pod.hasSpoken && !pod.hasEnded && orFalse(() => init.signal(name)),
      signalInside: (whom, name) =>
        inside() && orFalse(() => process.kill(outerPid(init.pid(), inside()[whom]), name)),
      order: (word) => inside() && touch(`${inside().token}.${orders++}.${word}`),
      remove(signal) {
        if (!pod.signal(signal)) return false;
        if (signal === "SIGKILL") pod.killedAt ??= now();
        else pod.evictedAt ??= now();
        return true;
      },
    };
    for (const input of [init.child.stdout, init.child.stderr]) {
      createInterface({ input }).on("line", (line) => {
        read(pod, line, now());
        if (line) note(pod.name, line);
      });
    }
    void init.done.then(({ code }) => {
      Object.assign(pod, { code, hasEnded: true });
      onPodEnd(pod);
      note(pod.name, `has ended with ${code}`);
    });
    pods.push(pod);
    current[node] = pod;
  }

  function touch(name) {
    fs.writeFileSync(`${cwd}/${name}`, "");
    return true;
  }

  return {
    cwd,
    network,
    nodes,
    /** Every pod that there has been, and each node's latest. */
    pods,
    current,
    log,
    now,
    note,
    startPod,
    touch,
    erase: (name) => fs.rmSync(`${cwd}/${name}`, { force: true }),
    /** Tries the condition again after every line of output. */
    until: (condition) =>
      new Promise((resolve) => {
        const waiter = () => condition() && waiters.delete(waiter) && resolve(true);
        waiters.add(waiter);
        waiter();
      }),
  };
}
