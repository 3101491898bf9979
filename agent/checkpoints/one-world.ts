// The check `one-world`: nodes that run the same training must do so together.
import { withFix } from "../base/errors.ts";
import { groupBy } from "../base/lists.ts";
import { safe } from "../base/safe.ts";
import { formatRanges } from "../base/text.ts";
import type { World } from "./page.ts";
import { MAX_TEXT_LENGTH, type Refusal } from "./ledger-messages.ts";

export interface Circumstances {
  nodeCount: number;
  /** A script has started a launcher for one node only. */
  hasLaunchStayedLocal: boolean;
  /** The workers were started for the whole job, with its ranks in their variables. */
  hasLauncher: boolean;
}

type WorldsByNode = readonly (readonly [nodeRank: number, worlds: readonly World[]])[];

/** A training has one rank 0. If two nodes have one for the same run, it is being done twice. */
export function checkOneWorld(
  worldsByNode: WorldsByNode,
  circumstances: Circumstances,
): Refusal | undefined {
  const all = worldsByNode.flatMap(([nodeRank, worlds]) =>
    worlds.map((world) => ({ nodeRank, ...world })),
  );
  const apart = groupBy(all, ({ run }) => run).find((alike) =>
    alike.some(({ nodeRank }) => nodeRank !== alike[0].nodeRank),
  );
  if (!apart) return undefined;
  const nodes = formatRanges([...new Set(apart.map(({ nodeRank }) => nodeRank))]);
  const { size } = apart[0];
  const how = size === null ? "without a process group" : `in a world of ${size}`;
  const problem = `nodes ${nodes} run the same training apart, each ${how}, and not as one job`;
  const fix = `${fixFor(apart[0], circumstances)}; to train apart on purpose, add --skip-check one-world`;
  return {
    check: "one-world",
    problem: safe(problem, MAX_TEXT_LENGTH),
    fix: safe(fix, MAX_TEXT_LENGTH),
  };
}

/** Trainings that differ may be a sweep, so they get only this warning. */
export function adviseOnWorlds(worldsByNode: WorldsByNode, job: Circumstances): string | undefined {
  const [first, second] = worldsByNode.flatMap(([, worlds]) => worlds.slice(-1));
  if (!first || !second) return undefined;
  return withFix(
    "several nodes train apart, each with its own command line, seed or settings",
    `if that is not a sweep, ${fixFor(first, job)}`,
  );
}

function fixFor({ isLightning, size }: World, job: Circumstances): string {
  if (job.hasLaunchStayedLocal) return "add --intercept";
  if (isLightning) return `give Lightning's Trainer num_nodes=${job.nodeCount}`;
  if (size === null && job.hasLauncher)
    return "have the script call init_process_group, and wrap its model in DistributedDataParallel";
  return "give the script alone as the command, as in `trainagent train.py`, so that it gets a launcher; for LLaMA-Factory, set FORCE_TORCHRUN=1";
}
