// The job on this node: check, write the files, meet the peers, train, and if need be start again.

import path from "node:path";
import { EXIT } from "../base/errors.ts";
import { logNotes, withoutRepeats, type Log } from "../base/log.ts";
import { safeLines } from "../base/safe.ts";
import { showCommand } from "../base/secrets.ts";
import { formatDuration } from "../base/text.ts";
import { pause, unlessAborted, within } from "../base/waiting.ts";
import { summarize } from "../blame/wording.ts";
import type { CheckInput } from "../checks/check.ts";
import { EXIT_CODES } from "../peers/barrier/join.ts";
import type { Plan } from "../plan/plan.ts";
import { policyOf } from "../prepare/barrier-options.ts";
import { prepareCaches } from "../prepare/caches.ts";
import { plan, probe, readContext, type NodeContext, type Probed } from "../prepare/context.ts";
import { nodeFacts, runPreflight } from "../prepare/preflight.ts";
import { claimShelter, inTime, removeWorkFolder } from "../prepare/work-folder.ts";
import type { Topology } from "../topology/topology.ts";
import { hasTwoReadings } from "../topology/world-size.ts";
import { unlessStopped, type Agent } from "./agent.ts";
import { Attempt, type Terms } from "./attempt.ts";
import { PlanFiles } from "./files.ts";
import { introduce } from "./introduction.ts";
import { hasBarrier, waitForPeers } from "./join.ts";
import { reportPath } from "./reports/folder.ts";
import { logStop, StopHistory } from "./reports/stops.ts";
import { writeReport } from "./reports/write.ts";
import { EARLY_MS, healthyMs, restartDelayMs, runBeforeRestart } from "./restarts.ts";
import type { AttemptResult } from "./state/machine.ts";

interface Prepared {
  probed: Probed;
  planned: Plan;
  input: CheckInput;
}

