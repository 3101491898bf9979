// `NAME=value` words before a command, as people copy them from a shell line.
import type { Env } from "../base/sourced.ts";
import type { Disk } from "../settings/disk.ts";

export async function splitAssignments(
  words: string[],
  disk: Disk,
): Promise<{ assigned: Env; argv: string[] }> {
  const assigned: Record<string, string> = {};
  for (const [index, word] of words.entries()) {
    const [, name, value = ""] = /^([A-Za-z_]\w*)=(.*)$/s.exec(word) ?? [];
    // A path such as `lr=0.1/run.sh` is the command itself.
    if (name === undefined || (await disk.has(word))) return { assigned, argv: words.slice(index) };
    assigned[name] = value;
  }
  return { assigned: {}, argv: words };
}
