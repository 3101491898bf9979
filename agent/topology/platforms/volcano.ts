import { withFix } from "../../base/errors.ts";
import { safe } from "../../base/safe.ts";
import { describe, sourced, type Sourced } from "../../base/sourced.ts";
import { VOLCANO_FOLDER } from "../../probe/container.ts";
import { splitList } from "../../settings/values.ts";
import { listedHosts, type Platform } from "../platform.ts";
import { secondLabel, type Pod } from "../pod.ts";

type Tasks = Map<string, Sourced<string[]>>;

export const volcano: Platform = {
  name: "volcano",
  sign: (pod) =>
    pod.firstOf("VC_TASK_INDEX", "VK_TASK_INDEX") ?? [...readTasks(pod).values()][0]?.source,

  read(pod) {
    const tasks = readTasks(pod);
    const hosts = hostsInRankOrder(tasks);
    // The index restarts in each task, and nothing names a pod's task. Without the lists, a RANK
    // from the pytorch plugin is the only sign of several tasks.
    const indexIsRank = tasks.size === 1 || (tasks.size === 0 && !pod.has("RANK"));
    const [index, oldIndex] = indexIsRank
      ? [pod.variable("VC_TASK_INDEX"), pod.variable("VK_TASK_INDEX")]
      : [];
    const [anyTask] = tasks.values();
    const hint =
      tasks.size === 0
        ? "add Volcano's env and svc plugins to the job"
        : `set TRAINAGENT_HOSTS to put the tasks (${[...tasks.keys()].join(", ")}) in order`;
    return {
      ...listedHosts(hosts),
      nodeRank: index ?? oldIndex ?? pod.placeIn(hosts),
      jobId: secondLabel(anyTask && sourced(anyTask.value[0], anyTask.source)),
      again: { nodeRank: oldIndex },
      hints: hosts ? {} : { nodeRank: hint, nodeCount: hint, masterAddr: hint },
      problems: mismatches(pod, tasks),
      warningsAt(nodeCount) {
        const doubt = explainExtraTasks(pod, nodeCount);
        return doubt ? [withFix(doubt.problem, doubt.fix)] : [];
      },
    };
  },
};

/** The pytorch plugin's WORLD_SIZE can count the pods of all tasks, though only two get ranks. */
export function explainExtraTasks(
  pod: Pod,
  nodeCount: Sourced<number>,
): { problem: string; fix: string } | undefined {
  const tasks = readTasks(pod);
  const [master, worker] = [tasks.get("MASTER")?.value, tasks.get("WORKER")?.value];
  if (!master || !worker || tasks.size === 2 || nodeCount.source !== "WORLD_SIZE") return undefined;
  const training = [...master, ...worker];
  if (nodeCount.value <= training.length) return undefined;
  const sizes = [...tasks].map(([task, hosts]) => `${task.toLowerCase()} x${hosts.value.length}`);
  return {
    problem: `WORLD_SIZE=${nodeCount.value} counts more pods than master and worker have, so the job waits for other tasks too (${sizes.join(", ")})`,
    fix: `if only those two train, set --hosts to their pods: ${safe(training.join(","))}`,
  };
}

/** Only the svc plugin lists the tasks' hosts. */
export function hasSvcPlugin(pod: Pod): boolean {
  return readTasks(pod).size > 0;
}

function readTasks(pod: Pod): Tasks {
  const inVariables = Object.keys(pod.container.env).flatMap((name) => {
    const [task, hosts] = [/^VC_(\w+)_HOSTS$/.exec(name)?.[1], pod.list(name)];
    return task !== undefined && hosts ? [[task, hosts] as const] : [];
  });
  return new Map(
    [...tasksInFiles(pod), ...inVariables].filter(([, { value }]) => value.length > 0),
  );
}

function tasksInFiles(pod: Pod): Tasks {
  const tasks: Tasks = new Map();
  for (const [file, text] of Object.entries(pod.container.files)) {
    if (!file.startsWith(VOLCANO_FOLDER)) continue;
    const task = file.slice(VOLCANO_FOLDER.length + 1, -".host".length);
    tasks.set(task.toUpperCase().replaceAll("-", "_"), { value: splitList(text), source: file });
  }
  return tasks;
}

function hostsInRankOrder(tasks: Tasks): Sourced<string[]> | undefined {
  if (tasks.size === 1) return [...tasks.values()][0];
  const [master, worker] = [tasks.get("MASTER"), tasks.get("WORKER")];
  if (!master || !worker || tasks.size > 2) return undefined;
  return {
    value: [...master.value, ...worker.value],
    source: `${master.source} + ${worker.source}`,
  };
}

/** The svc plugin describes each task three times. */
function mismatches(pod: Pod, tasks: Tasks): string[] {
  const files = tasksInFiles(pod);
  const fix = "leave both to Volcano's svc plugin, and restart the pods after scaling the job";
  return [...tasks].flatMap(([task, hosts]) => {
    const [count, file] = [pod.variable(`VC_${task}_NUM`), files.get(task)];
    if (count && Number(count.value) !== hosts.value.length) {
      const listed = `${hosts.source} lists ${hosts.value.length}`;
      return withFix(`${count.source} is ${count.value}, but ${listed}`, fix);
    }
    if (!file || String(file.value) === String(hosts.value)) return [];
    return withFix(`the hosts are both ${describe(hosts)} and ${describe(file)}`, fix);
  });
}
