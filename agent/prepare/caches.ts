import { access, constants, readdir, rm } from "node:fs/promises";
import path from "node:path";
import { reasonOf, withFix } from "../base/errors.ts";
import { makeFolders } from "../base/folders.ts";
import type { Log } from "../base/log.ts";
import type { Env } from "../base/sourced.ts";
import { formatDuration } from "../base/text.ts";
import { within } from "../base/waiting.ts";
import { EXTENSIONS_VARIABLE } from "../plan/caches.ts";

/**
 * Makes the folders of --cache-dir, since CANN uses none that is missing. No worker may be running.
 * False if they can't be used: the job can do without them, but a compiler would fail there.
 */
export async function prepareCaches(caches: Env, limitMs: number, log: Log): Promise<boolean> {
  for (const [variable, folder] of Object.entries(caches)) {
    const prepare = async (): Promise<null> => {
      await makeFolders(folder);
      await access(folder, constants.W_OK);
      if (variable === EXTENSIONS_VARIABLE) await removeLocks(folder);
      return null;
    };
    const problem = await within(limitMs, prepare().catch(reasonOf));
    if (problem === null) continue;
    log.warning(
      withFix(
        `the job runs without --cache-dir, since ${folder} can't be used: ` +
          (problem ?? `it did not answer within ${formatDuration(limitMs)}`),
        "name a folder on a volume that this user may write to",
      ),
    );
    return false;
  }
  return true;
}

/** A build that is killed leaves its lock, and PyTorch would wait for that for ever. */
async function removeLocks(extensions: string): Promise<void> {
  for (const entry of await readdir(extensions, { withFileTypes: true }))
    if (entry.isDirectory()) await rm(path.join(extensions, entry.name, "lock"), { force: true });
}
