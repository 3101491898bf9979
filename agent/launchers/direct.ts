import path from "node:path";
import type { Env } from "../base/sourced.ts";
import { isOlderVersion, range } from "../base/text.ts";
import type { Launcher, Launch } from "./launcher.ts";

/** PyTorch before this version knows its NCCL variables only without the TORCH_ prefix. */
const FIRST_WITH_PREFIX = "2.2";

/** No launcher at all: the agent starts the script once for each worker. Nobody types its line. */
export const direct: Launcher = {
  name: "direct",
  programs: [],
  modules: [],
  switches: [],
  aliases: {},
  statements: () => ({}),
  // torchrun's parser drops a `--` that follows the script's name.
  complete: ({ program, script }, { python }) => [
    program[0] ?? python ?? "python3",
    "-u",
    ...script.filter((word, place) => place !== 1 || word !== "--"),
  ],
  setUp: (line, launch) => (line ? { env: sharedVariables(launch) } : {}),

  workers: ({ nodeRank, processesPerNode, workFolder, attempt }) =>
    range(processesPerNode).map((localRank) => {
      const rank = String(nodeRank * processesPerNode + localRank);
      return {
        RANK: rank,
        ROLE_RANK: rank,
        LOCAL_RANK: String(localRank),
        TORCHELASTIC_ERROR_FILE: path.join(
          workFolder,
          `error-rank-${rank}-attempt-${attempt}.json`,
        ),
      };
    }),
};

/** What torchrun would give all of a node's workers. */
function sharedVariables(launch: Launch): Env {
  const { nodeRank, nodeCount, processesPerNode, env } = launch;
  const worldSize = String(nodeCount * processesPerNode);
  const isOld = isOlderVersion(
    launch.versions.get("torch") ?? FIRST_WITH_PREFIX,
    FIRST_WITH_PREFIX,
  );
  return {
    WORLD_SIZE: worldSize,
    LOCAL_WORLD_SIZE: String(processesPerNode),
    GROUP_RANK: String(nodeRank),
    GROUP_WORLD_SIZE: String(nodeCount),
    ROLE_NAME: "default",
    ROLE_WORLD_SIZE: worldSize,
    TORCHELASTIC_RUN_ID: "none",
    TORCHELASTIC_RESTART_COUNT: String(launch.attempt),
    TORCHELASTIC_MAX_RESTARTS: String(launch.maxRestarts),
    TORCHELASTIC_SIGNALS_TO_HANDLE: "SIGTERM,SIGINT,SIGHUP,SIGQUIT",
    // Rank 0 hosts the store, since there is no launcher to do that.
    TORCHELASTIC_USE_AGENT_STORE: "False",
    TORCH_NCCL_ASYNC_ERROR_HANDLING: env.TORCH_NCCL_ASYNC_ERROR_HANDLING ?? "1",
    ...(isOld && { NCCL_ASYNC_ERROR_HANDLING: env.NCCL_ASYNC_ERROR_HANDLING ?? "1" }),
    ...(processesPerNode > 1 && { OMP_NUM_THREADS: env.OMP_NUM_THREADS ?? "1" }),
  };
}
