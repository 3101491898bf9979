// What should this script's launcher run? Each asks from its hook, before it has imported anything,
// and a `trainagent` line asks through client.ts.
import path from "node:path";
import { AgentError, asAgentError, EXIT, withFix } from "../base/errors.ts";
import { logNotes, type Log } from "../base/log.ts";
import { showCommand } from "../base/secrets.ts";
import type { Env } from "../base/sourced.ts";
import { within } from "../base/waiting.ts";
import { exitCodeFor, exitCodeOf } from "../blame/cause.ts";
import type { Inquest } from "../blame/inquest.ts";
import { readTypedLaunch, type TypedLaunch } from "../launchers/command.ts";
import { readLauncherLine } from "../launchers/index.ts";
import type { StopSignal } from "../os/signals.ts";
import type { ProcessTable } from "../os/process-table.ts";
import type { Channel } from "../peers/gather.ts";
import type { Plan } from "../plan/plan.ts";
import { plan, type NodeContext, type Probed } from "../prepare/context.ts";
import { writeAtomically } from "../prepare/work-folder.ts";
import { probeInstallation } from "../probe/installation.ts";
import { HOOK_FOLDER } from "../python/files.ts";
import type { RankTable } from "../ranks/table.ts";
import type { Handlers } from "../rpc/requests.ts";
import { variableName } from "../settings/declaration.ts";
import { Disk } from "../settings/disk.ts";
import { EXPORTED } from "../settings/load.ts";
import { toggle } from "../settings/values.ts";
import { runsOneThing } from "./alone.ts";
import { lookUpMaster, type TypedMaster } from "./master.ts";
import { Meeting } from "./meeting.ts";
import { factsOfLaunch, replacePlacement, typedNodeCount, whyApart } from "./placement.ts";
import {
  END_LAUNCH,
  JOB_FACTS,
  LAUNCH,
  pack,
  WORKERS_STARTED,
  type LaunchAnswer,
  type LaunchRequest,
} from "./protocol.ts";

/** Node 0 can't tell alone whether its rank 0 is right. If the others don't come, it runs as typed. */
const LEADER_WAIT_MS = 60_000;
const AS_TYPED: LaunchAnswer = { type: "as-typed" };
/** A forced launch gets the job's master, so its own is not looked up. */
const REPLACED_MASTER: TypedMaster = { addresses: [], isUnknown: false };

export interface LaunchesOptions {
  context: NodeContext;
  probed: Probed;
  plan: Plan;
  /** Writes the job's files again, which a cleaner may have removed during an earlier stage. */
  files: { restore(): Promise<unknown> };
  training: {
    ranks: RankTable;
    inquest: Inquest;
    ended: Promise<unknown>;
    stopLaunch(pid: number, graceMs: number, signal: StopSignal): Promise<void>;
  };
}

export class Launches {
  /** True once a launch has been meant for the whole job. */
  hasJoined = false;
  hasStayedLocal = false;
  private planned = 0;
  private readonly meeting: Meeting;
  private readonly log: Log;

  constructor(
    private readonly job: LaunchesOptions,
    { handlers, channel, log }: { handlers: Handlers; channel: Channel; log: Log },
    processes: ProcessTable,
  ) {
    const { ranks, inquest, ended } = job.training;
    this.log = log;
    const limitMs = job.context.settings.barrierTimeout.value;
    this.meeting = new Meeting(channel, limitMs, log, () => runsOneThing(processes));
    void ended.then(() => this.meeting.close());
    handlers
      .on(JOB_FACTS, async () => {
        await job.files.restore();
        return pack({ settings: job.context.settings, plan: job.plan });
      })
      .on(LAUNCH, (request) =>
        (request.isComplete ? this.noteLine(request) : this.intercept(request)).catch(
          (error: unknown) => {
            const { message, exitCode } = asAgentError(error);
            // The client prints it, and the hook prints nothing.
            if (!request.isComplete) log.error(message);
            return { type: "refused", exitCode, message };
          },
        ),
      )
      .on(WORKERS_STARTED, ({ pid, workers }) => {
        this.hasJoined = true;
        ranks.noteLaunch(pid, workers);
        return null;
      })
      .on(END_LAUNCH, async ({ pid, graceMs, signal, failed }) => {
        const member = failed && ranks.get(failed.pid);
        if (member) ranks.noteEnd(member, failed.status);
        const { failure } = member?.role === "launcher" ? inquest.verdict() : {};
        await job.training.stopLaunch(pid, graceMs, signal);
        if (!failed) return EXIT.stopped;
        return failure ? exitCodeFor(failed.status, failure) : exitCodeOf(failed.status);
      });
  }

  private async noteLine(request: LaunchRequest): Promise<LaunchAnswer> {
    const { intercepts, topology } = this.job.plan;
    const launch = intercepts && (await this.read(request).catch(() => undefined));
    if (launch && typedNodeCount(launch) === topology.nodeCount.value)
      await this.compare(launch, await this.lookUp(launch), "completed");
    return AS_TYPED;
  }

