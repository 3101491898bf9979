// Before a launch that is meant for the whole job, the nodes meet at node 0 and compare their lines.
// That also keeps a script's second launch from reaching the first one's store.
import * as v from "valibot";
import { describeGroups, groupRanks, nameNodes } from "../base/rank-groups.ts";
import { range } from "../base/text.ts";
import { deferred, within } from "../base/waiting.ts";
import { Handlers, type Method } from "../rpc/requests.ts";
import { count, line, name } from "../rpc/schemas.ts";
import { needCompletion, type LaunchFacts } from "./placement.ts";

/** Node 0 answers as soon as all have come, and otherwise after this long. */
const WAIT_MS = 5000;
/** A script may launch in a loop, so only the latest launches are remembered. */
const MAX_LAUNCHES = 16;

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

export const MEET: Method<{ nodeRank: number; number: number; facts: LaunchFacts }, Outcome> = {
  name: "meet-for-launch",
  params: v.object({ nodeRank: count, number: count, facts }),
  result: outcome,
  timeoutMs: 2 * WAIT_MS,
};

export const NO_MORE_LAUNCHES: Method<{ nodeRank: number }, null> = {
  name: "no-more-launches",
  params: v.object({ nodeRank: count }),
  result: v.null(),
  timeoutMs: WAIT_MS,
};

interface Meeting {
  byNode: Map<number, LaunchFacts>;
  complete: ReturnType<typeof deferred<undefined>>;
  /** The last outcome, which thousands of nodes may ask for at once. */
  known?: { at: string; outcome: Outcome };
}

/** Node 0's side. */
export function hostMeetings(handlers: Handlers, nodeCount: number): void {
  const meetings = new Map<number, Meeting>();
  const ended = new Set<number>();
  handlers
    .on(NO_MORE_LAUNCHES, ({ nodeRank }) => {
      if (nodeRank < nodeCount) ended.add(nodeRank);
      return null;
    })
    .on(MEET, async ({ nodeRank, number, facts }) => {
      const meeting: Meeting = meetings.get(number) ?? { byNode: new Map(), complete: deferred() };
      meetings.set(number, meeting);
      const [oldest = number] = meetings.keys();
      if (meetings.size > MAX_LAUNCHES) meetings.delete(oldest);
      if (nodeRank < nodeCount) meeting.byNode.set(nodeRank, facts);
      if (meeting.byNode.size === nodeCount) meeting.complete.resolve(undefined);
      await within(WAIT_MS, meeting.complete.promise);

      const at = `${meeting.byNode.size} ${ended.size}`;
      if (meeting.known?.at !== at)
        meeting.known = { at, outcome: compare(meeting, ended, nodeCount) };
      return meeting.known.outcome;
    });
}

function compare({ byNode }: Meeting, ended: ReadonlySet<number>, nodeCount: number): Outcome {
  const missing = range(nodeCount).filter((node) => !byNode.has(node));
  const differences = (read: (each: LaunchFacts) => string): string | null => {
    const groups = groupRanks(
      range(nodeCount)
        .map((node) => byNode.get(node))
        .map((each) => each && read(each)),
    );
    return groups.length > 1 ? describeGroups(groups) : null;
  };
  return {
    missing: missing.length > 0 ? nameNodes(missing) : null,
    willNeverCome: missing.some((node) => ended.has(node)),
    needCompletion: needCompletion([...byNode.values()]),
    otherScripts: differences(({ script }) => script),
    otherIds: differences(({ rendezvousId }) => rendezvousId ?? "none"),
  };
}
