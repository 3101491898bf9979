import type { Plan } from "../plan/plan.ts";
import type { NodeContext, Probed } from "../prepare/context.ts";
import { ApartWatch } from "../scripts/apart.ts";
import { Interceptor } from "../scripts/interceptor.ts";
import { DeviceMeter } from "../stalls/devices.ts";
import { FindingsLog } from "../stalls/findings.ts";
import { ProgressWatch } from "../stalls/watch.ts";
import { SaveAgreement } from "../stopping/saves/agreement.ts";
import type { Agent } from "./agent.ts";
import type { AttemptRecord } from "./reports/write.ts";
import { Training } from "./training.ts";

/** All that one attempt learns from inside its command: the ranks' progress, and a script's launches. */
export class InsideView {
  /** Absent where the workers have no hook. */
  readonly progress: ProgressWatch | undefined;
  readonly agreement: SaveAgreement;
  private readonly launches: Interceptor | undefined;
  private readonly apart: ApartWatch;

  constructor(
    context: NodeContext,
    probed: Probed,
    planned: Plan,
    names: readonly string[],
    agent: Agent,
  ) {
    const { settings, command } = context;
    const { topology, accelerator, hookFolder, intercepts } = planned;
    const options = {
      settings,
      nodeRank: topology.nodeRank.value,
      nodeCount: topology.nodeCount.value,
      isSingleLaunch: command.line !== undefined,
      names,
      devices: new DeviceMeter(context, accelerator),
    };
    this.progress =
      hookFolder && settings.workerHook.value ? new ProgressWatch(options, agent) : undefined;
    this.agreement = new SaveAgreement(agent.peers, options.nodeRank, names.length);
    this.launches = intercepts ? new Interceptor(context, probed, planned, agent) : undefined;
    this.apart = new ApartWatch(topology.elastic ? 1 : options.nodeCount, agent.init.output.log);
  }

  get findings(): AttemptRecord["findings"] {
    const log = this.progress?.log ?? new FindingsLog();
    const { lastStall, stallCount, stalledSeconds } = log;
    return { stall: lastStall, stallCount, stalledSeconds, slowRanks: log.current.slowRanks };
  }

  attach(training: Training): Training {
    const { progress, launches } = this;
    void training.ended.then(() => launches?.close());
    training.saveSources = {
      hookedRanks: () => progress?.ranks.ranks() ?? [],
      agree: (own) => this.agreement.agree(own),
    };
    if (progress) {
      progress.ranks.onException = (told) => void training.noteException(told);
      progress.ranks.onScriptEnded = (pid, rank) => training.noteScriptEnd(pid, rank);
      progress.ranks.onPolled = () => this.lookForApart();
    }
    return training;
  }

  /** Ends the watch, and logs what belongs into the job's last lines. */
  close(): void {
    this.lookForApart();
    this.progress?.freeze();
    this.apart.sayAtEnd(this.launches);
  }

  private lookForApart(): void {
    this.apart.note(this.progress?.ranks.ranks() ?? [], this.launches?.hasStayedLocal ?? false);
  }
}
