import { open, stat } from "node:fs/promises";
import { pause, pollWhile, within } from "../base/waiting.ts";
import type { Libc } from "../os/libc.ts";
import { ancestorsOf, type Process } from "../os/process-table.ts";
import type { Tail } from "../output/tail.ts";
import type { RunTool } from "../probe/tool.ts";
import { mergeStacks, readFaulthandler, readPySpy, type RankStacks } from "../ranks/frames.ts";
import { isShellProcess, rankedPythons, relaysOutputOf } from "../ranks/guess.ts";
import type { Freezer } from "./freezer.ts";

const DUMP_MS = 2000;
const PASS_THROUGH_MS = 50;
const MAX_DUMP_BYTES = 1 << 20;

export interface DumpTools {
  runTool: RunTool;
  libc: Libc | undefined;
  tails: readonly Tail[];
}

/**
 * Workers that are frozen where they hang. All nodes freeze theirs before any is touched, since one
 * worker's death would throw the others out of their collectives.
 */
export class FrozenWorkers {
  private readonly workers: [rank: number, worker: Process][];

  constructor(
    tree: readonly Process[],
    nodeRank: number,
    private readonly freezer: Freezer,
  ) {
    this.workers = rankedPythons(tree, nodeRank);
    for (const [, worker] of this.workers) {
      // The dump has to pass through a nested agent.
      const held = ancestorsOf(worker).filter(
        (each) => isShellProcess(each) || !relaysOutputOf(each, [worker]),
      );
      freezer.freeze([...held.reverse(), worker]);
    }
  }

  /** py-spy leaves the workers able to save. faulthandler speaks only as its process dies. */
  async stacks(tools: DumpTools, giveUp: AbortSignal): Promise<RankStacks[]> {
    const spied = await Promise.all(this.workers.map(([, { pid }]) => spyOn(pid, tools.runTool)));
    const stacks = [];
    for (const [index, [rank, worker]] of this.workers.entries()) {
      const frames =
        spied[index] ?? (giveUp.aborted ? [] : await abort(worker, this.freezer, tools));
      stacks.push({ ranks: [rank], frames });
    }
    return mergeStacks(stacks);
  }
}

async function spyOn(pid: number, runTool: RunTool): Promise<string[] | undefined> {
  const run = await runTool("py-spy", "dump", "--json", "--nonblocking", "--pid", String(pid));
  return run && !run.failure ? readPySpy(run.output) : undefined;
}

async function abort(
  worker: Process,
  freezer: Freezer,
  { libc, tails }: DumpTools,
): Promise<string[]> {
  if (!worker.handles("SIGABRT")) return [];
  const positions = tails.map(({ position }) => position);
  const passed = (): string => tails.map((tail, at) => tail.since(positions[at] ?? 0)).join("\n");
  const redirected = await within(DUMP_MS, followFile(`/proc/${worker.pid}/fd/2`));

  libc?.forbidCore(worker.pid);
  worker.send("SIGABRT");
  freezer.thaw([worker]);
  // A process with devices may take many seconds to die, but its dump has a last line.
  await pollWhile(() => worker.isAlive() && !passed().includes("Extension modules"), DUMP_MS);
  await pause(PASS_THROUGH_MS);
  return readFaulthandler((redirected && (await within(DUMP_MS, redirected()))) ?? passed());
}

/** For a stderr that goes to a file: gives the function that reads what has been added since. */
async function followFile(path: string): Promise<(() => Promise<string>) | undefined> {
  const stats = await stat(path).catch(() => undefined);
  const file = stats?.isFile() ? await open(path).catch(() => undefined) : undefined;
  if (!stats || !file) return undefined;
  return async () => {
    const buffer = Buffer.allocUnsafe(MAX_DUMP_BYTES);
    const read = await file.read(buffer, 0, buffer.length, stats.size).catch(() => undefined);
    await file.close();
    return buffer.toString("utf8", 0, read?.bytesRead ?? 0);
  };
}
