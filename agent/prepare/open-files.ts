import { AgentError, EXIT, withFix } from "../base/errors.ts";
import { softLimit } from "../probe/limits.ts";
import { rootFsAt } from "../probe/rootfs.ts";

/** For the agent's own files, and its workers' pipes. */
const SPARE = 200;
/** More than a node has ranks, and few enough that their buffers stay small. */
const MAX_CLIENTS = 512;

/** Node has already raised the soft limit as far as it may. */
export const allowedFiles = (): number => softLimit(rootFsAt(undefined), "open files") ?? Infinity;

/** The local sockets' clients get a quarter of the files that the links to other nodes leave. */
export function placesForClients(allowed: number, links: number): number {
  return Math.min(Math.floor((allowed - links) / 4), MAX_CLIENTS);
}

/** Node 0 keeps a link to every node. */
export function refuseIfFewFiles(nodeCount: number): void {
  const allowed = allowedFiles();
  if (allowed >= nodeCount + SPARE) return;
  throw new AgentError(
    withFix(
      `node 0 needs a link to each of ${nodeCount} nodes, but may open only ${allowed} files`,
      `use docker run --ulimit nofile=${4 * nodeCount + 1024}, or raise LimitNOFILE of the machine's container runtime`,
    ),
    EXIT.checkFailed,
  );
}
