import fs from "node:fs";

export function childrenOf(pid) {
  try {
    const listed = fs.readFileSync(`/proc/${pid}/task/${pid}/children`, "utf8");
    return listed.split(" ").filter(Boolean).map(Number);
  } catch {
    return [];
  }
}

/** The kernel's letter for its main thread. Undefined once the process is gone. */
function stateOf(pid) {
  try {
    return /.*\) (\w)/s.exec(fs.readFileSync(`/proc/${pid}/stat`, "utf8"))[1];
  } catch {
    return undefined;
  }
}

export const isRunning = (pid) => ![undefined, "Z"].includes(stateOf(pid));

/** Whether it or a descendant is on a CPU, or waits for one or for the disk. */
export const isTreeWorking = (pid) =>
  ["R", "D"].includes(stateOf(pid)) || childrenOf(pid).some(isTreeWorking);

export function killTree(pid) {
  const children = childrenOf(pid);
  try {
    process.kill(pid, "SIGKILL");
  } catch {
    // It has ended already.
  }
  children.forEach(killTree);
}
