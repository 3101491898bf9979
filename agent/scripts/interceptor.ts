// Answers the launchers that a script starts. Each asks from its hook, before it has imported anything.
import path from "node:path";
import * as v from "valibot";
import { AgentError, asAgentError, EXIT, orUndefined, withFix } from "../base/errors.ts";
import { logNotes, type Log } from "../base/log.ts";
import { showCommand } from "../base/secrets.ts";
import { formatDuration } from "../base/text.ts";
import { pause, within } from "../base/waiting.ts";
import type { Agent } from "../job/agent.ts";
import { readTypedLaunch, type TypedLaunch } from "../launchers/command.ts";
import { readLauncherLine } from "../launchers/index.ts";
import { RETRY_MS } from "../peers/dial.ts";
import type { Plan } from "../plan/plan.ts";
import { plan, type NodeContext, type Probed } from "../prepare/context.ts";
import { writeAtomically } from "../prepare/work-folder.ts";
import { probeInstallation } from "../probe/installation.ts";
import { toolRunner } from "../probe/tool.ts";
import type { Method } from "../rpc/requests.ts";
import { count } from "../rpc/schemas.ts";
import { variableName } from "../settings/declaration.ts";
import { EXPORTED } from "../settings/load.ts";
import { toggle } from "../settings/values.ts";
import { hostMeetings, MEET, NO_MORE_LAUNCHES, type Outcome } from "./meeting.ts";
import {
  factsOfLaunch,
  replacePlacement,
  typedNodeCount,
  whyApart,
  type LaunchFacts,
} from "./placement.ts";

/** Node 0 can't tell alone whether its rank 0 is right. If the others don't come, it runs as typed. */
const LEADER_WAIT_MS = 60_000;
const FIRST_WARNING_MS = 30_000;

const answer = v.variant("type", [
  v.object({ type: v.picklist(["not-a-launch", "as-typed"]) }),
  v.object({ type: v.literal("refused"), exitCode: count }),
  v.object({
    type: v.literal("completed"),
    argv: v.array(v.string()),
    env: v.record(v.string(), v.string()),
  }),
]);
type Answer = v.InferOutput<typeof answer>;

const request = v.object({
  argv: v.array(v.string()),
  cwd: v.string(),
  env: v.record(v.string(), v.string()),
});
type Request = v.InferOutput<typeof request>;

const LAUNCH: Method<Request, Answer> = {
  name: "launch",
  params: request,
  result: answer,
  timeoutMs: 0,
};
const AS_TYPED: Answer = { type: "as-typed" };

export class Interceptor {
  /** True once a launch has been meant for the whole job. */
  hasJoined = false;
  hasStayedLocal = false;
  private launches = 0;
  private readonly over = new AbortController();
  private readonly log: Log;

  constructor(
    private readonly context: NodeContext,
    private readonly probed: Probed,
    private readonly job: Plan,
    private readonly agent: Agent,
  ) {
    this.log = agent.init.output.log;
    if (agent.peers.isLeader) hostMeetings(agent.peers.handlers, job.topology.nodeCount.value);
    agent.commandHandlers.on(LAUNCH, (request) =>
      this.answer(request).catch((error: unknown) => {
        const { message, exitCode } = asAgentError(error);
        this.log.error(message);
        return { type: "refused", exitCode };
      }),
    );
  }

  /** Called when the command has ended, so that no other node waits for a launch of this one. */
  close(): void {
    this.over.abort();
    void this.agent.peers.ask(0, NO_MORE_LAUNCHES, { nodeRank: this.job.topology.nodeRank.value });
  }

