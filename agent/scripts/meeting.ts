// Before a launch that is meant for the whole job, the nodes compare their lines. That also keeps a
// script's second launch from reaching the first one's store.
import * as v from "valibot";
import type { Log } from "../base/log.ts";
import { describeGroups, groupRanks, nameNodes } from "../base/rank-groups.ts";
import { formatDuration, range } from "../base/text.ts";
import { deferred, pause, within } from "../base/waiting.ts";
import { RETRY_MS } from "../peers/dial.ts";
import type { Channel, Gathered, JobAnswer, Query } from "../peers/gather.ts";
import { count, line, name } from "../rpc/schemas.ts";
import { needCompletion, type LaunchFacts } from "./placement.ts";

/** A node answers as soon as it has come to that launch, and is silent if that takes longer than this. */
const WAIT_MS = 5000;
const FIRST_WARNING_MS = 30_000;

const facts = v.object({
  script: name,
  rank: v.nullable(count),
  canOnlyHang: v.boolean(),
  rendezvousId: v.nullable(name),
});

const outcome = v.object({
  /** The nodes that have not come, in words. Null once all have. */
  missing: v.nullable(line(200)),
  /** True if the command of a missing node has ended. */
  willNeverCome: v.boolean(),
  needCompletion: v.boolean(),
  otherScripts: v.nullable(line(1000)),
  otherIds: v.nullable(line(1000)),
});
export type Outcome = v.InferOutput<typeof outcome>;

/** Asks for the launch with that number. Null is from a node whose command has ended without it. */
const MEET: Query<number, LaunchFacts | null, Outcome> = {
  name: "launch-facts",
  params: count,
  result: v.nullable(facts),
  whole: outcome,
  merge: (_, gathered) => compare(gathered),
  timeoutMs: WAIT_MS,
};

export class Meeting {
  private readonly launches: LaunchFacts[] = [];
  private change = deferred<undefined>();
  private isOver = false;
  private readonly askAll: (number: number) => Promise<JobAnswer<Outcome>>;

  constructor(
    channel: Pick<Channel, "answer">,
    private readonly limitMs: number,
    private readonly log: Log,
  ) {
    this.askAll = channel.answer(MEET, async (number) => {
      if (!this.launches[number] && !this.isOver) await within(WAIT_MS, this.change.promise);
      return this.launches[number] ?? (this.isOver ? null : undefined);
    });
  }

  /** The command has ended, so no other node need wait for a launch of this one. */
  close(): void {
    this.isOver = true;
    this.change.resolve(undefined);
  }

  /** Resolves once all nodes have come, or some never will. Undefined if the command has ended. */
  async attend(own: LaunchFacts, isRight: boolean): Promise<Outcome | undefined> {
    const number = this.launches.push(own) - 1;
    this.change.resolve(undefined);
    this.change = deferred();
    const startedAt = performance.now();
    for (let warnAtMs = FIRST_WARNING_MS; !this.isOver; await pause(RETRY_MS)) {
      const { result } = await this.askAll(number);
      const { missing, otherScripts, willNeverCome } = result;
      const waitedMs = performance.now() - startedAt;
      if (otherScripts && !missing)
        this.log.warning(`the nodes launch different scripts: ${otherScripts}`);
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
}

function compare({ answers, silentNodes }: Gathered<LaunchFacts | null>): Outcome {
  const byNode = range(answers.size + silentNodes.length).map(
    (node) => answers.get(node) ?? undefined,
  );
  const missing = byNode.flatMap((each, node) => (each ? [] : node));
  const differences = (read: (each: LaunchFacts) => string): string | null => {
    const groups = groupRanks(byNode.map((each) => each && read(each)));
    return groups.length > 1 ? describeGroups(groups) : null;
  };
  return {
    missing: missing.length > 0 ? nameNodes(missing) : null,
    willNeverCome: missing.length > silentNodes.length,
    needCompletion: needCompletion(byNode.filter((each) => each !== undefined)),
    otherScripts: differences(({ script }) => script),
    otherIds: differences(({ rendezvousId }) => rendezvousId ?? "none"),
  };
}
