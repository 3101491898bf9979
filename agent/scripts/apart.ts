// Training apart: a job of several nodes whose workers never form one world.
import { withFix } from "../base/errors.ts";
import type { Log } from "../base/log.ts";
import { HookedProcess } from "../stalls/hooked-process.ts";

const FIX =
  "give the script alone as the command, as in `trainagent train.py`, so that it gets a launcher; for LLaMA-Factory, set FORCE_TORCHRUN=1";

/** Watches a node's ranks for signs that they train without the other nodes. */
export class ApartWatch {
  private hasJoined = false;
  private hasTrainedAlone = false;

  constructor(
    private readonly nodeCount: number,
    private readonly log: Log,
  ) {}

  /** `isExplained` is true where the launch itself has been warned of. */
  note(processes: readonly [rank: number, process: HookedProcess][], isExplained: boolean): void {
    const ranks = processes.map(([, { identity, history }]) => ({
      ...identity,
      hasTrained: history.latest?.hasTrained,
    }));
    // A world that spans nodes has room for a rank of each.
    const spans = ({ worldSize, hasGroup }: (typeof ranks)[number]): boolean =>
      hasGroup && (worldSize ?? 0) >= Math.max(this.nodeCount, ranks.length + 1);
    this.hasJoined ||= this.nodeCount === 1 || ranks.some(spans);
    const trains = ranks.find(({ hasTrained }) => hasTrained);
    if (this.hasJoined || this.hasTrainedAlone || !trains) return;
    this.hasTrainedAlone = true;
    const world = trains.hasGroup ? `a world of ${trains.worldSize}` : "no process group";
    const problem = `this node trains alone, with ${world}, although the job has ${this.nodeCount} nodes`;
    if (!isExplained) this.log.warning(withFix(problem, FIX));
  }

  /** For the job's last lines. */
  sayAtEnd(launches: { hasJoined: boolean; hasStayedLocal: boolean } | undefined): void {
    if (
      this.hasJoined ||
      launches?.hasJoined ||
      !(this.hasTrainedAlone || launches?.hasStayedLocal)
    )
      return;
    const problem = `the ${this.nodeCount} nodes trained apart, and not as one job`;
    this.log.warning(
      withFix(problem, this.hasTrainedAlone && !launches?.hasStayedLocal ? FIX : "add --intercept"),
    );
  }
}
