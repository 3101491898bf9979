// Real processes to measure, each with the time at which every line of its output came.
import { spawn } from "node:child_process";
import { EventEmitter, once } from "node:events";
import { mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { createServer, type AddressInfo } from "node:net";
import os from "node:os";
import path from "node:path";
import { createInterface } from "node:readline";
import { orUndefined } from "../agent/base/errors.ts";
import { range } from "../agent/base/text.ts";

export const AGENT = path.resolve("dist/trainagent");
export const WORKER = path.resolve("bench/worker.py");
export const COLLECTIVE = path.resolve("bench/collective.py");
const launchers = process.env.LAUNCHERS_DIR ?? `${os.homedir()}/.cache/trainagent/launchers`;
export const TORCH_BIN = `${launchers}/torch/bin`;

/** For a script that uses transformers, Lightning or accelerate. */
export const WORKLOADS = {
  PATH: `${launchers}/workloads/bin:/usr/bin:/bin`,
  HF_HUB_OFFLINE: 1,
  HF_HUB_DISABLE_TELEMETRY: 1,
  // Without it, transformers can't resume on several CPU ranks.
  ACCELERATE_TORCH_DEVICE: "cpu",
};

export const scratch = mkdtempSync(path.join(os.tmpdir(), "trainagent-bench-"));
const running = new Set<Run>();
process.on("exit", () => {
  for (const each of running) each.kill();
  rmSync(scratch, { recursive: true, force: true });
});

export type Variables = Record<string, string | number>;

export class Run {
  readonly startedAt = performance.now();
  readonly endedAt: Promise<number>;
  readonly pid: number;
  private readonly lines: { text: string; at: number }[] = [];
  private readonly events = new EventEmitter();

  constructor([program = "", ...args]: readonly string[], variables: Variables = {}) {
    const env = {
      PATH: `${TORCH_BIN}:/usr/bin:/bin`,
      HOME: scratch,
      TMPDIR: scratch,
      GLOO_SOCKET_IFNAME: "lo",
      OMP_NUM_THREADS: "1",
    };
    const own = Object.entries(variables).map(([name, value]) => [name, String(value)] as const);
    const child = spawn(program, args, {
      cwd: scratch,
      env: { ...env, ...Object.fromEntries(own) },
    });
    this.pid = child.pid ?? NaN;
    running.add(this);
    for (const input of [child.stdout, child.stderr]) {
      createInterface({ input }).on("line", (text) => {
        this.lines.push({ text, at: performance.now() });
        this.events.emit("news");
      });
    }
    child.on("close", () => running.delete(this) && this.events.emit("news"));
    this.endedAt = once(child, "exit").then(() => performance.now());
  }

  /** When the `count`th line that matches was printed. */
  async printed(pattern: RegExp, count = 1): Promise<{ text: string; at: number }> {
    for (;;) {
      const line = this.lines.filter(({ text }) => pattern.test(text))[count - 1];
      if (line) return line;
      if (!running.has(this)) {
        const output = this.lines.map(({ text }) => text).join("\n");
        throw new Error(`it ended without printing ${String(pattern)}:\n${output}`);
      }
      await once(this.events, "news");
    }
  }

  /** The lines so far. */
  matching(pattern: RegExp): string[] {
    return this.lines.map(({ text }) => text).filter((text) => pattern.test(text));
  }

  kill(): void {
    if (running.has(this)) killTree(this.pid);
  }

  /** A field of /proc/PID/status, in MiB. */
  memory(field: "VmRSS" | "VmHWM" = "VmRSS"): number {
    return Number(new RegExp(`${field}:\\s*(\\d+)`).exec(this.proc("status"))?.[1]) / 1024;
  }

  /** The CPU time of all its threads. */
  cpuMs(): number {
    return readdirSync(`/proc/${this.pid}/task`)
      .map((thread) => Number.parseInt(this.proc(`task/${thread}/schedstat`)) / 1e6)
      .reduce((sum, each) => sum + each);
  }

  proc(file: string): string {
    return readFileSync(`/proc/${this.pid}/${file}`, "utf8");
  }
}

function killTree(pid: number): void {
  const children = orUndefined(() => readFileSync(`/proc/${pid}/task/${pid}/children`, "utf8"));
  orUndefined(() => process.kill(pid, "SIGKILL"));
  for (const child of children?.match(/\d+/g) ?? []) killTree(Number(child));
}

export async function killAll(runs: readonly Run[]): Promise<void> {
  for (const each of runs) each.kill();
  await Promise.all(runs.map(({ endedAt }) => endedAt));
}

export async function freePort(): Promise<number> {
  const server = createServer().listen(0);
  await once(server, "listening");
  const { port } = server.address() as AddressInfo;
  await once(server.close(), "close");
  return port;
}

export type StartNode = (rank: number) => Run;

export async function agents(
  nodeCount: number,
  args: string[],
  variables: Variables = {},
): Promise<StartNode> {
  const job = { WORLD_SIZE: nodeCount, MASTER_ADDR: "127.0.0.1", MASTER_PORT: await freePort() };
  return (rank) => new Run([AGENT, ...args], { ...job, RANK: rank, ...variables });
}

export async function torchruns(
  nodeCount: number,
  script = [WORKER],
  variables: Variables = {},
): Promise<StartNode> {
  const meeting = [`--nnodes=${nodeCount}`, `--master_port=${await freePort()}`];
  return (rank) => new Run(["torchrun", ...meeting, `--node_rank=${rank}`, ...script], variables);
}

/** Two nodes, of which node 0 hosts the rendezvous. */
export async function elasticTorchruns(
  maxRestarts: number,
  script: string[],
  variables: Variables = {},
): Promise<StartNode> {
  const meeting = ["--rdzv_backend=c10d", `--rdzv_endpoint=127.0.0.1:${await freePort()}`];
  // With a store that the attempts share, gloo finds the dead workers' addresses after a restart.
  const own = { ...variables, TORCH_DISABLE_SHARE_RDZV_TCP_STORE: 1 };
  return (rank) => {
    const options = [
      "--nnodes=2",
      `--max_restarts=${maxRestarts}`,
      `--rdzv_conf=is_host=${rank === 0}`,
    ];
    return new Run(["torchrun", ...options, ...meeting, "--local_addr=127.0.0.1", ...script], own);
  };
}

/** When the last of them printed `started`. */
export async function allStarted(nodes: readonly Run[]): Promise<number> {
  const lines = await Promise.all(nodes.map((node) => node.printed(/^started/)));
  return Math.max(...lines.map(({ at }) => at));
}

/** Gives the time of the deed. */
export async function killWorkerOf(node: Run | undefined): Promise<number> {
  const line = await node?.printed(/^started/);
  process.kill(Number(line?.text.split(" ")[1]), "SIGKILL");
  return performance.now();
}

export const startAll = (start: StartNode, nodeCount: number): Run[] => range(nodeCount).map(start);