  private async intercept(request: LaunchRequest): Promise<LaunchAnswer> {
    const { argv, env } = request;
    if (!readLauncherLine(argv)?.script.length) return { type: "not-a-launch" };
    await this.job.files.restore();
    const { context, plan: job, probed } = this.job;
    const name = variableName("intercept");
    const own = env[name] === job.env[name] ? undefined : toggle.parse(env[name] ?? "");
    if (own === false || env.LOCAL_RANK !== job.env.LOCAL_RANK) return AS_TYPED;
    const isForced = (own ?? context.settings.intercept?.value) === true;

    // A line that the agent can't read is the launcher's to judge.
    const launch = await (isForced
      ? this.read(request)
      : this.read(request).catch(() => undefined));
    if (!launch) return AS_TYPED;
    if (!isForced && typedNodeCount(launch) !== job.topology.nodeCount.value)
      return this.warnOfOtherCount(launch);
    const master = isForced ? REPLACED_MASTER : await this.lookUp(launch);
    if (!(await this.compare(launch, master, isForced ? "forced" : "typed"))) return AS_TYPED;

    const { command, topology, replaced } = replacePlacement(
      launch,
      job,
      isForced,
      master.isUnknown,
    );
    const disk = new Disk(request.cwd, context.disk.limitMs);
    const installation = await probeInstallation(launch.command.line, env, disk);
    const settings = { ...context.settings, hostfilePath: undefined };
    const ofLaunch = { ...context, command, env, disk, settings };
    // The clean-up removes no other folder than the hook's.
    const launchFolder = path.join(job.workFolder, HOOK_FOLDER, `launch-${this.planned++}`);
    const run = { attempt: job.attempt, launchFolder };
    const planned = plan(ofLaunch, topology, { ...probed, installation }, job.workFolder, run);
    for (const each of replaced) this.log.info(each);
    logNotes(this.log, planned.notes);
    this.log.info(`completed the script's launch: ${showCommand(planned.argv)}`);
    return this.complete(planned, env);
  }

  private async read({ argv, env, cwd }: LaunchRequest): Promise<TypedLaunch | undefined> {
    return readTypedLaunch(argv, this.job.context.settings, env, cwd);
  }

  private async lookUp(launch: TypedLaunch): Promise<TypedMaster> {
    const master = await lookUpMaster(launch, this.job.plan.topology);
    if (master.warning) this.log.warning(master.warning);
    return master;
  }

  private warnOfOtherCount(launch: TypedLaunch): LaunchAnswer {
    const { name } = launch.command.line.launcher;
    const typedCount = typedNodeCount(launch);
    const nodeCount = this.job.plan.topology.nodeCount.value;
    this.hasStayedLocal ||= typedCount === 1;
    if (typedCount === 1) this.log.warning(whyApart(name, nodeCount));
    if (typedCount > 1) {
      const problem = `the script started ${name} for ${typedCount} nodes, but the job has ${nodeCount}`;
      this.log.warning(withFix(problem, "add --intercept, so that it gets the job's own count"));
    }
    return AS_TYPED;
  }

  /** Compares a launch for the whole job with the other nodes'. True if its line must be completed. */
  private async compare(
    launch: TypedLaunch,
    master: TypedMaster,
    line: "typed" | "forced" | "completed",
  ): Promise<boolean> {
    const { topology } = this.job.plan;
    const typed = factsOfLaunch(launch, topology, master);
    const replaced = {
      canOnlyHang: true,
      port: String(topology.masterPort.value),
      rendezvousId: null,
    };
    const facts = line === "forced" ? { ...typed, ...replaced } : typed;
    const isRight =
      !facts.canOnlyHang && (facts.rank ?? topology.nodeRank.value) === topology.nodeRank.value;
    this.hasJoined = true;
    const meeting = this.meeting.attend(facts, isRight);
    const mayBeWrong =
      !isRight || facts.rendezvousId !== null || (facts.rank === 0 && line === "typed");
    if (!mayBeWrong) return false;

    const outcome = await within(isRight ? LEADER_WAIT_MS : Infinity, meeting);
    if (outcome?.missing && !isRight) {
      const problem = `${outcome.missing} did not start this launch`;
      throw new AgentError(withFix(problem, "see that node's log"), EXIT.peersMissing);
    }
    const needsCompletion = outcome?.needCompletion ?? !isRight;
    if (needsCompletion || !outcome?.otherIds) return needsCompletion;
    const problem = `the nodes' launches have different rendezvous ids: ${outcome.otherIds}`;
    const fix = "give every node the same --rdzv_id, or none";
    if (outcome.isCertain)
      throw new AgentError(withFix(`${problem}, so they would never meet`, fix), EXIT.disagreement);
    this.log.warning(withFix(`${problem}. They meet only if each node also starts the other`, fix));
    return false;
  }

  private async complete({ argv, env, files }: Plan, before: Env): Promise<LaunchAnswer> {
    for (const file of Object.values(files)) await writeAtomically(file);
    const changes = Object.fromEntries(
      Object.entries(env).filter(([name, value]) => before[name] !== value),
    );
    // A launcher whose line is complete must not ask again.
    return { type: "completed", argv, env: { ...changes, [EXPORTED.launchers]: "" } };
  }
}
