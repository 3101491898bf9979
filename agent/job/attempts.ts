// The job on this node: check, write the files, meet the peers, train, and if need be start again.

import path from "node:path";
import { EXIT } from "../base/errors.ts";
import { logNotes, withoutRepeats, type Log } from "../base/log.ts";
import { showCommand } from "../base/secrets.ts";
import { formatDuration } from "../base/text.ts";
import { REAL_CLOCK } from "../base/ticker.ts";
import { pause, within } from "../base/waiting.ts";
import { mayRestartHelp, type Cause } from "../blame/cause.ts";
import { summarize } from "../blame/wording.ts";
import { Trainers } from "../checkpoints/trainers.ts";
import type { CheckInput } from "../checks/check.ts";
import { EXIT_CODES } from "../peers/barrier/join.ts";
import type { Plan } from "../plan/plan.ts";
import { policyOf } from "../prepare/barrier-options.ts";
import { plan, probe, readContext, type NodeContext, type Probed } from "../prepare/context.ts";
import { nodeFacts, runPreflight } from "../prepare/preflight.ts";
import { inTime, removeWorkFolder } from "../prepare/work-folder.ts";
import type { Topology } from "../topology/topology.ts";
import { unlessStopped, type Agent } from "./agent.ts";
import { failOnMatch } from "./fail-pattern.ts";
import { PlanFiles } from "./files.ts";
import { InsideView } from "./inside.ts";
import { introduce } from "./introduction.ts";
import { hasBarrier, waitForPeers } from "./join.ts";
import { trainingOptions } from "./launch.ts";
import { runNested, startOuter } from "./nested.ts";
import { reportPath } from "./reports/folder.ts";
import { logStop, StopHistory } from "./reports/stops.ts";
import { writeReport } from "./reports/write.ts";
import { EARLY_MS, HealthyTime, restartDelayMs, runBeforeRestart } from "./restarts.ts";
import { hasRestartLeft, type AttemptConfig } from "./state/leader.ts";
import type { AttemptResult } from "./state/machine.ts";
import { supervise } from "./supervise.ts";

interface Start extends AttemptConfig {
  earnedRestarts: number;
  /** Node 0's address, if the command can't rely on DNS for its name. */
  masterIp?: string;
}

interface Prepared {
  probed: Probed;
  planned: Plan;
  input: CheckInput;
}

export class Attempts {
  private readonly log: Log;
  /** Drops what an earlier attempt has already said. */
  private readonly logOnce: Log;
  private readonly stops = new StopHistory();
  /** How many restarts no longer count, because of --restart-reset. */
  private earnedRestarts = 0;

  constructor(
    private context: NodeContext,
    private readonly topology: Topology,
    private readonly workFolder: string,
    private readonly agent: Agent,
  ) {
    this.log = agent.init.output.log;
    this.logOnce = withoutRepeats(this.log);
  }

  async run(): Promise<number> {
    const { settings, outer } = this.context;
    const code = await (outer ? this.runNested() : this.runUntilDone());
    // After a failure, or where the user chose the place, the files stay to be looked at.
    if (code === EXIT.success && !settings.workDir && !settings.hold.value)
      await removeWorkFolder(this.workFolder);
    return code;
  }

  private async runUntilDone(): Promise<number> {
    let earlyFailures = 0;
    for (let attempt = 0; ; this.context = readContext(this.context)) {
      const prepared = await this.prepare(attempt);
      if (!prepared) return EXIT.stopped;
      const start = await this.meet(prepared, attempt);
      if (typeof start === "number") return start;
      const planned = await this.replan(prepared, start);
      const startedAt = performance.now();
      const { restart, exitCode } = await this.train(planned, prepared.probed, start);
      if (!restart) return exitCode;
      await this.agent.peers.close();
      attempt = start.attempt + 1;
      earlyFailures = performance.now() - startedAt < EARLY_MS ? earlyFailures + 1 : 1;
      const { restartDelay, logDir } = this.context.settings;
      const delayMs = restartDelayMs(restartDelay.value, earlyFailures);
      const when = delayMs > 0 ? `, in ${formatDuration(delayMs)}` : "";
      const used = Math.min(attempt - this.earnedRestarts, start.policy.maxRestarts);
      this.log.warning(`restart ${used} of ${start.policy.maxRestarts}${when}`);
      this.agent.status.enter("waiting");
      const folder = path.resolve(logDir?.value ?? this.workFolder);
      const report = reportPath(folder, this.topology.nodeRank.value, start.attempt);
      await runBeforeRestart(this.context, planned, report, this.agent.init);
      await pause(delayMs, this.agent.init.signals.stop);
    }
  }

  private async runNested(): Promise<number> {
    const { context, log } = this;
    const { planned } = (await this.prepare(0)) ?? {};
    if (!planned) return EXIT.stopped;
    const { beforeRestart, failPattern } = context.settings;
    for (const each of [beforeRestart, failPattern])
      if (each)
        log.warning(`${each.source} has no effect here; give it to the container's own agent`);
    log.info(`starting: ${showCommand(planned.argv)}`);
    return runNested(trainingOptions(context, planned, log), this.agent);
  }

  /** Undefined if the agent is told to stop meanwhile. */
  private async prepare(attempt: number): Promise<Prepared | undefined> {
    const { context, logOnce } = this;
    this.count(attempt);
    this.agent.status.enter("checking");
    const probed = await unlessStopped(probe(context), this.agent.init);
    if (!probed) return undefined;
    const planned = plan(context, this.topology, probed, this.workFolder, this.agent);
    if (!context.outer) logOnce.info(introduce(planned, context.command.line !== undefined));
    logNotes(logOnce, planned.notes);
    const input = await unlessStopped(runPreflight(context, planned, logOnce), this.agent.init);
    if (!input) return undefined;
    // The plan is made again after the barrier, but a fault in writing should show before it.
    await this.writeFiles(context.outer ? planned : { ...planned, hookFolder: undefined });
    return this.agent.init.signals.stop.aborted ? undefined : { probed, planned, input };
  }

