import type { ProcessTable } from "../os/process-table.ts";

/**
 * True if only one process of the command can act, and all others wait for a child or a pipe. While
 * a launcher waits for the other nodes it is that one, so the script can start no launch beside it.
 */
export function runsOneThing(processes: ProcessTable): boolean {
  const tree = processes.read();
  if (tree.filter((each) => !each.waitsForAnother()).length !== 1) return false;
  // A shell that waits may do so for a child that it has started since the first look.
  return processes.read().every(({ id }) => tree.some((each) => each.id === id));
}
