import { lstat, rm } from "node:fs/promises";
import path from "node:path";
import { reasonOf } from "../base/errors.ts";
import type { Log } from "../base/log.ts";

/** The hook puts this file into each folder that it makes for extra saves. */
const MARKER = ".trainagent-extra";

/** Removes only what has the marker. Nodes that share a volume may each try. */
export async function removeExtraSaves(folders: Iterable<string>, log: Log): Promise<void> {
  for (const folder of folders) {
    // Anyone can put a marker into a folder such as /tmp.
    const owner = await ownerOf(folder);
    if (owner === undefined || owner !== (await ownerOf(path.join(folder, MARKER)))) continue;
    await rm(folder, { recursive: true, force: true, maxRetries: 2 }).catch((error: unknown) =>
      log.warning(`the extra saves in ${folder} could not be removed: ${reasonOf(error)}`),
    );
  }
}

const ownerOf = async (file: string): Promise<number | undefined> =>
  (await lstat(file).catch(() => undefined))?.uid;