  private async answer(request: Request): Promise<Answer> {
    const { argv, env } = request;
    if (!readLauncherLine(argv)?.script.length) return { type: "not-a-launch" };
    const { topology } = this.job;
    const name = variableName("intercept");
    const own = env[name] === this.job.env[name] ? undefined : toggle.parse(env[name] ?? "");
    if (own === false || env.LOCAL_RANK !== this.job.env.LOCAL_RANK) return AS_TYPED;
    // A nested agent has completed its line already, so that one is only compared.
    const isNested = env[EXPORTED.jobFile] !== this.job.jobFile;
    const isForced = !isNested && (own ?? this.context.settings.intercept?.value) === true;

    const read = (): TypedLaunch | undefined =>
      readTypedLaunch(argv, this.context.settings, env, request.cwd);
    const launch = isForced ? read() : orUndefined(read);
    // A line that the agent can't read is the launcher's to judge.
    if (!launch) return AS_TYPED;
    const nodeCount = typedNodeCount(launch);
    if (!isForced && nodeCount !== topology.nodeCount.value) {
      if (!isNested) this.warnOfOtherCount(launch, nodeCount);
      return AS_TYPED;
    }

    this.hasJoined = true;
    const number = this.launches++;
    const typed = factsOfLaunch(launch, topology);
    const facts = isForced ? { ...typed, canOnlyHang: true } : typed;
    const isRight =
      !facts.canOnlyHang && (facts.rank ?? topology.nodeRank.value) === topology.nodeRank.value;
    const meeting = this.meet(number, facts, isRight);
    const mayBeWrong = !isRight || facts.rendezvousId !== null || (facts.rank === 0 && !isNested);
    if (!mayBeWrong) return AS_TYPED;

    const outcome = await within(isRight ? LEADER_WAIT_MS : Infinity, meeting);
    if (outcome?.missing && !isRight) {
      const problem = `${outcome.missing} did not start this launch`;
      throw new AgentError(withFix(problem, "see that node's log"), EXIT.peersMissing);
    }
    if (!isNested && (outcome ? outcome.needCompletion : !isRight))
      return this.complete(launch, request, number, isForced);
    if (!outcome?.otherIds || outcome.needCompletion) return AS_TYPED;
    const problem = `the nodes' launches have different rendezvous ids, and would never meet: ${outcome.otherIds}`;
    throw new AgentError(
      withFix(problem, "give every node the same --rdzv_id, or none"),
      EXIT.disagreement,
    );
  }

  private warnOfOtherCount({ command: { line } }: TypedLaunch, typedCount: number): void {
    const { name } = line.launcher;
    const nodeCount = this.job.topology.nodeCount.value;
    this.hasStayedLocal ||= typedCount === 1;
    if (typedCount === 1) this.log.warning(whyApart(name, nodeCount));
    if (typedCount > 1) {
      const problem = `the script started ${name} for ${typedCount} nodes, but the job has ${nodeCount}`;
      this.log.warning(withFix(problem, "add --intercept, so that it gets the job's own count"));
    }
  }

  /** Resolves once all nodes have come, or some never will. Undefined if node 0 can't be asked. */
  private async meet(
    number: number,
    facts: LaunchFacts,
    isRight: boolean,
  ): Promise<Outcome | undefined> {
    const { peers } = this.agent;
    const nodeRank = this.job.topology.nodeRank.value;
    const startedAt = performance.now();
    for (let warnAtMs = FIRST_WARNING_MS; !this.over.signal.aborted;) {
      const outcome = await peers.ask(0, MEET, { nodeRank, number, facts });
      const waitedMs = performance.now() - startedAt;
      if (outcome?.otherScripts && !outcome.missing)
        this.log.warning(`the nodes launch different scripts: ${outcome.otherScripts}`);
      if (outcome?.willNeverCome && isRight)
        this.log.warning(
          `the command of ${outcome.missing} has ended without launch ${number + 1}`,
        );
      const isLate = waitedMs >= this.context.settings.barrierTimeout.value;
      if (isLate || (outcome && (!outcome.missing || outcome.willNeverCome))) return outcome;
      if (waitedMs >= warnAtMs) {
        warnAtMs *= 4;
        this.log.warning(
          `launch ${number + 1} has waited ${formatDuration(waitedMs)} for ${outcome?.missing ?? "node 0"}`,
        );
      }
      // Node 0 refuses at once while it has not yet started its own command.
      if (!outcome) await pause(RETRY_MS, this.over.signal);
    }
    return undefined;
  }

  private async complete(
    launch: TypedLaunch,
    { env }: Request,
    number: number,
    isForced: boolean,
  ): Promise<Answer> {
    const { context, job, log } = this;
    const { command, topology, replaced } = replacePlacement(launch, job, isForced);
    const run = toolRunner(env, context.settings.probeTimeout.value);
    const installation = await probeInstallation(launch.command.line, env, run);
    // Its files go where the attempt's own clean-up finds them.
    const folder = path.join(job.hookFolder ?? "", `launch-${number}`);
    const settings = { ...context.settings, hostfilePath: undefined };
    const inner = { attempt: job.attempt, socketKey: this.agent.socketKey, isInner: true };
    const planned = plan(
      { ...context, command, env, settings },
      topology,
      { ...this.probed, installation },
      folder,
      inner,
    );
    for (const file of Object.values(planned.files)) await writeAtomically(file);

    for (const each of replaced) log.info(each);
    logNotes(log, planned.notes);
    log.info(`completed the script's launch: ${showCommand(planned.argv)}`);
    // The hook and the job file stay those of the job.
    const isKept = (name: string): boolean =>
      ["PYTHONPATH", EXPORTED.pythonPath, EXPORTED.jobFile].includes(name);
    const changes = Object.entries(planned.env).filter(
      ([name, value]) => env[name] !== value && !isKept(name),
    );
    return { type: "completed", argv: planned.argv, env: Object.fromEntries(changes) };
  }
}
