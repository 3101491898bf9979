import { execa } from "execa";
import { parseEnviron } from "../base/bytes.ts";
import { usageError } from "../base/errors.ts";
import type { Env, Sourced } from "../base/sourced.ts";
import { formatDuration, shellQuote } from "../base/text.ts";
import type { Disk } from "../settings/disk.ts";
import { findProgram, hasWindowsLineEnds, inspectFile } from "./programs.ts";
import { finishOrKill } from "./tool.ts";

const SHELL_BOOKKEEPING = ["_", "SHLVL", "PWD", "OLDPWD"];

/** The environment as it is after sourcing the script. Only variables carry over. */
export async function sourceEnvScript(
  { value: file, source }: Sourced<string>,
  env: Env,
  disk: Disk,
): Promise<Env> {
  const fail = (problem: string, fix: string): Error =>
    usageError(`${file} (${source}) ${problem}`, fix);
  const script = await inspectFile(file, disk);
  if (script?.head === undefined || script.isFolder) {
    throw fail("is not a readable file", "correct the path, or mount the file into the container");
  }
  if (hasWindowsLineEnds(script)) {
    throw fail("has Windows (CRLF) line ends", `sed -i 's/\\r$//' ${shellQuote(file)}`);
  }
  if (script.head.startsWith("\ufeff")) {
    throw fail("starts with a byte order mark", "save it as UTF-8 without a BOM");
  }

  // Vendors' scripts use BASH_SOURCE.
  const bash = (await findProgram("bash", env, disk)) ?? (await findProgram("bash", {}, disk));
  // The variables come back on a descriptor that the script and its daemons never see. The script's
  // own output goes to stderr, which keeps `print-config --json` valid.
  const line = [
    "exec 9>&1 >&2",
    `. ${shellQuote(disk.resolve(file))} 9>&-`,
    "case $? in 0) command -p env -0 >&9 ;; *) exit ;; esac",
  ].join("\n");
  const subprocess = execa(bash?.path ?? "/bin/sh", ["-c", line], {
    env,
    cwd: disk.cwd,
    extendEnv: false,
    stdio: ["ignore", "pipe", "inherit"],
    encoding: "buffer",
    reject: false,
    detached: true,
  });
  const result = await finishOrKill(subprocess, disk.limitMs);
  if (!result)
    throw fail(`did not end within ${formatDuration(disk.limitMs)}`, "raise --probe-timeout");
  if (result.failed) {
    throw fail(
      `ended with ${result.signal ?? result.code ?? `status ${result.exitCode}`}`,
      "correct it; if that status is harmless, source it from a script that ends with `true`",
    );
  }
  if (result.stdout.length === 0) throw fail("called exit", "use `return` in a sourced script");

  const isBookkeeping = ([name]: [string, string]): boolean => SHELL_BOOKKEEPING.includes(name);
  const sourced = Object.entries(parseEnviron(Buffer.from(result.stdout)));
  return Object.fromEntries([
    ...sourced.filter((each) => !isBookkeeping(each)),
    ...Object.entries(env).filter(isBookkeeping),
  ]);
}
