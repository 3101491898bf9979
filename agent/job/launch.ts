// How the planned command is started in one attempt, and what is watched of it.

import { orUndefined, withFix } from "../base/errors.ts";
import type { Log } from "../base/log.ts";
import { conclude } from "../blame/conclude.ts";
import { readLauncherLine } from "../launchers/index.ts";
import { whyUnmanaged } from "../launchers/unmanaged.ts";
import type { Process } from "../os/process-table.ts";
import type { Plan } from "../plan/plan.ts";
import type { NodeContext } from "../prepare/context.ts";
import { countOomKills } from "../probe/oom.ts";
import { rootFsAt } from "../probe/rootfs.ts";
import { HOOK_FOLDER } from "../python/files.ts";
import { EXPORTED } from "../settings/load.ts";
import type { TrainingOptions } from "./training.ts";

export function trainingOptions(context: NodeContext, plan: Plan, log: Log): TrainingOptions {
  const { settings, command } = context;
  const { topology, argv, workers, attempt } = plan;
  const nodeRank = topology.nodeRank.value;
  const mayStray = !command.line && topology.nodeCount.value > 1 && !topology.elastic;
  const hasSoleWorker = command.line && plan.processesPerNode.value === 1 && !topology.elastic;
  return {
    argv,
    workers,
    env: plan.env,
    graceMs: settings.grace.value,
    endsWithAnyWorker: endsWithAnyWorker(context, plan),
    mayRestart: attempt.number < attempt.maxRestarts,
    nodeRank,
    soleRank: hasSoleWorker ? nodeRank : undefined,
    progress: {
      isNeeded: attempt.watchesForHangs,
      isUnknown: topology.elastic,
      pattern: settings.progressPattern?.value,
      failPattern: context.outer ? undefined : settings.failPattern?.value,
    },
    countOomKills: () => orUndefined(() => countOomKills(rootFsAt(settings.root))),
    // A nested agent's failure is explained by the outer one.
    conclude: context.outer ? undefined : (...ended) => conclude(...ended, context, plan),
    onLauncher: mayStray ? (launcher) => warnIfStray(launcher, nodeRank, log) : undefined,
  };
}

function endsWithAnyWorker({ command: { line }, outer, env }: NodeContext, plan: Plan): boolean {
  if (plan.workers) return true;
  // The outer agent freezes a nested launcher itself, and must find it as it left it.
  if (!line || outer || plan.topology.elastic) return false;
  return !line.launcher.restartsWorkers?.(line, env);
}

function warnIfStray(launcher: Process, nodeRank: number, log: Log): void {
  const line = readLauncherLine(launcher.argv);
  // An inner launcher would only repeat its parent's warning.
  if (!line?.script.length || readLauncherLine(launcher.parent?.argv ?? [])) return;
  // One that has the hook asks for its line, and is warned of in the answer.
  if (launcher.env[EXPORTED.launchers] && launcher.env.PYTHONPATH?.includes(HOOK_FOLDER)) return;
  const running = { line, cwd: launcher.link("cwd") ?? ".", env: launcher.env };
  const why = orUndefined(() => whyUnmanaged(running, nodeRank));
  if (why === undefined) return;
  const name = line.launcher.name;
  log.warning(
    withFix(
      `the script started ${name}, which ${why}, although this is node ${nodeRank} of several`,
      `in the script, put \`trainagent\` before \`${name}\``,
    ),
  );
}
