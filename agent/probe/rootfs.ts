import { constants, existsSync, readdirSync, readFileSync } from "node:fs";
import path from "node:path";
import { orUndefined, usageError } from "../base/errors.ts";
import { canAccess } from "../base/folders.ts";
import type { Sourced } from "../base/sourced.ts";

/** The container's files: this machine's, or with `--root` a copy of a pod's. */
export interface RootFs {
  isCopy: boolean;
  pathOf(file: string): string;
  has(file: string): boolean;
  read(file: string): string | undefined;
  /** Those of the files that can be read, each with its path. */
  readAll(files: string[]): Sourced<string>[];
  list(folder: string): string[];
  /** True if this user may read and write it, as a device is used. Nothing is opened to find out. */
  mayOpen(file: string): boolean;
}

export function rootFsAt(root: Sourced<string> | undefined): RootFs {
  if (root && !existsSync(root.value)) {
    throw usageError(`${root.value} (${root.source}) does not exist`, "correct the path");
  }
  const under = (file: string): string => (root ? path.join(root.value, file) : file);
  const read = (file: string): string | undefined =>
    orUndefined(() => readFileSync(under(file), "utf8"));
  return {
    isCopy: root !== undefined,
    pathOf: under,
    has: (file) => existsSync(under(file)),
    read,
    readAll: (files) =>
      files.flatMap((source) => {
        const value = read(source);
        return value === undefined ? [] : [{ value, source }];
      }),
    list: (folder) => orUndefined(() => readdirSync(under(folder)).sort()) ?? [],
    mayOpen: (file) => canAccess(under(file), constants.R_OK | constants.W_OK),
  };
}
