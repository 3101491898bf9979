// Before a launch that is meant for the whole job, the nodes compare their lines. That also keeps a
// script's second launch from reaching the first one's store.
//
// Launches that run side by side may start in another order on each node. So a launch is paired by its
// name: its port, its rendezvous id, and its turn among those that share both. Lines whose names differ
// by mistake, as with `--rdzv_id $RANDOM`, are paired by their number.
import { createHash } from "node:crypto";
import * as v from "valibot";
import type { Log } from "../base/log.ts";
import { withFix } from "../base/errors.ts";
import { describeGroups, groupRanks, nameNodes } from "../base/rank-groups.ts";
import { safe, type SafeText } from "../base/safe.ts";
import { formatDuration, joinEndpoint, range } from "../base/text.ts";
import { deferred, pause, within } from "../base/waiting.ts";
import { RETRY_MS } from "../peers/dial.ts";
import type { Channel, Gathered, JobAnswer, Query } from "../peers/gather.ts";
import { count, line, list, name } from "../rpc/schemas.ts";
import { MAX_ADDRESSES } from "./master.ts";
import { haveOtherMasters, needCompletion, type LaunchFacts } from "./placement.ts";

/** A node answers as soon as it has come to that launch, and is silent if that takes longer than this. */
const WAIT_MS = 5000;
/** For so long, a node that has another launch is given time to start this one too. */
const FIRST_WARNING_MS = 30_000;

const launch = v.object({
  name,
  /** True once its script has been seen to wait for this launch and nothing else. */
  isAlone: v.boolean(),
  script: name,
  rank: v.nullable(count),
  canOnlyHang: v.boolean(),
  master: name,
  addresses: list(name, MAX_ADDRESSES),
  port: name,
  rendezvousId: v.nullable(name),
});
type Launch = v.InferOutput<typeof launch>;

const outcome = v.object({
  /** The nodes that have not come, in words. Null once all have. */
  missing: v.nullable(line(200)),
  /** True if the command of a missing node has ended. */
  willNeverCome: v.boolean(),
  /** True if these launches are meant for each other: they have one name, or each is alone. */
  isCertain: v.boolean(),
  needCompletion: v.boolean(),
  otherScripts: v.nullable(line(1000)),
  otherMasters: v.nullable(line(1000)),
  otherIds: v.nullable(line(1000)),
});
export type Outcome = v.InferOutput<typeof outcome>;

/** Asks for the launch with that number or name. Null is from a node whose command has ended without it. */
const MEET: Query<number | string, Launch | null, Outcome> = {
  name: "launch-facts",
  params: v.union([count, name]),
  result: v.nullable(launch),
  whole: outcome,
  merge: (_, gathered) => compare(gathered),
  timeoutMs: WAIT_MS,
};

export class Meeting {
  private readonly launches: Launch[] = [];
  private readonly waiting = new Set<Launch>();
  private change = deferred<undefined>();
  private isOver = false;
  private readonly askAll: (key: number | string) => Promise<JobAnswer<Outcome>>;

  constructor(
    channel: Pick<Channel, "answer">,
    private readonly limitMs: number,
    private readonly log: Log,
    private readonly runsOneThing: () => boolean,
  ) {
    this.askAll = channel.answer(MEET, async (key) => {
      if (!this.find(key) && !this.isOver) await within(WAIT_MS, this.change.promise);
      return this.find(key) ?? (this.isOver ? null : undefined);
    });
  }

  /** The command has ended, so no other node need wait for a launch of this one. */
  close(): void {
    this.isOver = true;
    this.change.resolve(undefined);
  }

