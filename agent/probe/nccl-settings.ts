// NCCL's settings, read as NCCL reads them (its src/misc/param.cc).
import type { Env, Sourced } from "../base/sourced.ts";
import type { Disk } from "../settings/disk.ts";
import type { RootFs } from "./rootfs.ts";

export type Variables = ReadonlyMap<string, Sourced<string>>;

export interface NcclSettings {
  /** The files that could be read, strongest first. */
  files: Sourced<string>[];
  /** The environment, with its gaps filled from the files. */
  variables: Variables;
}

export function variablesOf(env: Env): Map<string, Sourced<string>> {
  return new Map(Object.entries(env).map(([source, value]) => [source, { value, source }]));
}

export async function probeNcclSettings(
  rootFs: RootFs,
  env: Env,
  disk: Disk,
): Promise<NcclSettings> {
  const own = env.NCCL_CONF_FILE || `${env.HOME ?? "/root"}/.nccl.conf`;
  const files: Sourced<string>[] = [];
  const variables = variablesOf(env);
  for (const source of [own, "/etc/nccl.conf"]) {
    const text = await disk.peek(rootFs.pathOf(source));
    if (text === undefined) continue;
    files.push({ value: text, source });
    for (const line of text.split(/\r?\n/)) {
      // Nothing is trimmed or unquoted, and the first value wins.
      const [, name, value = ""] = /^([^#=][^=]*)=(.*)/s.exec(line) ?? [];
      if (name !== undefined && !variables.has(name))
        variables.set(name, { value, source: `${name} in ${source}` });
    }
  }
  return { files, variables };
}
