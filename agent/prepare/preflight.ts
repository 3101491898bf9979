import { AgentError, EXIT, withFix } from "../base/errors.ts";
import type { Log } from "../base/log.ts";
import { pause } from "../base/waiting.ts";
import { compareNodes, factsOf, type NodeFacts } from "../checks/agreement.ts";
import type { CheckInput } from "../checks/check.ts";
import { AGREEMENT, asResult, isSkipped, runChecks, type CheckResult } from "../checks/index.ts";
import { paths } from "../checks/paths.ts";
import type { Plan } from "../plan/plan.ts";
import { vendorOf } from "../probe/accelerator.ts";
import { probeFolders } from "../probe/folder.ts";
import { whyNotRunnable } from "../probe/runnable.ts";
import { probeSurroundings } from "../probe/surroundings.ts";
import type { Settings } from "../settings/declaration.ts";
import type { NodeContext } from "./context.ts";

const NETWORK_CHECK = /^(nccl|hccl|gloo)-/;
/** The kernel may take a second to mark a new pod's interface as running. */
const LINK_UP_MS = 2000;

/** `doctor` may have only the devices, where no topology can be derived. */
export async function checkInputOf(
  context: NodeContext,
  plan: Plan | Pick<Plan, "accelerator">,
  doctor?: CheckInput["doctor"],
): Promise<CheckInput> {
  const { accelerator } = plan;
  const job = "topology" in plan ? plan : undefined;
  const { nodeRank, nodeCount, masterPort } = job?.topology ?? {};
  // Among several nodes the barrier waits for a held port, and says so itself.
  const isLoneLauncher = nodeCount?.value === 1 && context.command.line !== undefined;
  const needsPort = nodeRank?.value === 0 && (doctor !== undefined || isLoneLauncher);
  const port = needsPort ? masterPort?.value : undefined;
  const env = { ...context.env, ...job?.launcherEnv };
  const judged = { ...context, env, container: { ...context.container, env } };
  const surroundings = await probeSurroundings(judged, vendorOf(accelerator.inventory), port);
  const { settings, disk } = context;
  const names = isSkipped(paths.id, settings) ? [] : (settings.checkPath?.value ?? []);
  const folders = await probeFolders(
    names.map((name) => disk.resolve(name)),
    disk.limitMs,
  );
  return { ...judged, ...surroundings, folders, accelerator, job, doctor };
}

/** Gives what was judged, so that nothing has to be probed again for the barrier. */
export async function runPreflight(
  context: NodeContext,
  plan: Plan,
  log: Log,
): Promise<CheckInput> {
  const fault = await whyNotRunnable(context.command, context.env, context.disk);
  if (fault) throw fault;

  let input = await checkInputOf(context, plan);
  let results = runChecks(input);
  const failed = results.filter(({ status }) => status === "fail");
  if (failed.length > 0 && failed.every(({ id }) => NETWORK_CHECK.test(id))) {
    log.info("a check of the network failed; looking again, in case a link is still coming up");
    await pause(LINK_UP_MS);
    input = await checkInputOf(context, plan);
    results = runChecks(input);
  }
  const { warnings, failures } = toMessages(results);
  for (const text of warnings) log.warning(text);
  if (failures.length > 0) throw new AgentError(failures.join("\n"), EXIT.checkFailed);
  return input;
}

/** What this node brings to the barrier. A node that brings nothing is compared with no other. */
export function nodeFacts(input: CheckInput): NodeFacts {
  return isSkipped(AGREEMENT, input.settings) ? {} : factsOf(input);
}

export interface CheckMessages {
  warnings: string[];
  failures: string[];
}

/** For node 0, once all have arrived. */
export function checkAgreement(
  factsByRank: readonly NodeFacts[],
  settings: Settings,
): CheckMessages {
  const findings = compareNodes(factsByRank);
  return toMessages(findings.map((finding) => asResult({ id: AGREEMENT }, finding, settings)));
}

function toMessages(results: CheckResult[]): CheckMessages {
  const having = (status: CheckResult["status"]): string[] =>
    results
      .filter((result) => result.status === status)
      .map(({ id, message, fix }) =>
        withFix(`check ${id}${status === "fail" ? " failed" : ""}: ${message}`, fix ?? ""),
      );
  return { warnings: having("warn"), failures: having("fail") };
}