  /** Resolves once all nodes have come, or some never will. Undefined if the command has ended. */
  async attend(facts: LaunchFacts, isRight: boolean): Promise<Outcome | undefined> {
    const { port, rendezvousId } = facts;
    const turn = this.launches.filter(
      (each) => each.port === port && each.rendezvousId === rendezvousId,
    ).length;
    // A hash is short, whatever the id is.
    const name = createHash("sha256")
      .update(JSON.stringify([port, rendezvousId, turn]))
      .digest("hex");
    const own = { ...facts, name, isAlone: false };
    this.launches.push(own);
    this.waiting.add(own);
    this.change.resolve(undefined);
    this.change = deferred();
    return this.meet(own, isRight).finally(() => this.waiting.delete(own));
  }

  private async meet(own: Launch, isRight: boolean): Promise<Outcome | undefined> {
    const number = this.launches.indexOf(own);
    const startedAt = performance.now();
    for (let warnAtMs = FIRST_WARNING_MS; !this.isOver; await pause(RETRY_MS)) {
      const result = await this.pair(
        number,
        own.name,
        performance.now() - startedAt < FIRST_WARNING_MS,
      );
      const { missing, otherScripts, otherMasters, willNeverCome } = result;
      const waitedMs = performance.now() - startedAt;
      if (otherScripts && !missing)
        this.log.warning(`the nodes launch different scripts: ${otherScripts}`);
      if (otherMasters && !missing) {
        const problem = `the nodes' launches have different masters, so they may never meet: ${otherMasters}`;
        this.log.warning(
          withFix(problem, "give each launch $MASTER_ADDR and $MASTER_PORT, or add --intercept"),
        );
      }
      if (willNeverCome && isRight)
        this.log.warning(`the command of ${missing} has ended without launch ${number + 1}`);
      if (!missing || willNeverCome || waitedMs >= this.limitMs) return result;
      if (waitedMs < warnAtMs) continue;
      warnAtMs *= 4;
      this.log.warning(
        `launch ${number + 1} has waited ${formatDuration(waitedMs)} for ${missing}`,
      );
    }
    return undefined;
  }

  /** The number is asked for first, since all nodes share that question, whatever their names. */
  private async pair(number: number, name: string, isPatient: boolean): Promise<Outcome> {
    const { result: byNumber } = await this.askAll(number);
    if (byNumber.isCertain) return byNumber;
    const { result: byName } = await this.askAll(name);
    const givesUp = byName.missing !== null && (byName.willNeverCome || !isPatient);
    return givesUp && !byNumber.missing ? byNumber : byName;
  }

  private find(key: number | string): Launch | undefined {
    const found = this.launches.find(({ name }, number) => key === name || key === number);
    if (found && this.waiting.size === 1 && this.waiting.has(found))
      found.isAlone ||= this.runsOneThing();
    return found;
  }
}

function compare({ answers, silentNodes }: Gathered<Launch | null>): Outcome {
  const byNode = range(answers.size + silentNodes.length).map(
    (node) => answers.get(node) ?? undefined,
  );
  const missing = byNode.flatMap((each, node) => (each ? [] : node));
  const present = byNode.filter((each) => each !== undefined);
  const differences = (read: (each: Launch) => string): SafeText | null => {
    const groups = groupRanks(byNode.map((each) => each && read(each)));
    return groups.length > 1 ? safe(describeGroups(groups), 1000) : null;
  };
  return {
    missing: missing.length > 0 ? safe(nameNodes(missing)) : null,
    willNeverCome: missing.length > silentNodes.length,
    isCertain:
      byNode.every((each) => each?.isAlone) ||
      (missing.length === 0 && !differences(({ name }) => name)),
    needCompletion: needCompletion(present),
    otherScripts: differences(({ script }) => script),
    otherMasters: haveOtherMasters(present) ? differences(showMaster) : null,
    otherIds: differences(({ rendezvousId }) => rendezvousId ?? "none"),
  };
}

function showMaster({ master, addresses, port }: Launch): string {
  const resolved = addresses.filter((each) => each !== master).join(", ");
  return joinEndpoint(master, Number(port)) + (resolved && ` (${resolved})`);
}
