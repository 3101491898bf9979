import type { WebSocket } from "ws";
import { range } from "../../base/text.ts";
import { deferred, within } from "../../base/waiting.ts";
import { RETRY_MS } from "../dial.ts";
import type { Link } from "../listener.ts";
import { answersPing, send } from "../wire.ts";
import { duplicate, findConflict, unequalProcesses, type Peer } from "./decisions.ts";
import type { BarrierDecision } from "./messages.ts";

/** The wait after a mismatch. It outlasts a client's pause, so every node that is up calls. */
const GATHER_MS = 4 * RETRY_MS;

interface RosterEvents {
  changed(): void;
  /** Called when all nodes are here. `peers` is in rank order. */
  judge(peers: Peer[], attempt: number): BarrierDecision;
  decided(decision: BarrierDecision): void;
}

interface Member extends Link {
  peer: Peer;
}

/** Node 0's list of who is here. It decides when the job may go, or must end. */
export class Roster {
  /** The ranks whose node was here and has left at least once. */
  readonly ranksThatLeft = new Set<number>();
  readonly everyRankHeard = deferred<undefined>();
  private readonly members = new Map<number, Member>();
  /** Every link of this job, whether or not it holds a rank. */
  private readonly links = new Set<WebSocket>();
  private readonly ranksHeard = new Set([0]);
  /** The nodes whose process count is not node 0's. The job ends even if they leave again. */
  private readonly mismatched: Peer[] = [];
  private pendingTasks = 0;
  private attempt: number;
  private decision: BarrierDecision | undefined;

  constructor(
    private readonly leader: Peer,
    private readonly events: RosterEvents,
  ) {
    this.attempt = leader.attempt;
  }

  get isEmpty(): boolean {
    return this.members.size === 0;
  }

  missing(): number[] {
    return range(this.leader.nodeCount).filter((rank) => rank > 0 && !this.members.has(rank));
  }

  inRankOrder(): Member[] {
    return [...this.members.values()].sort((a, b) => a.peer.nodeRank - b.peer.nodeRank);
  }

  /** Node 0 and the nodes that are here, in rank order. */
  peers(): Peer[] {
    return [this.leader, ...this.inRankOrder().map(({ peer }) => peer)];
  }

  /** Takes in a node of this job, or ends the barrier if that node conflicts with another. */
  async admit(peer: Peer, link: Link): Promise<void> {
    const { socket } = link;
    this.track(peer, socket);
    if (this.decision)
      return this.decision.type === "end" ? send(socket, this.decision) : socket.terminate();

    const decision = findConflict(this.leader, peer);
    if (decision) return this.decide(decision);
    if (peer.nodeRank === 0) return this.decide(duplicate(this.leader, peer));
    send(socket, { type: "waiting", text: "node 0 is here" });
    if (peer.processesPerNode !== this.leader.processesPerNode)
      void this.deferStartUntil(this.endOnMismatch(peer));
    // The highest attempt number is the right one, since a replaced pod starts again from 0.
    this.attempt = Math.max(this.attempt, peer.attempt);
    await this.deferStartUntil(this.assignRank({ ...link, peer }));
  }

  /** The job does not go before `task` has ended. */
  async deferStartUntil(task: Promise<void>): Promise<void> {
    this.pendingTasks++;
    await task;
    this.pendingTasks--;
    if (this.isComplete()) await this.pingAll();
    if (this.isComplete()) this.decide(this.events.judge(this.peers(), this.attempt));
  }

  /** The first decision stands. It goes to all who are here; an end also goes to all who come. */
  decide(decision: BarrierDecision): void {
    if (this.decision) return;
    this.decision = decision;
    // The server is told first, so that it has freed its port before anyone hears "go".
    this.events.decided(decision);
    for (const socket of this.links) send(socket, decision);
  }

  announce(text: string): void {
    if (this.decision) return;
    const news = { type: "waiting", text };
    for (const { socket } of this.members.values()) send(socket, news);
  }

  /** Resolves when all links have closed. A node closes its link once it has the decision. */
  async allHungUp(): Promise<void> {
    await Promise.all(
      [...this.links].map((socket) => new Promise((done) => socket.once("close", done))),
    );
  }

  /** Closes the links. After `go` the members' links stay open, since the job now owns them. */
  dropLinks(): void {
    if (this.decision?.type === "go")
      for (const { socket } of this.members.values()) this.links.delete(socket);
    for (const socket of this.links) socket.terminate();
  }

  private track({ nodeRank }: Peer, socket: WebSocket): void {
    this.links.add(socket);
    socket.once("close", () => {
      this.links.delete(socket);
      if (!this.decision) this.releaseRank(nodeRank, socket);
    });
    if (nodeRank < this.leader.nodeCount) this.ranksHeard.add(nodeRank);
    if (this.ranksHeard.size === this.leader.nodeCount) this.everyRankHeard.resolve(undefined);
  }

  /** Ends the barrier after a wait for more nodes, since two can't tell which one is odd. */
  private async endOnMismatch(peer: Peer): Promise<void> {
    this.mismatched.push(peer);
    await within(GATHER_MS, this.everyRankHeard.promise);
    if (this.decision) return;
    const peers = [...this.peers(), ...this.mismatched];
    const heard = new Map(peers.map((peer) => [peer.nodeRank, peer]));
    this.decide(unequalProcesses(heard, this.leader.nodeCount));
  }

  /** Gives the newcomer its rank. A holder is pinged, as it may be a restarted pod's old link. */
  private async assignRank(newcomer: Member): Promise<void> {
    const rank = newcomer.peer.nodeRank;
    for (let holder = this.members.get(rank); holder; holder = this.members.get(rank)) {
      const isOther = holder.peer.instance !== newcomer.peer.instance;
      if (isOther && (await answersPing(holder.socket))) {
        return this.decide(duplicate(holder.peer, newcomer.peer));
      }
      if (this.decision) return;
      this.evict(holder);
    }
    if (!this.links.has(newcomer.socket)) return;
    this.members.set(rank, newcomer);
    this.events.changed();
  }

  private isComplete(): boolean {
    const areAllHere = this.members.size === this.leader.nodeCount - 1;
    return areAllHere && this.pendingTasks === 0 && !this.decision;
  }

  /** Evicts the nodes that have silently vanished, because the launcher would wait for them. */
  private async pingAll(): Promise<void> {
    const call = async (member: Member): Promise<void> => {
      if (!(await answersPing(member.socket))) this.evict(member);
    };
    await Promise.all([...this.members.values()].map(call));
  }

  private evict({ peer, socket }: Member): void {
    this.releaseRank(peer.nodeRank, socket);
    socket.terminate();
  }

  /** Frees the rank, unless a newer link holds it by now. */
  private releaseRank(rank: number, socket: WebSocket): void {
    if (this.members.get(rank)?.socket !== socket) return;
    this.members.delete(rank);
    this.ranksThatLeft.add(rank);
    this.events.changed();
  }
}
