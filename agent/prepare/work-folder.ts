// A run touches its work folder only off the main thread, since that may be on a volume that hangs.
import {
  access,
  chmod,
  constants,
  mkdir,
  mkdtemp,
  readdir,
  readFile,
  rename,
  rm,
  rmdir,
  unlink,
  writeFile,
} from "node:fs/promises";
import path from "node:path";
import { AgentError, errorCode, EXIT, reasonOf, usageError, withFix } from "../base/errors.ts";
import { makeFolders, scratchFolders } from "../base/folders.ts";
import type { Log } from "../base/log.ts";
import { variable, type Env, type Sourced } from "../base/sourced.ts";
import { formatDuration } from "../base/text.ts";
import { within } from "../base/waiting.ts";
import type { PlannedFile } from "../launchers/launcher.ts";
import { HOOK_FILES, HOOK_FOLDER, HOOK_PACKAGES } from "../python/files.ts";
import type { Disk } from "../settings/disk.ts";
import type { Topology } from "../topology/topology.ts";

const REMOVE_MS = 2000;
const SHELTERS = ["/var/tmp", "/tmp", "/dev/shm"];

export interface FolderRequest {
  workDir: Sourced<string> | undefined;
  env: Env;
  topology: Topology;
}

/** The folder that a run would make now. Nothing is written. */
export async function foreseeWorkFolder(request: FolderRequest, disk: Disk): Promise<string> {
  const [parent = "/tmp"] = parents(request);
  for (let copy = 1; ; copy++) {
    const folder = folderIn(parent, request.topology, copy);
    if (!(await disk.has(folder))) return folder;
  }
}

/**
 * A new folder, which no other agent can also get: pods may share /tmp or --work-dir, and one
 * container may hold several agents. mkdir decides, since it is atomic even on NFS.
 */
export async function claimWorkFolder(request: FolderRequest): Promise<string> {
  const failures = [];
  for (const parent of parents(request)) {
    try {
      await makeFolders(parent);
      for (let copy = 1; ; copy++) {
        const folder = folderIn(parent, request.topology, copy);
        if (await tryToMake(folder)) return folder;
      }
    } catch (error) {
      failures.push(`${parent}: ${reasonOf(error)}`);
    }
  }
  const source = request.workDir ? ` (${request.workDir.source})` : "";
  throw usageError(
    `cannot make a work folder${source}: ${failures.join("; ") || "no folder is writable"}`,
    "mount a writable volume, such as an emptyDir, and name it with --work-dir",
  );
}

/**
 * A folder for a script's hook and shims, hidden and if possible outside $TMPDIR. A script may clean
 * that, and bash, which remembers where it found a shim, would fail before it could be written again.
 */
export async function claimShelter(env: Env): Promise<string | undefined> {
  const temporary = path.resolve(variable(env, "TMPDIR")?.value ?? "/tmp");
  for (const parent of [...SHELTERS.filter((each) => each !== temporary), temporary]) {
    const folder = await mkdtemp(path.join(parent, ".trainagent-")).catch(ignore);
    if (folder === undefined) continue;
    try {
      // The place may be full, or mounted noexec. The script may become another user.
      const trial = path.join(folder, "trial");
      await writeFile(trial, "\n", { mode: 0o700 });
      await access(trial, constants.X_OK);
      await chmod(folder, 0o755);
      return folder;
    } catch {
      await removeWorkFolder(folder);
    }
  }
  return undefined;
}

/** The result of some work on `folder`, or an error if its volume does not answer. */
export async function inTime<T>(work: Promise<T>, folder: string, limitMs: number): Promise<T> {
  const result = await within(limitMs, work);
  if (result !== undefined) return result;
  const problem = `${folder} did not answer within ${formatDuration(limitMs)}`;
  const fix = "check its volume, or name a local folder with --work-dir";
  throw new AgentError(withFix(problem, fix), EXIT.checkFailed);
}

/** The agent makes only files and the hook's folder there. Any other folder is someone else's, and stays. */
export async function removeWorkFolder(folder: string): Promise<void> {
  const remove = async (): Promise<void> => {
    await rm(path.join(folder, HOOK_FOLDER), { recursive: true, force: true });
    for (const name of await readdir(folder)) await unlink(path.join(folder, name)).catch(ignore);
    await rmdir(folder);
  };
  await within(REMOVE_MS, remove().catch(ignore));
}

/** The job can do without the hook, so a failure is only a warning. */
export async function writeHook(folder: string, shims: PlannedFile[], log: Log): Promise<void> {
  try {
    // Nothing reads a new folder yet, and plain writes take half the time of atomic ones.
    const isNew = await mkdir(folder).then(() => true, ignore);
    for (const name of isNew ? HOOK_PACKAGES : []) await mkdir(path.join(folder, name));
    for (const [name, text] of Object.entries(HOOK_FILES)) {
      const file = path.join(folder, name);
      await (isNew && name.includes("/")
        ? writeFile(file, text)
        : writeAtomically({ path: file, text }));
    }
    for (const shim of shims) await writeAtomically(shim, 0o755);
  } catch (error) {
    log.warning(`the workers run without the hook: ${reasonOf(error)}`);
  }
}

/** A reader sees the old file or the new one, never a part. */
export async function writeAtomically(
  { path: file, text }: PlannedFile,
  mode = 0o666,
): Promise<void> {
  // A restart then needs no writable folder.
  if ((await readFile(file, "utf8").catch(ignore)) === text) return;
  const draft = `${file}.${Math.random().toString(36).slice(2)}.tmp`;
  try {
    await makeFolders(path.dirname(file));
    await writeFile(draft, text, { flag: "wx", mode });
    await rename(draft, file);
  } catch (error) {
    await unlink(draft).catch(ignore);
    throw usageError(`cannot write ${file}: ${reasonOf(error)}`, "choose a writable place for it");
  }
}

const ignore = (): undefined => undefined;

function parents({ workDir, env }: FolderRequest): string[] {
  return workDir ? [path.resolve(workDir.value)] : scratchFolders(env);
}

function folderIn(parent: string, { jobId, nodeRank }: Topology, copy: number): string {
  const job = jobId ? `-${jobId.value.replace(/[^\w.-]/g, "_").slice(0, 63)}` : "";
  return path.join(
    parent,
    `trainagent${job}-node-${nodeRank.value}${copy === 1 ? "" : `.${copy}`}`,
  );
}

async function tryToMake(folder: string): Promise<boolean> {
  try {
    await mkdir(folder, { mode: 0o755 });
  } catch (error) {
    if (errorCode(error) === "EEXIST") return false;
    throw error;
  }
  try {
    // On a full tmpfs the folder can be made, but its files can't.
    const trial = path.join(folder, "hostfile");
    await writeFile(trial, "\n");
    await unlink(trial);
    return true;
  } catch (error) {
    await removeWorkFolder(folder);
    throw error;
  }
}
