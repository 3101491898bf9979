/** The agent's own codes. Those from 200 are worth a retry; Kubeflow retries only above 128. */
export const EXIT = {
  success: 0,
  failure: 1,
  usage: 64,
  disagreement: 65,
  internal: 70,
  cannotRun: 126,
  notFound: 127,
  stopped: 143,
  checkFailed: 200,
  peersMissing: 201,
  peerFailed: 202,
  hung: 203,
} as const;

/** A failure that the user can mend. It is shown as its message alone, without a stack. */
export class AgentError extends Error {
  constructor(
    message: string,
    readonly exitCode: number = EXIT.usage,
  ) {
    super(message);
  }
}

/** Leaves a stage in which there is nothing to save, because the agent was told to stop. */
export class Stopped extends AgentError {
  constructor() {
    super("told to stop", EXIT.stopped);
  }
}

const FIX = "  fix: ";

export function withFix(problem: string, fix: string): string {
  return `${problem}\n${FIX}${fix}`;
}

/** Undoes `withFix` on a text that may hold several, since a table shows the two parts apart. */
export function splitFixes(text: string): { problems: string[]; fix: string } {
  const lines = text.split("\n");
  return {
    problems: lines.filter((line) => !line.startsWith(FIX)),
    fix: lines.flatMap((line) => (line.startsWith(FIX) ? line.slice(FIX.length) : [])).join("\n"),
  };
}

export function usageError(problem: string, fix: string): AgentError {
  return new AgentError(withFix(problem, fix));
}

/** Words any thrown value for the log, and picks the exit code that goes with it. */
export function asAgentError(error: unknown): AgentError {
  if (error instanceof AgentError) return error;
  const trace = error instanceof Error ? error.stack : undefined;
  return new AgentError(`a bug in trainagent: ${trace ?? String(error)}`, EXIT.internal);
}

export function errorCode(error: unknown): string | undefined {
  const code = (error as { code?: unknown } | null | undefined)?.code;
  return typeof code === "string" ? code : undefined;
}

const PLAIN_REASONS: Record<string, string> = {
  ENOENT: "no such file or folder",
  EACCES: "permission denied",
  EISDIR: "it is a folder",
  ENOTDIR: "a part of the path is not a folder",
  EROFS: "read-only file system",
  ENOSPC: "no space left on the device",
};

export function reasonOf(error: unknown): string {
  const plain = PLAIN_REASONS[errorCode(error) ?? ""];
  return plain ?? (error instanceof Error ? error.message : String(error));
}

/** Runs a read whose failure is an ordinary answer: a file is absent, or a process is gone. */
export function orUndefined<T>(read: () => T): T | undefined {
  // Collecting a stack that nobody sees would be most of the cost.
  const { stackTraceLimit } = Error;
  Error.stackTraceLimit = 0;
  try {
    return read();
  } catch {
    return undefined;
  } finally {
    Error.stackTraceLimit = stackTraceLimit;
  }
}
