import { isatty } from "node:tty";
import { AgentError, EXIT, orUndefined } from "../base/errors.ts";
import type { Log } from "../base/log.ts";
import type { Env } from "../base/sourced.ts";
import { plural } from "../base/text.ts";
import type { CheckInput } from "../checks/check.ts";
import { isSkipped, runChecks, type CheckResult } from "../checks/index.ts";
import { testCluster } from "../cluster-test/run.ts";
import type { Init } from "../job/init.ts";
import { lookUpOnce } from "../peers/dns/resolver.ts";
import { chooseDevices, deviceCount } from "../plan/accelerator.ts";
import {
  findTopology,
  plan,
  probe,
  readContext,
  type Configuration,
  type NodeContext,
} from "../prepare/context.ts";
import { checkInputOf } from "../prepare/preflight.ts";
import { probeMaster, type MasterAnswer } from "../probe/master.ts";
import { resolveTopology } from "../topology/resolve.ts";
import type { Arguments } from "./options.ts";
import { formatTable } from "./table.ts";

const COLOURS: Record<string, number> = { ok: 32, warn: 33, fail: 31, skip: 2 };

/** The checks of a launch, on their own. Without --cluster it only reads, so it is safe beside a job. */
export async function doctor(
  configuration: Configuration,
  args: Arguments,
  init: Init,
): Promise<{ text: string; exitCode: number }> {
  const context = await readContext(configuration);
  // With --cluster the barrier tries the master, and waits for it.
  const input = await examine(context, init.output.log, !args.cluster);
  const own = runChecks(input);
  const shared = args.cluster ? await testCluster(context, input, own, init) : undefined;

  const checks = [...own, ...(shared?.checks ?? [])];
  const isFit = checks.every(({ status }) => status !== "fail");
  const { kind } = input.accelerator.inventory;
  const accelerator = { kind, count: deviceCount(input.accelerator) };
  const tables = [formatChecks(own, configuration.env)];
  if (shared) tables.push(`The cluster:\n${formatChecks(shared.checks, configuration.env)}`);
  return {
    text: args.json
      ? `${JSON.stringify({ ok: isFit, accelerator, checks, cluster: shared?.cluster }, null, 2)}\n`
      : tables.join("\n"),
    exitCode: shared?.exitCode ?? (isFit ? EXIT.success : EXIT.failure),
  };
}

export async function examine(
  context: NodeContext,
  log: Log,
  triesMaster = true,
): Promise<CheckInput> {
  const [probed, master] = await Promise.all([
    probe(context),
    triesMaster ? tryMaster(context) : undefined,
  ]);
  try {
    const planned = plan(context, findTopology(context, log), probed, "");
    return await checkInputOf(context, planned, { master });
  } catch (error) {
    if (!(error instanceof AgentError)) throw error;
    const alone = { rank: 0, labels: [] };
    const accelerator = chooseDevices(probed.inventory, context.command, alone, context.env);
    return checkInputOf(context, { accelerator }, { whyNoJob: error.message });
  }
}

async function tryMaster(context: NodeContext): Promise<MasterAnswer | undefined> {
  const topology = orUndefined(() => resolveTopology(context).topology);
  if (!topology || topology.nodeCount.value === 1) return undefined;
  if (context.settings.root || isSkipped("master", context.settings)) return undefined;
  return probeMaster(lookUpOnce(topology.masterAddr.value), topology.masterPort.value);
}

function formatChecks(checks: readonly CheckResult[], env: Env): string {
  const table = formatTable(
    checks.flatMap(({ id, status, message, fix }) => [
      ...message
        .split("\n")
        .map((line, place) => (place > 0 ? ["", "", line] : [status, id, line])),
      ...(fix?.split("\n").map((line) => ["", "", `fix: ${line}`]) ?? []),
    ]),
  );
  const count = (status: string): number => checks.filter((each) => each.status === status).length;
  const summary = `${plural(count("fail"), "failure")}, ${plural(count("warn"), "warning")}`;
  const hasColour = isatty(1) && !env.NO_COLOR && env.TERM !== "dumb";
  const paint = (status: string): string => `\x1b[${COLOURS[status]}m${status}\x1b[0m`;
  return `${hasColour ? table.replace(/^\w+/gm, paint) : table}\n${summary}\n`;
}
