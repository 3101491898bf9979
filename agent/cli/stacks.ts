import type { Env } from "../base/sourced.ts";
import { plural } from "../base/text.ts";
import { STACKS, type JobStacks } from "../stalls/queries.ts";
import { nameRanks } from "../stalls/stacks.ts";
import { askJob, describeSilence, findAgent, NO_RANKS } from "./find-agent.ts";
import type { Arguments } from "./options.ts";

const STATES: Record<string, string> = {
  silent: "holding the GIL",
  stopped: "stopped by a signal",
  left: "finished",
  raised: "ended by an exception",
  gone: "exited",
};

export async function stacks({ json }: Arguments, env: Env): Promise<string> {
  const { pid } = await findAgent(env);
  const { result, silentNodes } = await askJob(pid, STACKS, null);
  if (json) return `${JSON.stringify({ ...result, silentNodes: silentNodes.length }, null, 2)}\n`;
  const { waiting, groups, omittedRanks } = result;
  const paragraphs = [
    ...groups.map(formatGroup),
    ...(groups.length === 0 ? [NO_RANKS] : []),
    ...(omittedRanks > 0 ? [`${plural(omittedRanks, "more rank")} are not shown`] : []),
    ...(waiting ? [waiting] : []),
    ...describeSilence(silentNodes),
  ];
  return `${paragraphs.join("\n\n")}\n`;
}

function formatGroup(group: JobStacks["groups"][number]): string {
  const { nodes, isAwaited, state, frames } = group;
  const place = `node${/\D/.test(nodes) ? "s" : ""} ${nodes}`;
  const notes = [isAwaited && "awaited", STATES[state]].filter(Boolean);
  const title = [`${nameRanks(group)} (${place})`, ...notes].join(", ");
  return [`${title}:`, ...frames.map((each) => `  ${each}`)].join("\n");
}
