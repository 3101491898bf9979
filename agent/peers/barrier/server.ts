// The barrier on node 0, which listens on the master port until all nodes are there.
//
//   node 1                  node 0                     node 2
//     hello --------------->  |
//     <--- waiting (for 2)    |  <------------------- hello
//     <--- ping, pong ------> | <--- ping, pong ----->     is everyone still alive?
//                             |  compares the nodes, and frees the port for the launcher
//     <------------------ go  |  go ----------------->     the links stay open
//
// A conflict, a failed node or the time-out sends `end` in the place of `go`, to latecomers too.
import { isIP } from "node:net";
import { reasonOf, usageError, withFix } from "../../base/errors.ts";
import { greatest } from "../../base/lists.ts";
import { safeLines } from "../../base/safe.ts";
import { aborted, deferred, pause, within } from "../../base/waiting.ts";
import { RETRY_MS } from "../dial.ts";
import { MasterResolver } from "../dns/resolver.ts";
import { LeaderLinks } from "../links.ts";
import { listen, type Link, type Listener } from "../listener.ts";
import { sendLast } from "../wire.ts";
import { connectToLeader } from "./call.ts";
import type { BarrierLinks, BarrierResult } from "./client.ts";
import {
  failed,
  failedAgreement,
  jobOf,
  timedOut,
  whoIs,
  whyOtherJob,
  type Peer,
} from "./decisions.ts";
import {
  HEARTBEAT_MS,
  MAX_WARNINGS,
  readHello,
  type BarrierContext,
  type BarrierDecision,
  type End,
} from "./messages.ts";
import { MissingNodes, WRONG_TOKEN } from "./missing.ts";
import { Roster } from "./roster.ts";
import { WaitLog } from "./wait-log.ts";

const UPDATE_DELAY_MS = 200;
const HANG_UP_MS = 1000;
/** The wait for latecomers. It outlasts a client's pause, so all that are up hear the reason. */
const LATECOMERS_MS = 8 * RETRY_MS;
// Not every cache of "no such name" has a way round it, so node 0 asks late and seldom.
const OWN_LOOKUP_DELAY_MS = 3000;
const PEER_LOOKUP_EVERY_MS = 10_000;
const MAX_WARNINGS_LOGGED = 10;

export class BarrierServer {
  private readonly roster: Roster;
  private readonly missingNodes: MissingNodes;
  private readonly waitLog: WaitLog;
  private readonly decision = deferred<BarrierDecision>();
  private readonly links: LeaderLinks;
  private readonly warnings = new Set<string>();
  private listeningSince = 0;
  private listener: Listener | undefined;
  private portError: string | undefined;
  private pendingUpdate: NodeJS.Timeout | undefined;

  constructor(private readonly context: BarrierContext) {
    const { hello, hosts } = context;
    this.links = new LeaderLinks(context.handlers);
    // Updates are sent less often in a large job, since each one goes to every node.
    const delayMs = Math.max(UPDATE_DELAY_MS, hello.nodeCount);
    this.roster = new Roster(hello, {
      changed: () => (this.pendingUpdate ??= setTimeout(() => this.publishWait(), delayMs)),
      judge: (peers, attempt) => this.judge(peers, attempt),
      decided: (decision) => this.finish(decision),
    });
    this.missingNodes = new MissingNodes(hello.nodeCount, hosts, this.roster.ranksThatLeft);
    this.waitLog = new WaitLog(context, this.describeWait());
  }

  /** Logs the decision at once, and resolves when the other nodes have been told too. */
  async run(): Promise<BarrierResult | undefined> {
    const { hello, timeoutMs, signal } = this.context;
    const heartbeat = setInterval(() => this.publishWait(), HEARTBEAT_MS);
    let result: BarrierResult | undefined;
    try {
      if (hello.failure !== null) this.roster.decide(failed(hello));
      const failure = this.openPort().then(() => aborted(signal));
      void this.explainLongWait();
      const heard = await within(timeoutMs, Promise.race([this.decision.promise, failure]));
      if (!heard && signal.aborted) return undefined;
      const decision = heard ?? (await this.timeOut());
      this.waitLog.logDecision(decision);
      if (decision.type === "end")
        await Promise.race([this.broadcastEnd(decision), aborted(signal)]);
      result = decision.type === "go" ? { ...decision, ...this.handOver() } : decision;
      return result;
    } finally {
      clearInterval(heartbeat);
      clearTimeout(this.pendingUpdate);
      this.waitLog.stop();
      this.listener?.close();
      this.roster.dropLinks();
      if (result?.type !== "go") void this.links.close();
    }
  }

  private async timeOut(): Promise<BarrierDecision> {
    await Promise.race([this.decision.promise, this.missingNodes.askDns(this.roster.missing())]);
    this.roster.decide(timedOut(this.context, this.describeWait(), "absent"));
    return this.decision.promise;
  }

  private judge(peers: Peer[], attempt: number): BarrierDecision {
    const { hello, policy, compare } = this.context;
    const { failures, warnings } = compare(peers.map(({ facts }) => facts));
    if (failures.length > 0) return failedAgreement(failures);
    return {
      type: "go",
      attempt,
      earnedRestarts: greatest(peers.map(({ earnedRestarts }) => earnedRestarts)),
      policy,
      leaderName: hello.name,
      isDnsBehind: peers.some(({ isDnsBehind }) => isDnsBehind),
      reconnect: this.links.reconnect,
      warnings: warnings.slice(0, MAX_WARNINGS).map((each) => safeLines(each)),
    };
  }

