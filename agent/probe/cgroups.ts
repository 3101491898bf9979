import path from "node:path";
import type { RootFs } from "./rootfs.ts";

/**
 * The folders of this process's group and of those above it, its own first. The container's group
 * is the root, unless the host's tree is mounted. Version 2 has no controller in its paths.
 */
export function cgroupFolders(rootFs: RootFs, controller: "cpu" | "memory" | "" = ""): string[] {
  const own = new RegExp(`^\\d+:(?:\\w+,)*${controller}(?:,\\w+)*:(.*)`, "m");
  const names = (own.exec(rootFs.read("/proc/self/cgroup") ?? "")?.[1] ?? "").split("/");
  const groups = names.filter(Boolean).map((_, depth, all) => all.slice(0, all.length - depth));
  return [...groups, []].map((group) => path.join("/sys/fs/cgroup", controller, ...group));
}

/** How many processes the kernel has killed in this container for lack of memory. */
export function countOomKills(rootFs: RootFs): number | undefined {
  // A group in between also counts the kills in other containers.
  const ownOrRoot = (folders: string[], file: string): string[] =>
    [folders[0], folders.at(-1)].map((folder) => `${folder}/${file}`);
  const [counters] = rootFs.readAll([
    ...ownOrRoot(cgroupFolders(rootFs, "memory"), "memory.oom_control"),
    ...ownOrRoot(cgroupFolders(rootFs), "memory.events"),
  ]);
  const count = /^oom_kill (\d+)/m.exec(counters?.value ?? "")?.[1];
  return count === undefined ? undefined : Number(count);
}