export class Job {
  private readonly log: Log;
  /** Drops what an earlier attempt has already said. */
  private readonly logOnce: Log;
  private readonly stops = new StopHistory();
  /** How many restarts no longer count, because of --restart-reset. */
  private earnedRestarts = 0;
  private shelter: string | undefined;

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
    const { settings } = this.context;
    const code = await this.runUntilDone().finally(
      () => this.shelter && removeWorkFolder(this.shelter),
    );
    // After a failure, or where the user chose the place, the files stay to be looked at.
    if (code === EXIT.success && !settings.workDir && !settings.hold.value)
      await removeWorkFolder(this.workFolder);
    return code;
  }

  private async runUntilDone(): Promise<number> {
    const { nodeRank, jobId } = this.topology;
    await this.agent.ledger.open(this.context.settings, nodeRank.value, jobId?.value ?? null);
    let earlyFailures = 0;
    for (let attempt = 0; ;) {
      const prepared = await this.prepare(attempt);
      const terms = await this.meet(prepared, attempt);
      if (typeof terms === "number") return terms;
      const startedAt = performance.now();
      const { restart, exitCode } = await this.train(prepared.probed, terms);
      if (!restart) return exitCode;
      await this.agent.peers.close();
      attempt = terms.attempt + 1;
      earlyFailures = performance.now() - startedAt < EARLY_MS ? earlyFailures + 1 : 1;
      const { restartDelay, logDir } = this.context.settings;
      const delayMs = restartDelayMs(restartDelay.value, earlyFailures);
      const when = delayMs > 0 ? `, in ${formatDuration(delayMs)}` : "";
      const used = Math.min(attempt - this.earnedRestarts, terms.policy.maxRestarts);
      this.log.warning(`restart ${used} of ${terms.policy.maxRestarts}${when}`);
      this.agent.status.enter("waiting");
      const folder = path.resolve(logDir?.value ?? this.workFolder);
      const report = reportPath(folder, this.topology.nodeRank.value, terms.attempt);
      await runBeforeRestart(this.context, this.topology, terms.attempt, report, this.agent.init);
      await pause(delayMs, this.agent.init.signals.stop);
      this.context = await unlessStopped(readContext(this.context), this.agent.init);
    }
  }

  private async prepare(attempt: number): Promise<Prepared> {
    const { context, logOnce } = this;
    this.count(attempt);
    this.agent.status.enter("checking");
    const probed = await unlessStopped(probe(context), this.agent.init);
    const planned = plan(context, this.topology, probed, this.workFolder);
    logOnce.info(introduce(planned, context.command.line !== undefined));
    const { nodeCount, worldSizeReading } = this.topology;
    if (worldSizeReading && hasTwoReadings(nodeCount, planned.processesPerNode.value))
      logOnce.info(worldSizeReading);
    logNotes(logOnce, planned.notes);
    const input = await unlessStopped(runPreflight(context, planned, logOnce), this.agent.init);
    if (planned.intercepts && !context.settings.workDir)
      this.shelter ??= await unlessStopped(
        within(context.disk.limitMs, claimShelter(context.env)),
        this.agent.init,
      );
    const caches = prepareCaches(planned.caches, context.disk.limitMs, logOnce);
    if (!(await unlessStopped(caches, this.agent.init)))
      this.context = { ...context, settings: { ...context.settings, cacheDir: undefined } };
    // The plan is made again after the barrier, but a fault in writing should show before it.
    await unlessStopped(this.writeFiles({ ...planned, hookFolder: undefined }), this.agent.init);
    return { probed, planned, input };
  }

  /** Plans again with what the barrier has settled: the attempt, node 0's limits and its address. */
  private replan(probed: Probed, terms: Terms, socketKey: string): Plan {
    const { context, topology, log } = this;
    const { attempt: number, earnedRestarts, policy, masterIp } = terms;
    if (masterIp)
      log.info(`DNS is behind on ${topology.masterAddr.value}, so the command gets ${masterIp}`);
    const maxRestarts = policy.maxRestarts + earnedRestarts;
    const watchesForHangs = policy.hangTimeoutMs !== Infinity;
    const attempt = { number, maxRestarts, watchesForHangs, socketKey, shelter: this.shelter };
    return plan(context, { ...topology, masterIp }, probed, this.workFolder, { attempt });
  }

  private async writeFiles(planned: Plan): Promise<PlanFiles> {
    const files = new PlanFiles(planned, this.context, this.logOnce);
    const limitMs = this.context.settings.probeTimeout.value;
    await unlessAborted(
      inTime(files.write(), this.workFolder, limitMs),
      this.agent.init.signals.stop,
    );
    return files;
  }

  /** The terms on which the attempt starts, or else the code to exit with. */
  private async meet({ planned, input }: Prepared, attempt: number): Promise<Terms | number> {
    const { context, topology, agent, earnedRestarts } = this;
    if (hasBarrier(context, topology)) {
      const own = { attempt, earnedRestarts, facts: nodeFacts(input) };
      const barrier = await waitForPeers(context, planned, own, agent);
      if (!barrier) return EXIT.stopped;
      if (barrier.type === "end") return EXIT_CODES[barrier.reason];
      return { ...barrier, masterIp: barrier.isDnsBehind ? barrier.masterIp : undefined };
    }
    const policy = policyOf(context);
    // An elastic node knows nothing of the one that prints.
    if (topology.elastic) policy.hangTimeoutMs = Infinity;
    return { attempt, earnedRestarts, policy, names: [topology.nodeName] };
  }

  private async train(probed: Probed, terms: Terms): Promise<AttemptResult> {
    const { context, agent, log } = this;
    const { init, status } = agent;
    const attempt = new Attempt(terms, context, agent);
    const planned = this.replan(probed, terms, attempt.socketKey);
    const files = await this.writeFiles(planned);
    this.count(terms.attempt);
    status.maxRestarts = terms.policy.maxRestarts;
    log.info(
      `starting${terms.attempt > 0 ? ` attempt ${terms.attempt}` : ""}: ${showCommand(planned.argv)}`,
    );
    const record = await attempt.train({ plan: planned, probed, files });

    const { cause, restart } = record;
    const folder = context.settings.logDir?.value ?? (cause ? this.workFolder : undefined);
    const torn = await this.stops.findTorn(record, folder, this.topology.nodeRank.value);
    if (folder) await writeReport({ ...record, torn }, folder, log);
    status.isJobFinished = record.isJobFinished;
    status.lastCause = cause ?? status.lastCause;
    // The other nodes wait at the barrier for a restart, so a stuck log reader gets only the grace.
    await within(restart ? context.settings.grace.value : Infinity, init.outputPassed());
    attempt.close();
    const verdict = cause && attempt.judge(cause);
    await agent.ledger.end({ isSuccess: !cause, failure: verdict?.failure ?? null });
    if (!cause) return record;

    this.earnedRestarts = attempt.countEarnedRestarts(cause);
    if (terms.attempt - this.earnedRestarts < terms.policy.maxRestarts && verdict?.obstacle)
      log.warning(`the job is not restarted, because ${verdict.obstacle}`);
    log[attempt.isHarmless(cause) ? "info" : "error"](summarize(cause));
    // The termination message names the cause in either case.
    init.output.lastError = safeLines(summarize(cause));
    if (cause.kind !== "refused") logStop(record, torn, context.settings.saveOnStop.value, log);
    if (restart && this.earnedRestarts > terms.earnedRestarts) {
      const healthy = formatDuration(healthyMs(attempt.noteStop(), cause));
      log.info(`training was healthy for ${healthy}, so the count of restarts begins again`);
    }
    return record;
  }

  private count(attempt: number): void {
    this.agent.status.attempt = this.agent.init.output.fields.attempt = attempt;
  }
}
