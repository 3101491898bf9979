// Node 0's script for the test: each node alone, all together, and then pairs.
import type { Log } from "../base/log.ts";
import { groupRanks, type Group } from "../base/rank-groups.ts";
import { plural, range } from "../base/text.ts";
import type { Channel } from "../peers/gather.ts";
import type { Method } from "../rpc/requests.ts";
import {
  NODE_INFO,
  RESULT,
  roundOf,
  type NodeInfo,
  type RoundResult,
  type Round,
  type ClusterResult,
} from "./messages.ts";
import { pairRounds, type Trial } from "./pairs.ts";

/** The results of all the rounds. */
export interface Evidence {
  /** What each node said of itself, by rank. */
  infos: (NodeInfo | undefined)[];
  /** The fit nodes by their workers, the usual kind first. Only that kind takes part. */
  kinds: Group[];
  lost: ReadonlySet<number>;
  storeError?: string;
  alone: Trial[];
  /** The trial of all nodes that passed alone. */
  together?: Trial;
  pairs: Trial[];
  /** By node, what NCCL used to reach the others. */
  networks: Map<number, string>;
}

export class Rounds {
  private readonly networks = new Map<number, string>();
  /** The nodes that once failed to answer. */
  private readonly lost = new Set<number>();
  private rounds = 0;
  private processes = 0;
  private storePort = 0;

  constructor(
    private readonly channel: Channel,
    private readonly nodeCount: number,
    private readonly roundMs: number,
    private readonly log: Log,
  ) {}

  async run(openStore: () => Promise<RoundResult>): Promise<Evidence> {
    const { lost, networks } = this;
    const { answers, silentNodes } = await this.channel.gather(NODE_INFO, null);
    const infos = range(this.nodeCount).map((node) => answers.get(node));
    for (const node of silentNodes) lost.add(node);
    const kinds = groupRanks(infos.map(kindOf));
    const seen = { infos, kinds, lost, networks, alone: [], pairs: [] };
    const fit = kinds[0]?.ranks ?? [];
    if (fit[0] === undefined) return seen;
    this.processes = infos[fit[0]]?.processes ?? 0;

    const { port, error: storeError } = await openStore();
    if (port === undefined) return { ...seen, storeError };
    this.storePort = port;

    const alone = await this.round(
      "each node alone",
      fit.map((node) => [node]),
    );
    const healthy = alone.flatMap(({ nodes, speed }) => (speed ? nodes : []));
    const [together] =
      healthy.length > 1
        ? await this.round("all nodes", [healthy])
        : alone.filter(({ speed }) => speed);
    const pairs: Trial[] = [];
    for (const groups of pairRounds(healthy.filter((node) => !lost.has(node))))
      pairs.push(...(await this.round("pairs", groups)));
    return { ...seen, alone, together, pairs };
  }

  /** Node 0 stays until all have the result, since many platforms end the job when node 0 exits. */
  async announce(result: ClusterResult): Promise<void> {
    await Promise.all(range(this.nodeCount).map((node) => this.ask(node, RESULT, result)));
  }

  /** A lost node is still sent the request, in case it can hear, but is not waited for. */
  private async ask<P, R>(node: number, method: Method<P, R>, params: P): Promise<R | undefined> {
    const asked = this.channel.ask(node, method, params);
    const answer = this.lost.has(node) ? undefined : await asked;
    if (answer === undefined) this.lost.add(node);
    return answer;
  }

  private round(title: string, groups: number[][]): Promise<Trial[]> {
    this.log.info(`round ${++this.rounds}: ${title}`);
    const whole = groups.filter((nodes) => !nodes.some((node) => this.lost.has(node)));
    return Promise.all(whole.map((nodes) => this.trial(nodes)));
  }

  private async trial(nodes: number[]): Promise<Trial> {
    const errors = new Map<number, string>();
    const run = async (node: number, place: number): Promise<RoundResult | undefined> => {
      const round: Round = {
        group: `round ${this.rounds} from node ${nodes[0]}`,
        firstRank: place * this.processes,
        worldSize: nodes.length * this.processes,
        port: this.storePort,
        seconds: this.roundMs / 1000,
      };
      const answer = await this.ask(node, roundOf(this.roundMs), round);
      if (answer?.error !== undefined) errors.set(node, answer.error);
      if (answer?.network && nodes.length > 1) this.networks.set(node, answer.network);
      return answer;
    };
    const answers = await Promise.all(nodes.map(run));
    const hasWorked = answers.every((answer) => answer?.speed);
    return { nodes, errors, speed: hasWorked ? answers[0]?.speed : undefined };
  }
}

function kindOf(node: NodeInfo | undefined): string | undefined {
  return node && !node.unfitReason
    ? `${plural(node.processes, "worker")} on ${node.backend}`
    : undefined;
}
