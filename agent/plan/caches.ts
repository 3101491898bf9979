// --cache-dir. Each node has its own folder, since a cache that nodes share gets races and stale locks.
import path from "node:path";
import type { Env } from "../base/sourced.ts";
import type { Topology } from "../topology/topology.ts";

interface Cache {
  variable: string;
  folder: string;
  /** Another variable with which a user chooses this cache's place. */
  alsoSetBy?: string;
}

export const EXTENSIONS_VARIABLE = "TORCH_EXTENSIONS_DIR";

const CACHES: Cache[] = [
  { variable: "TRITON_CACHE_DIR", folder: "triton", alsoSetBy: "TRITON_HOME" },
  { variable: "TORCHINDUCTOR_CACHE_DIR", folder: "inductor" },
  { variable: EXTENSIONS_VARIABLE, folder: "extensions" },
  { variable: "PYTORCH_KERNEL_CACHE_PATH", folder: "kernels" },
  { variable: "CUDA_CACHE_PATH", folder: "cuda" },
  { variable: "MIOPEN_CUSTOM_CACHE_DIR", folder: "miopen" },
  { variable: "ASCEND_CACHE_PATH", folder: "cann" },
];

/** Each variable names a folder. One that the user has set is left out. */
export function cacheVariables(
  cacheDir: string | undefined,
  { elastic, nodeName, nodeRank }: Topology,
  env: Env,
): Env {
  if (!cacheDir) return {};
  // An elastic node learns its rank only from torchrun.
  const node = `node-${elastic ? nodeName.replace(/[^\w.-]/g, "_") : nodeRank.value}`;
  return Object.fromEntries(
    CACHES.filter(({ variable, alsoSetBy = variable }) => !env[variable] && !env[alsoSetBy]).map(
      ({ variable, folder }) => [variable, path.join(cacheDir, node, folder)],
    ),
  );
}
