import { readFileSync } from "node:fs";
import { parseEnviron } from "../base/bytes.ts";
import { AgentError, EXIT, orUndefined, withFix } from "../base/errors.ts";
import { nameNodes } from "../base/rank-groups.ts";
import type { Env } from "../base/sourced.ts";
import { STATUS, type Status } from "../job/status.ts";
import { jobWide, type JobAnswer, type Query } from "../peers/gather.ts";
import { askAgent, listAgents } from "../rpc/sockets.ts";

/** The status of the agent in this container that the caller most likely means. */
export async function findAgent(env: Env): Promise<Status> {
  const { listed, candidates } = listAgents();
  const answers = await Promise.all(candidates.map((pid) => askAgent(pid, STATUS, null)));
  const [chosen] = answers
    .filter((each) => each !== undefined)
    .sort((a, b) => idleRank(a) - idleRank(b) || envDistance(a, env) - envDistance(b, env));
  if (chosen) return chosen;

  const [mute] = listed;
  throw new AgentError(
    mute !== undefined
      ? withFix(
          `the agent with pid ${mute} does not answer`,
          "run this as the job's user or as root, and see whether the agent is stopped or starved",
        )
      : withFix("no agent runs in this container", "run this in the job's pod, with kubectl exec"),
    EXIT.failure,
  );
}

/** Asks the whole job through the agent with that pid. */
export async function askJob<P, R, W>(
  pid: number,
  query: Query<P, R, W>,
  params: P,
): Promise<JobAnswer<W>> {
  const answer = await askAgent(pid, jobWide(query, 3), params);
  if (answer) return answer;
  const problem = `the agent with pid ${pid} did not answer for its job`;
  throw new AgentError(
    withFix(problem, "see whether it still runs, with trainagent status"),
    EXIT.failure,
  );
}

export const describeSilence = (silentNodes: number[]): string[] =>
  silentNodes.length > 0 ? [`${nameNodes(silentNodes)} did not answer`] : [];

export const NO_RANKS =
  "no worker reports: none runs yet, it is not Python, or it runs without the hook (--no-worker-hook, python -I, or a PYTHONPATH that a script replaced)";

/** An agent that was started by hand matters more than the idle one that is PID 1. */
const idleRank = ({ phase }: Status): number => ["holding", "idle"].indexOf(phase);

/** Among several nodes on one machine, the caller means the one whose variables it has. */
function envDistance({ pid }: Status, env: Env): number {
  const theirs = orUndefined(() => parseEnviron(readFileSync(`/proc/${pid}/environ`))) ?? {};
  return Object.entries(env).filter(([name, value]) => theirs[name] !== value).length;
}
