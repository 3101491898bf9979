import { spawn } from "node:child_process";
import { once } from "node:events";
import net from "node:net";
import { inject, onTestFinished } from "vitest";
import { folder } from "./files.ts";
import { afterIdle } from "./idle.ts";
import { AGENT, SYSTEM_PATH } from "./machine.ts";
import { childrenOf, isRunning, isTreeWorking, killTree } from "./processes.ts";

export { childrenOf, isRunning };

/** What the current test has started. One node's line may have to wait for another node's work. */
const started = new Set();
const isAnyWorking = () => [...started].some(({ pid }) => isTreeWorking(pid));

/** A process in a clean environment. It and its descendants do not outlive the test. */
export function start([program, ...args], { env = {}, cwd = folder() } = {}) {
  const scratch = folder();
  const wholeEnv = {
    PATH: SYSTEM_PATH,
    HOME: scratch,
    TMPDIR: scratch,
    TRAINAGENT_ACCELERATOR: "cpu",
    ...env,
  };
  const child = spawn(program, args, { cwd, env: wholeEnv });
  started.add(child);
  child.once("exit", () => started.delete(child));
  const awaited = new Set();
  const chunks = { stdout: [], stderr: [] };
  const text = (stream) => Buffer.concat(chunks[stream]).toString();
  for (const stream of ["stdout", "stderr"]) {
    child[stream].on("data", (chunk) => {
      chunks[stream].push(chunk);
      child.emit("output");
    });
  }
  const done = once(child, "close").then(([code, signal]) => ({
    code: code ?? signal,
    stdout: text("stdout"),
    stderr: text("stderr"),
    bytes: Buffer.concat(chunks.stdout),
  }));
  onTestFinished(({ task }) => {
    if (child.exitCode === null && child.signalCode === null) killTree(child.pid);
    if (task.result?.state !== "fail") return;
    const tail = text("stdout").slice(-4000) + text("stderr").slice(-6000);
    const waits = [...awaited].map(({ wanted }) => `--- still awaited: ${wanted}\n`);
    console.log(`--- ${args.join(" ")}\n${tail}${waits.join("")}`);
  });

  return {
    child,
    cwd,
    scratch,
    /** Among the agents of all tests, `status` and its kin ask the one whose variables they have. */
    env: wholeEnv,
    done,
    output: () => text("stdout") + text("stderr"),
    signal: (name) => child.kill(name),
    /** Waits until the output has `count` matches, and gives the last. */
    async printed(pattern, count = 1, { idleLimitMs = inject("idleLimitMs") ?? Infinity } = {}) {
      const expression = new RegExp(pattern, "gm");
      const wait = { wanted: `/${expression.source}/${count > 1 ? ` ${count} times` : ""}` };
      let problem;
      const giveUp = (why) => {
        problem = why;
        child.emit("output");
      };
      const cancel = afterIdle(idleLimitMs, isAnyWorking, () =>
        giveUp(`it was idle for ${idleLimitMs / 1000} s`),
      );
      done.finally(() => giveUp("it ended")).catch(() => {});
      awaited.add(wait);
      try {
        for (;;) {
          const match = [...this.output().matchAll(expression)][count - 1];
          if (match) return match;
          if (problem) throw new Error(`${problem} without printing ${wait.wanted}`);
          await once(child, "output");
        }
      } finally {
        cancel();
        awaited.delete(wait);
      }
    },
  };
}

export const startAgent = (args, options?) => start([AGENT, ...args], options);
export const runAgent = (args, options?) => startAgent(args, options).done;
export const exitCodes = (nodes) => Promise.all(nodes.map(async ({ done }) => (await done).code));

// A port stays unbound for seconds after it is handed out, so each vitest worker has its own range.
const PORTS_PER_WORKER = 2000;
const FIRST_PORT = 20_000 + PORTS_PER_WORKER * (Number(process.env.VITEST_POOL_ID ?? 0) % 4);
// Another checkout's tests may be running too.
let portsTried = Math.floor(Math.random() * PORTS_PER_WORKER);

/** Below the ephemeral range, where no outgoing connection can take it meanwhile. */
export async function freePort() {
  for (;;) {
    const port = FIRST_PORT + (portsTried++ % PORTS_PER_WORKER);
    const server = net.createServer().listen(port);
    const isFree = await once(server, "listening").then(
      () => true,
      () => false,
    );
    await new Promise((resolve) => server.close(resolve));
    if (isFree) return port;
  }
}

/** Starts the nodes of one job on loopback. */
export async function loopbackJob(nodeCount) {
  const port = await freePort();
  const node = (rank, args, { env = {}, ...options } = {}) => {
    const job = {
      HOSTNAME: `box-${rank}`,
      RANK: rank,
      WORLD_SIZE: nodeCount,
      MASTER_ADDR: "127.0.0.1",
      MASTER_PORT: port,
    };
    return startAgent(args, { ...options, env: { ...job, ...env } });
  };
  return { port, node };
}
