import { access, constants, stat } from "node:fs/promises";
import path from "node:path";
import type { Env } from "../base/sourced.ts";
import { readStart, type Disk } from "../settings/disk.ts";

export const DEFAULT_PATH = "/usr/local/bin:/usr/bin:/bin";
const HEAD_BYTES = 4096;

export interface FileFacts {
  path: string;
  isFolder: boolean;
  isExecutable: boolean;
  /** How the file starts. Undefined if it can't be read. */
  head: string | undefined;
}

export function inspectFile(name: string, disk: Disk): Promise<FileFacts | undefined> {
  return disk.ask(name, async (file) => {
    const stats = await stat(file);
    const facts = { path: name, isFolder: stats.isDirectory(), isExecutable: false, head: "" };
    // Reading a pipe, as in `bash <(...)`, would take the script away from the shell.
    if (!stats.isFile()) return facts;
    const isExecutable = await access(file, constants.X_OK).then(
      () => true,
      () => false,
    );
    const head = await readStart(file, HEAD_BYTES).then(String, () => undefined);
    return { ...facts, isExecutable, head };
  });
}

/** Looks a program up as a shell does, but falls back on a match that lacks its run bit. */
export async function findProgram(
  name: string,
  env: Env,
  disk: Disk,
): Promise<FileFacts | undefined> {
  if (name.includes("/")) return inspectFile(name, disk);
  let unusable: FileFacts | undefined;
  for (const folder of (env.PATH ?? DEFAULT_PATH).split(":")) {
    const found = await inspectFile(disk.resolve(path.join(folder, name)), disk);
    if (found?.isExecutable) return found;
    if (!found?.isFolder) unusable ??= found;
  }
  return unusable;
}

/** Those of the programs that can be run. */
export async function installed(names: string[], env: Env, disk: Disk): Promise<string[]> {
  const found: string[] = [];
  for (const name of names)
    if ((await findProgram(name, env, disk))?.isExecutable) found.push(name);
  return found;
}

/** The program that a script's `#!` line names, looking through `env`. */
export function interpreterOf({ head }: FileFacts): string | undefined {
  const shebang = /^#!(.*)/.exec(head ?? "")?.[1];
  const [program, ...rest] = shebang?.trim().split(/\s+/) ?? [];
  if (program === undefined || path.basename(program) !== "env") return program;
  return rest.find((word) => !/^-|=/.test(word));
}

export function hasWindowsLineEnds({ head = "" }: FileFacts): boolean {
  const [first = "", ...rest] = head.split("\n");
  return (
    first.endsWith("\r") || rest.filter((line) => line.endsWith("\r")).length * 2 > rest.length
  );
}
