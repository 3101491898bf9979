// A job whose agents run the real supervising code and the real roster, in a made-up world of pods,
// links, trainings and clocks. One seed gives one order of events.
import { EventEmitter } from "node:events";
import { deferred } from "../../../agent/base/waiting.ts";
import { judgeRestart } from "../../../agent/job/restart-rules.ts";
import { StatusStore } from "../../../agent/job/status-store.ts";
import { supervise } from "../../../agent/job/supervise.ts";
import { makeHello, EMPTY_IDENTITY } from "../../../agent/peers/barrier/messages.ts";
import { Roster } from "../../../agent/peers/barrier/roster.ts";
import { randomFrom } from "../../support/random.ts";

const GRACE_MS = 8000;
const BARRIER_TIMEOUT_MS = 120_000;
const END_OF_TIME_MS = 3_600_000;
const SILENT = { info() {}, warning() {}, error() {} };

export const FAULTS = [
  "fail",
  "fail-for-good",
  "evict",
  "kill",
  "hang",
  "reset",
  "cut",
  "long-cut",
  "sever",
];

export class Simulation {
  now = 0;
  /** Every agent that ever ran, replacements included. */
  agents = [];
  /** For each go: its attempt, and the agents that started training on it. */
  starts = [];
  faults = [];
  #queue = [];
  #pods = [];
  #waiting = new Set();