  private handOver(): BarrierLinks {
    const members = this.roster.inRankOrder();
    for (const member of members) this.links.adopt(member.peer.nodeRank, member);
    const names = this.roster.peers().map(({ name }) => name);
    return { links: this.links, names, masterIp: members[0]?.ownAddress };
  }

  private finish(decision: BarrierDecision): void {
    if (decision.type === "go") this.listener?.close();
    this.waitLog.stop();
    this.decision.resolve(decision);
  }

  private async broadcastEnd(decision: End): Promise<void> {
    const { hello, timeoutMs } = this.context;
    const allHeard = this.roster.everyRankHeard.promise;
    if (hello.failure !== null) await within(timeoutMs, allHeard);
    else if (["disagreement", "peer-failed"].includes(decision.reason) && this.listener)
      await within(LATECOMERS_MS, allHeard);
    await within(HANG_UP_MS, this.roster.allHungUp());
  }

  /** Tries until the port is free: a dying worker or another node 0 on this machine may hold it. */
  private async openPort(): Promise<void> {
    const { hello, masterPort, token, signal } = this.context;
    for (let tries = 0; !signal.aborted; tries++) {
      this.listener = await listen(masterPort, {
        key: token,
        expectedPeers: hello.nodeCount,
        read: readHello,
        admit: (peer, link) => this.admit({ ...peer, address: link.address }, link),
        refused: (peer, address) => {
          this.missingNodes.noteWrongToken(peer.nodeRank);
          this.warnOnce(`turned away ${whoIs({ ...peer, address })}: ${WRONG_TOKEN}`);
        },
      }).catch((error: unknown) => {
        throw usageError(
          `cannot listen on port ${masterPort}: ${reasonOf(error)}`,
          "choose another --master-port, above 1023",
        );
      });
      if (this.context.signal.aborted) return this.listener?.close();
      this.listeningSince = performance.now();
      this.portError = this.listener ? undefined : `port ${masterPort} is held by another process`;
      if (tries === 0) void this.detectSecondLeader();
      this.publishWait();
      if (this.listener)
        return this.roster.deferStartUntil(this.links.openReconnectPort(token, hello.nodeCount));
      await pause(RETRY_MS, signal);
    }
  }

  private admit(peer: Peer, link: Link): void {
    const { hello } = this.context;
    // The start is put off until all nodes that were waiting have called, so a surplus one is seen.
    const heardAllAt = this.listeningSince + Math.min(2 * RETRY_MS, peer.waitedMs);
    const restMs = heardAllAt - performance.now();
    if (restMs > 0 && peer.attempt === 0) void this.roster.deferStartUntil(pause(restMs));
    if (peer.instance === hello.instance)
      return sendLast(link.socket, { type: "yourself", text: "" });
    const text = whyOtherJob(hello, peer);
    if (text === undefined) return void this.roster.admit(peer, link);
    if (peer.job !== hello.job) {
      this.warnOnce(
        `turned away ${whoIs(peer)} of ${jobOf(peer)}: this is ${jobOf(hello)}. ` +
          "If they are one job, give them one --job-id",
      );
    }
    sendLast(link.socket, { type: "turned-away", text });
  }

  /** Looks for another node 0 at the master's address, since nobody calls a second node 0. */
  private async detectSecondLeader(): Promise<void> {
    const { hello, masterAddr, signal } = this.context;
    if (this.listener && !isIP(masterAddr)) {
      if (masterAddr.split(".")[0] === hello.name.split(".")[0]) return;
      await pause(OWN_LOOKUP_DELAY_MS, signal);
    }
    const master = new MasterResolver(masterAddr, hello.nodeCount);
    while (!signal.aborted && this.roster.isEmpty) {
      const result = await connectToLeader(this.context, master);
      if (result.type === "yourself") return;
      if (result.type === "end") return this.roster.decide(result);
      await pause(4 * RETRY_MS, signal);
    }
  }

  private async explainLongWait(): Promise<void> {
    const { signal } = this.context;
    await pause(PEER_LOOKUP_EVERY_MS, signal);
    while (!signal.aborted) {
      await this.missingNodes.askDns(this.roster.missing());
      this.publishWait();
      await pause(PEER_LOOKUP_EVERY_MS, signal);
    }
  }

  private describeWait(): string {
    const missing = this.missingNodes.describe(this.roster.missing());
    if (!this.portError) return missing;
    const fix = "if another job on this machine has that port, give this one its own --master-port";
    return withFix(`${this.portError}, so nobody can arrive; ${missing}`, fix);
  }

  private publishWait(): void {
    clearTimeout(this.pendingUpdate);
    this.pendingUpdate = undefined;
    const text = this.describeWait();
    this.waitLog.update(text);
    this.roster.announce(text);
  }

  private warnOnce(text: string): void {
    if (this.warnings.has(text) || this.warnings.size >= MAX_WARNINGS_LOGGED) return;
    this.warnings.add(text);
    this.context.log.warning(text);
  }
}
