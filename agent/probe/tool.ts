import { execa } from "execa";
import { orUndefined } from "../base/errors.ts";
import { safe } from "../base/safe.ts";
import type { Env } from "../base/sourced.ts";
import { formatDuration, lines } from "../base/text.ts";
import { within } from "../base/waiting.ts";
import { Disk } from "../settings/disk.ts";
import { findProgram } from "./programs.ts";

const MAX_OUTPUT_BYTES = 4_000_000;

export interface ToolRun {
  name: string;
  /** Both streams: vendors' tools print errors on either. */
  output: string;
  exitCode: number | undefined;
  /** Set when the tool did not end by itself with code 0. */
  failure: string | undefined;
}

/** Undefined when the tool is not installed. */
export type RunTool = (name: string, ...args: string[]) => Promise<ToolRun | undefined>;

/** Runs each distinct command line once, however many callers ask for it. */
export function toolRunner(env: Env, timeoutMs: number): RunTool {
  const runs = new Map<string, Promise<ToolRun | undefined>>();
  return (name, ...args) => {
    const key = [name, ...args].join("\0");
    const run = runs.get(key) ?? runTool(name, args, env, new Disk(".", timeoutMs));
    runs.set(key, run);
    return run;
  };
}

export async function runTool(
  name: string,
  args: string[],
  env: Env,
  disk: Disk,
): Promise<ToolRun | undefined> {
  const failure = `did not answer within ${formatDuration(disk.limitMs)}`;
  const silent = { name, output: "", exitCode: undefined, failure };
  const program = await findProgram(name, env, disk).catch(() => "silent" as const);
  if (program === "silent") return silent;
  if (!program) return undefined;
  const subprocess = execa(program.path, args, {
    env,
    cwd: disk.cwd,
    extendEnv: false,
    stdin: "ignore",
    all: true,
    reject: false,
    detached: true,
    maxBuffer: MAX_OUTPUT_BYTES,
  });
  const result = await finishOrKill(subprocess, disk.limitMs);
  if (!result) return silent;
  const { exitCode, signal, code, failed } = result;
  const ending = `ended with ${signal ?? code ?? `exit code ${exitCode}`}`;
  return { name, output: result.all, exitCode, failure: failed ? ending : undefined };
}

/** The result of a detached process. If it takes too long, its group is killed and there is none. */
export async function finishOrKill<T>(
  subprocess: Promise<T> & { pid?: number },
  timeoutMs: number,
): Promise<T | undefined> {
  const { pid } = subprocess;
  const result = await within(timeoutMs, subprocess);
  // The kill is not awaited: a process that is stuck in a driver can't die.
  if (!result && pid !== undefined) orUndefined(() => process.kill(-pid, "SIGKILL"));
  return result;
}

export function describeFailure({ name, output, failure }: ToolRun): string {
  const said = safe(lines(output).slice(0, 3).join(" | "));
  return `${name} ${failure ?? "listed no device in a known form"}${said && `: ${said}`}`;
}