  constructor(seed, kinds = FAULTS, maxFaults = 3) {
    const random = (this.random = randomFrom(seed));
    this.nodeCount = 1 + random(5);
    this.policy = { maxRestarts: random(3), peerTimeoutMs: 60_000, hangTimeoutMs: 90_000 };
    for (let rank = 0; rank < this.nodeCount; rank++)
      this.after(random(3000), () => this.#boot(rank));
    // Faults come close together as often as far apart, since that is where orders differ.
    let at = 3000 + random(30_000);
    for (let count = random(maxFaults + 1); count > 0; count--) {
      const [kind, rank] = [kinds[random(kinds.length)], random(this.nodeCount)];
      this.after(at, () => this.#strike(kind, this.#pods[rank]));
      at += random([10, 3000, 40_000][random(3)]);
    }
  }

  after(delay, action) {
    const at = this.now + delay;
    this.#queue.splice(this.#queue.findLastIndex((each) => each.at <= at) + 1, 0, { at, action });
  }

  async run() {
    while (this.#queue.length > 0 && this.now < END_OF_TIME_MS) {
      const { at, action } = this.#queue.shift();
      this.now = at;
      await action();
      // The next tick comes when every promise that the action has settled has run its course.
      await new Promise(process.nextTick);
    }
    return this;
  }

  #boot(rank) {
    const agent = { rank, attempt: 0, run: undefined, code: undefined, results: [] };
    this.agents.push((this.#pods[rank] = agent));
    return this.#meet(agent);
  }

  #exit(agent, code) {
    agent.code = code;
    this.#waiting.delete(agent);
    if ([143, "killed"].includes(code) && this.random(4) > 0)
      this.after(this.random(40_000), () => this.#boot(agent.rank));
  }

  async #meet(agent) {
    this.#waiting.add(agent);
    const { attempt } = agent;
    this.after(BARRIER_TIMEOUT_MS, () => {
      if (this.#waiting.has(agent) && agent.attempt === attempt) this.#exit(agent, 201);
    });

    const here = [...this.#waiting].sort((a, b) => a.rank - b.rank);
    if (here[0].rank !== 0) return;
    const { nodeCount } = this;
    const hello = ({ rank, attempt }) =>
      makeHello({ ...EMPTY_IDENTITY, nodeRank: rank, nodeCount, attempt }, `agent ${rank}`);
    let go;
    const roster = new Roster(hello(here[0]), {
      changed() {},
      judge: (_, attempt) => ({ type: "go", attempt }),
      decided: (decision) => (go = decision),
    });
    await roster.deferStartUntil(Promise.resolve());
    for (const peer of here.slice(1)) {
      const socket = Object.assign(new EventEmitter(), {
        send() {},
        ping: () => socket.emit("pong"),
      });
      await roster.admit(hello(peer), { socket });
    }
    if (go) this.#begin(here, go.attempt);
  }

  #begin(agents, attempt) {
    const start = {
      attempt,
      agents,
      runs: [],
      links: agents.map(() => ({ downUntil: 0, dueAt: 0, epoch: 0 })),
    };
    this.starts.push(start);
    const workMs = 20_000 + this.random(60_000);
    for (const agent of agents) {
      this.#waiting.delete(agent);
      agent.attempt = attempt;
      agent.run = start.runs[agent.rank] = this.#train(agent, start, workMs + this.random(9000));
    }
  }

  #train(agent, start, workMs) {
    const run = {
      start,
      state: "training",
      hungAt: undefined,
      failure: undefined,
      knowsOfFailure: false,
    };
    const isCurrent = () => agent.run === run && agent.code === undefined;
    const skew = this.random(10 ** 9);
    const [ended, failing, stopper] = [deferred(), deferred(), new AbortController()];
    let listener;
    run.tell = (event) => {
      if (!isCurrent()) return;
      run.knowsOfFailure ||= Boolean(event.message?.cause) || event.message?.stage === "stopping";
      listener(event);
    };
    run.evict = () => stopper.abort();
    run.noticeFailure = () => {
      if (!isCurrent()) return;
      run.knowsOfFailure = true;
      failing.resolve(run.failure);
    };
    run.end = (exitCode) => {
      run.state = "ended";
      run.knowsOfFailure ||= Boolean(run.failure);
      if (isCurrent()) ended.resolve({ exitCode, failure: run.failure });
    };
    // The survey on node 0 finds a hang once every node that still trains is in it.
    const survey = ({ endedNodes, onTimeout }) => {
      if (!isCurrent() || run.isOver) return;
      const quietMs = ({ hungAt = this.now }) => this.now - hungAt;
      const training = start.runs.filter((_, rank) => !endedNodes().has(rank));
      const idleMs = Math.min(...training.map(quietMs));
      if (idleMs >= this.policy.hangTimeoutMs) onTimeout({ clock: "output", idleMs, nodes: [] });
      this.after(4000, () => survey({ endedNodes, onTimeout }));
    };
    const progress = {
      lead: (events) => this.after(0, () => survey(events)),
      end: () => (run.isOver = true),
      sampler: { sinceCollectiveMs: () => Infinity, samples() {} },
    };
    const training = {
      ended: ended.promise,
      failing: failing.promise,
      stop: () => {
        run.stops = (run.stops ?? 0) + 1;
        if (run.state === "ended") return;
        run.state = "stopping";
        this.after(this.random(GRACE_MS), () => run.end(run.failure?.status ?? 143));
      },
    };
    const after = (delay, call) => {
      let isCancelled = false;
      this.after(delay + this.random(20), () => !isCancelled && isCurrent() && call());
      return () => (isCancelled = true);
    };
    const names = start.agents.map(({ rank }) => `box-${rank}`);
    const node = (run.node = { nodeRank: agent.rank, nodeName: names[agent.rank] });
    void supervise({
      config: {
        ...{ attempt: start.attempt, policy: this.policy, names, node, graceMs: GRACE_MS },
        mayRestartHelp: (cause) => !judgeRestart(cause).obstacle,
      },
      ledger: { flush() {}, onRefusal() {} },
      links: {
        listen: (onEvent) => (listener = onEvent),
        send: (message, to) => this.#send(start, agent.rank, message, to),
        redial() {},
      },
      training,
      progress,
      stopSignal: stopper.signal,
      clock: { now: () => this.now + skew, after },
      status: new StatusStore(),
      log: SILENT,
    }).then((result) => this.#finish(agent, run, result));
    this.after(workMs, () => run.state === "training" && run.hungAt === undefined && run.end(0));
    return run;
  }

  #finish(agent, run, result) {
    agent.results.push({ ...result, run, stateThen: run.state });
    run.result = result;
    this.#hangUp(agent);
    if (!result.restart) return this.#exit(agent, result.exitCode);
    agent.attempt++;
    this.after(this.random(2000), () => agent.code === undefined && this.#meet(agent));
  }

  #hangUp(agent) {
    const { start } = agent.run;
    agent.run = undefined;
    for (const to of this.#neighbours(start, agent.rank))
      this.#carry(start, agent.rank, to, { type: "link-closed", nodeRank: agent.rank });
  }

  #neighbours(start, rank) {
    return rank === 0 ? start.agents.slice(1).map((each) => each.rank) : [0];
  }

  #send(start, from, message, only) {
    const event = { type: "message", nodeRank: from, message };
    for (const to of only === undefined ? this.#neighbours(start, from) : [only])
      this.#carry(start, from, to, event);
  }

  /** In order, as TCP does. A cut holds messages back, and a reset loses them. */
  #carry(start, from, to, event) {
    const link = start.links[from || to];
    const { epoch } = link;
    if (link.isReset) return;
    link.dueAt = Math.max(link.dueAt, link.downUntil, this.now + 1 + this.random(40));
    if (link.dueAt < END_OF_TIME_MS)
      this.after(link.dueAt - this.now, () => link.epoch === epoch && start.runs[to].tell(event));
  }

  #strike(kind, agent) {
    if (!agent || agent.code !== undefined) return;
    const { run, rank } = agent;
    if (!run) return kind === "evict" ? this.#exit(agent, 143) : undefined;
    const { start } = run;
    const link = start.links[rank];
    const isOfLink = ["reset", "cut", "long-cut", "sever"].includes(kind);
    if (isOfLink ? rank === 0 || link.isReset : run.state !== "training") return;
    this.faults.push({ kind, rank, start });

    if (kind.startsWith("fail")) this.#fail(run, 42, kind === "fail" ? null : "disk-full");
    if (kind === "evict") run.evict();
    if (kind === "hang") for (const each of start.runs) each.hungAt ??= this.now;
    if (kind === "cut") link.downUntil = Math.max(link.downUntil, this.now + this.random(15_000));
    // One end may have given up by the time that the other hears from it again.
    if (kind === "long-cut")
      link.downUntil = Math.max(link.downUntil, this.now + 54_000 + this.random(8000));
    if (kind === "sever") link.downUntil = Infinity;
    if (kind === "reset") this.#reset(start, rank);
    if (kind === "kill") {
      this.#hangUp(agent);
      this.#exit(agent, "killed");
    }
    // The others may be in a collective, and may well report their secondary failure before the cause does.
    if (kind.startsWith("fail") || kind === "kill")
      for (const other of start.runs.filter(() => this.random(2)))
        this.after(this.random(60), () => this.#fail(other, 1, "peer-gone"));
  }

  #fail(run, status, signature) {
    if (run.state !== "training" || run.failure) return;
    run.failure = { kind: "failed", ...run.node, rank: 0, status, lines: [], signature };
    // A launcher may be slow to notice, and then the failure comes to light only with the stop.
    this.after(this.random(4) === 0 ? 1500 : 0, run.noticeFailure);
    run.state = "failing";
  }

  #reset(start, rank) {
    const link = start.links[rank];
    const tellBoth = (type) => {
      start.runs[0].tell({ type, nodeRank: rank });
      start.runs[rank].tell({ type, nodeRank: 0 });
    };
    [link.isReset, link.epoch] = [true, link.epoch + 1];
    tellBoth("link-closed");
    this.after(this.random(6000), () => {
      const areBothThere = [0, rank].every((each) => start.agents[each].run === start.runs[each]);
      if (!areBothThere || link.downUntil > this.now) return;
      link.isReset = false;
      tellBoth("link-opened");
    });
  }
}
