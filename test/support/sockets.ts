import fs from "node:fs";

/** The names of an agent's two sockets, for a test that has started it in its own namespaces. */
export const publicName = (pid) =>
  `trainagent-${fs.readlinkSync("/proc/self/ns/mnt").replace(/\D/g, "")}-${pid}`;
export const privateName = (key) => `trainagent-job-${key.split(".")[0]}`;
