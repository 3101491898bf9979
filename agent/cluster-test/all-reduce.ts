import { createInterface } from "node:readline";
import { execa } from "execa";
import { safe, type SafeText } from "../base/safe.ts";
import type { Env } from "../base/sourced.ts";
import { formatDuration } from "../base/text.ts";
import { deferred, within } from "../base/waiting.ts";
import { decode, parse } from "../rpc/schemas.ts";
import { TOKEN_VARIABLE } from "../settings/load.ts";
import script from "./all_reduce.py?raw";
import {
  CLEAN_UP_MS,
  roundResult,
  type NodeInfo,
  type Round,
  type RoundResult,
} from "./messages.ts";

const MARK = "trainagent answers ";
const DEVICES = { nccl: "cuda", hccl: "npu", gloo: "cpu" };

const OVERRIDES = {
  // Only its log tells which network NCCL took.
  NCCL_DEBUG: "INFO",
  NCCL_DEBUG_SUBSYS: "INIT",
  NCCL_DEBUG_FILE: "",
  // These describe the whole job, and would mislead a group of two nodes.
  NCCL_COMM_ID: undefined,
  RANK_TABLE_FILE: undefined,
  // torch_npu is for the workers to load, after the fork.
  TORCH_DEVICE_BACKEND_AUTOLOAD: "0",
  OMP_NUM_THREADS: "1",
  [TOKEN_VARIABLE]: undefined,
};

/** This node's running all_reduce.py. It takes one request at a time, and is killed as a probe is. */
export class AllReduceProcess {
  private readonly requests: NodeJS.WritableStream;
  /** Resolves once Python has ended or hung, so that no late answer is taken for a later one. */
  private readonly broken = deferred<RoundResult>();
  private answer = deferred<RoundResult>();
  private network: SafeText | undefined;
  /** The last error that a library printed. It may be the only sign of why a worker died or hung. */
  private lastErrorLine = "";

  constructor(python: string, backend: NodeInfo["backend"], env: Env) {
    const subprocess = execa(python, ["-u", "-c", script, MARK, DEVICES[backend], backend], {
      env: { ...env, ...OVERRIDES },
      extendEnv: false,
      all: true,
      buffer: false,
      reject: false,
      detached: true,
    });
    this.requests = subprocess.stdin;
    createInterface(subprocess.all).on("line", (line) => this.read(line));
    void subprocess.then(({ signal, code, exitCode }) => {
      const how = signal ?? code ?? `exit code ${exitCode}`;
      this.broken.resolve(this.explained({ error: safe(`${python} ended with ${how}`) }));
    });
  }

  /** Resolves once PyTorch is imported. Call it straight after the constructor. */
  async loaded(timeoutMs: number): Promise<RoundResult> {
    const answer = await this.nextAnswer(timeoutMs);
    if (answer.error !== undefined) this.broken.resolve(answer);
    return answer;
  }

  openStore(port: number, seconds: number): Promise<RoundResult> {
    return this.request({ type: "store", port, seconds });
  }

  async runRound(round: Round & { host: string; processes: number }): Promise<RoundResult> {
    return { ...(await this.request({ type: "round", ...round })), network: this.network };
  }

  private request(request: { type: string; port: number; seconds: number }): Promise<RoundResult> {
    this.lastErrorLine = "";
    this.requests.write(`${JSON.stringify(request)}\n`);
    return this.nextAnswer(1000 * request.seconds + CLEAN_UP_MS);
  }

  private async nextAnswer(timeoutMs: number): Promise<RoundResult> {
    this.answer = deferred();
    const answer = await within(
      timeoutMs,
      Promise.race([this.broken.promise, this.answer.promise]),
    );
    if (answer) return answer;
    this.broken.resolve({
      error: safe(`Python did not answer within ${formatDuration(timeoutMs)}`),
    });
    return this.broken.promise;
  }

  private read(line: string): void {
    if (line.startsWith(MARK)) {
      const answer = parse(roundResult, decode(line.slice(MARK.length)));
      if (answer) this.answer.resolve(this.explained(answer));
    } else if (line.includes("NCCL INFO")) {
      const network = /Using network (.+)/.exec(line)?.[1]?.trim();
      if (network) this.network = safe(network);
    } else if (/error|NCCL WARN/i.test(line)) {
      this.lastErrorLine = safe(line.trim());
    }
  }

  private explained(answer: RoundResult): RoundResult {
    if (answer.error === undefined || !this.lastErrorLine) return answer;
    return {
      ...answer,
      error: safe(`${safe(answer.error)}; it printed: ${this.lastErrorLine}`, Infinity),
    };
  }
}
