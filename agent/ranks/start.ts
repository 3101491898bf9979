import { asAgentError, type AgentError } from "../base/errors.ts";
import type { Env } from "../base/sourced.ts";
import { readLauncherLine } from "../launchers/index.ts";
import { startChild, type Child } from "../os/child.ts";
import type { Libc } from "../os/libc.ts";
import type { Streams } from "../output/streams.ts";
import type { RankTable } from "./table.ts";

export interface StartOptions {
  argv: readonly string[];
  env: Env;
  /** Without a launcher, the command runs once for each of these, with its variables added. */
  workers?: readonly Env[];
}

/** Starts the command, or each worker, and enters it in the table. No child's status rejects. */
export function startCommand(
  { argv, env, workers }: StartOptions,
  { ranks, streams, libc }: { ranks: RankTable; streams: Streams; libc: Libc | undefined },
  onError: (rank: number | null, error: AgentError) => void,
): Child[] {
  return (workers ?? [undefined]).map((own) => {
    const rank = own && Number(own.RANK);
    const { descriptors, pipes, tails } = streams.open(rank);
    const child = startChild(argv, {
      ...descriptors,
      env: { ...env, ...own },
      libc,
      ownSession: true,
    });
    for (const pipe of pipes) pipe.closeWriteEnd();
    const role = own ? "worker" : readLauncherLine(argv) ? "launcher" : "command";
    const facts = own && { rank, isTold: true, output: tails };
    const member = child.pid === undefined ? undefined : ranks.noteStart(child.pid, role, facts);
    // A command that can't be started fails like any other, so that the rest are stopped in order.
    const status = child.status.catch((thrown: unknown) => {
      const error = asAgentError(thrown);
      onError(rank ?? null, error);
      return error.exitCode;
    });
    if (member) void status.then((code) => ranks.noteEnd(member, code));
    return { ...child, status };
  });
}