  /** Plans again with what the barrier has settled: the attempt, node 0's limits and its address. */
  private async replan(
    { probed }: Prepared,
    { attempt: number, earnedRestarts, policy, masterIp }: Start,
  ): Promise<Plan> {
    const { context, topology, log } = this;
    if (masterIp)
      log.info(`DNS is behind on ${topology.masterAddr.value}, so the command gets ${masterIp}`);
    const maxRestarts = policy.maxRestarts + earnedRestarts;
    const attempt = { number, maxRestarts, watchesForHangs: policy.hangTimeoutMs !== Infinity };
    const run = { attempt, socketKey: this.agent.socketKey };
    const planned = plan(context, { ...topology, masterIp }, probed, this.workFolder, run);
    await this.writeFiles(planned);
    return planned;
  }

  private async writeFiles(planned: Plan): Promise<void> {
    const written = new PlanFiles(planned, this.context, this.logOnce).write();
    const limitMs = this.context.settings.probeTimeout.value;
    await unlessStopped(inTime(written, this.workFolder, limitMs), this.agent.init);
  }

  /** The terms on which the attempt starts, or else the code to exit with. */
  private async meet({ planned, input }: Prepared, attempt: number): Promise<Start | number> {
    const { context, topology, agent, earnedRestarts } = this;
    if (hasBarrier(context, topology)) {
      const barrier = await waitForPeers(
        context,
        planned,
        { attempt, earnedRestarts, facts: nodeFacts(input) },
        agent,
      );
      if (!barrier) return EXIT.stopped;
      if (barrier.type === "end") return EXIT_CODES[barrier.reason];
      return { ...barrier, masterIp: barrier.isDnsBehind ? barrier.masterIp : undefined };
    }
    const policy = policyOf(context);
    // An elastic node knows nothing of the one that prints.
    if (topology.elastic) policy.hangTimeoutMs = Infinity;
    return { attempt, earnedRestarts, policy, names: [topology.nodeName] };
  }

  private async train(planned: Plan, probed: Probed, start: Start): Promise<AttemptResult> {
    const { context, topology, agent, log } = this;
    const { init, status } = agent;
    const { attempt: number, policy } = start;
    this.count(number);
    status.maxRestarts = policy.maxRestarts;
    log.info(`starting${number > 0 ? ` attempt ${number}` : ""}: ${showCommand(planned.argv)}`);

    const startedAt = new Date();
    const node = { nodeRank: topology.nodeRank.value, nodeName: topology.nodeName };
    const options = trainingOptions(context, planned, log);
    options.mayRestart ||= policy.maxRestarts > 0 && policy.restartResetMs !== Infinity;
    const inside = new InsideView(context, probed, planned, start.names, agent);
    const trainers = new Trainers(agent);
    const healthy = new HealthyTime(
      () => 1000 * (inside.progress?.log.current.stall?.seconds ?? 0),
    );
    const countEarnedRestarts = (cause: Cause): number =>
      healthy.before(cause) >= policy.restartResetMs ? number : start.earnedRestarts;
    const config = { ...start, countEarnedRestarts };
    const beforeStop = (): Promise<void> => {
      healthy.end();
      return trainers.beforeStop();
    };
    const files = new PlanFiles(planned, context, this.logOnce);
    files.keep(agent.commandHandlers);
    status.progress = inside.progress;
    const result = await supervise({
      config: { ...config, node, graceMs: context.settings.grace.value },
      links: agent.peers.links,
      progress: inside.progress,
      agreement: inside.agreement,

      startTraining: (callbacks) => {
        const all = { ...options, ...callbacks };
        return failOnMatch(inside.attach(startOuter(all, agent, beforeStop)), all);
      },
      hasProgressPattern: context.settings.progressPattern !== undefined,
      stopSignal: init.signals.stop,
      clock: REAL_CLOCK,
      status,
      log,
    });

    const { cause } = result;
    const record = { ...result, topology, attempt: number, startedAt, findings: inside.findings };
    const folder = context.settings.logDir?.value ?? (cause ? this.workFolder : undefined);
    const torn = await this.stops.connect(result, folder, node.nodeRank);
    if (folder) await writeReport({ ...record, torn }, folder, log);
    await files.release();
    status.isJobFinished = result.isJobFinished;
    status.lastCause = cause ?? status.lastCause;
    // The other nodes wait at the barrier for a restart, so a stuck log reader gets only the grace.
    await within(result.restart ? context.settings.grace.value : Infinity, init.outputPassed());
    inside.close();
    trainers.close(context.settings, inside.progress !== undefined);
    if (!cause) return result;
    logStop(result, torn, log);

    this.earnedRestarts = countEarnedRestarts(cause);
    if (hasRestartLeft(cause, config) && !mayRestartHelp(cause))
      log.warning("the job is not restarted, because it would fail in the same way again");
    log.error(summarize(cause));
    if (result.restart && this.earnedRestarts > start.earnedRestarts)
      log.info(
        `training was healthy for ${formatDuration(healthy.before(cause))}, so the count of restarts begins again`,
      );
    return result;
  }

  private count(attempt: number): void {
    this.agent.status.attempt = this.agent.init.output.fields.attempt = attempt;
  }
}
