// Training apart: a job of several nodes whose workers never form one world.
import { withFix } from "../base/errors.ts";
import type { Log } from "../base/log.ts";
import type { Sampler } from "../stalls/sampler.ts";
import type { Topology } from "../topology/topology.ts";
import type { Launches } from "./launches.ts";

const FIX =
  "give the script alone as the command, as in `trainagent train.py`, so that it gets a launcher; for LLaMA-Factory, set FORCE_TORCHRUN=1";

/** Watches a node's ranks for signs that they train without the other nodes. */
export class ApartWatch {
  private hasJoined = false;
  private hasTrainedAlone = false;
  private readonly nodeCount: number;

  constructor(
    { nodeCount, elastic }: Topology,
    private readonly sampler: Sampler,
    private readonly launches: Launches,
    private readonly log: Log,
  ) {
    this.nodeCount = elastic ? 1 : nodeCount.value;
    sampler.on("polled", () => this.look());
  }

  /** For the job's last lines. */
  sayAtEnd(): void {
    this.look();
    const { hasJoined, hasStayedLocal } = this.launches;
    if (this.hasJoined || hasJoined || !(this.hasTrainedAlone || hasStayedLocal)) return;
    const problem = `the ${this.nodeCount} nodes trained apart, and not as one job`;
    this.log.warning(withFix(problem, hasStayedLocal ? "add --intercept" : FIX));
  }

  private look(): void {
    const ranks = this.sampler.ranks().map(([, each]) => each);
    const worldOf = ({ member: { identity } }: (typeof ranks)[number]): number =>
      identity?.hasGroup ? (identity.worldSize ?? 0) : 0;
    // A world that spans nodes has room for a rank of each.
    const leastWorld = Math.max(this.nodeCount, ranks.length + 1);
    this.hasJoined ||= this.nodeCount === 1 || ranks.some((each) => worldOf(each) >= leastWorld);
    const trains = ranks.find(({ history }) => history.latest?.hasTrained);
    if (this.hasJoined || this.hasTrainedAlone || !trains) return;
    this.hasTrainedAlone = true;
    const world = worldOf(trains) ? `a world of ${worldOf(trains)}` : "no process group";
    const problem = `this node trains alone, with ${world}, although the job has ${this.nodeCount} nodes`;
    // A launch that stayed local has been warned of.
    if (!this.launches.hasStayedLocal) this.log.warning(withFix(problem, FIX));
  }
}
