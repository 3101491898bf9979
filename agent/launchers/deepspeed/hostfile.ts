import path from "node:path";
import { usageError } from "../../base/errors.ts";
import type { Sourced } from "../../base/sourced.ts";
import type { Disk } from "../../settings/disk.ts";
import { notUtf8, UNDECODED } from "../../settings/text.ts";
import type { StatedJob, Launch } from "../launcher.ts";

export function hostfileOf({ hostfilePath, workFolder }: Launch): string {
  return hostfilePath ?? path.join(workFolder, "hostfile");
}

export function formatHostfile({ labels, processesPerNode }: Launch): string {
  return labels.map((label) => `${label} slots=${processesPerNode}\n`).join("");
}

/** Reads what the line's --hostfile says about the job, unless the agent itself writes it. */
export async function readHostfile(
  option: Sourced<string> | undefined,
  disk: Disk,
  ownHostfile?: string,
): Promise<StatedJob> {
  if (!option) return {};
  const file = disk.resolve(option.value);
  if (ownHostfile !== undefined && file === disk.resolve(ownHostfile)) return {};
  if (!(await disk.has(file))) {
    throw usageError(
      `${option.source} names ${option.value}, which does not exist; DeepSpeed would train alone`,
      `remove that option, or have trainagent write the file: --hostfile-path ${option.value}`,
    );
  }
  const text = await disk.readText({ ...option, value: file });
  const rows = text.split("\n").flatMap((line, index) => {
    if (/^\s*(#|$)/.test(line)) return [];
    if (line.replace(/#.*/, "").includes(UNDECODED)) throw notUtf8(file, index + 1);
    const [, host, slots] = /^\s*(\S+)\s+slots=(\d+)/.exec(line) ?? [];
    if (host !== undefined && slots !== undefined) return [{ host, slots }];
    throw usageError(`${file}, line ${index + 1}: not a host`, "write it as NAME slots=8");
  });
  const [slots, ...otherSlots] = new Set(rows.map((row) => row.slots));
  if (slots === undefined) {
    throw usageError(
      `${file} (${option.source}) is empty: it lists no host`,
      "remove that option, so that trainagent writes the file",
    );
  }
  if (otherSlots.length > 0) {
    const counts = [slots, ...otherSlots];
    throw usageError(
      `${file} (${option.source}) has hosts with ${counts.join(" and ")} slots, but all nodes need the same number of processes`,
      `give every host slots=${Math.min(...counts.map(Number))}`,
    );
  }
  return {
    hosts: { value: rows.map(({ host }) => host), source: file },
    nodeCount: { value: String(rows.length), source: file },
    processesPerNode: { value: slots, source: file },
  };
}
