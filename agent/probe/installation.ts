import path from "node:path";
import type { Env } from "../base/sourced.ts";
import { lines } from "../base/text.ts";
import type { Installation, LauncherLine } from "../launchers/launcher.ts";
import { isPython } from "../launchers/line.ts";
import type { Disk } from "../settings/disk.ts";
import { findProgram, installed, interpreterOf } from "./programs.ts";
import { runTool } from "./tool.ts";

/**
 * The launcher's own Python and version, for a launcher whose line depends on them. That must be
 * sure, so Python itself is asked, where the checks make do with the names of folders.
 */
export async function probeInstallation(
  { launcher, program: [program = ""] }: LauncherLine,
  env: Env,
  disk: Disk,
): Promise<Installation | undefined> {
  const python = launcher.needsInstallation && (await pythonBehind(program, env, disk));
  if (!python) return undefined;
  // Importing the package would take seconds. Its metadata takes milliseconds.
  const code = `from importlib.metadata import version; print("version", version("${launcher.package}"))`;
  const answer = await runTool(python, ["-c", code], env, disk);
  const version = lines(answer?.output ?? "").find((line) => /^version \d/.test(line));
  return version === undefined ? undefined : { python, version: version.slice("version ".length) };
}

export async function pythonBehind(
  program: string,
  env: Env,
  disk: Disk,
): Promise<string | undefined> {
  if (isPython(program)) return program;
  const script = await findProgram(program, env, disk);
  if (!script) return undefined;
  const interpreter = interpreterOf(script);
  if (interpreter !== undefined && isPython(interpreter)) return interpreter;
  // pip's shell wrapper for long paths names its Python. Others, such as pyenv's, sit beside it.
  const named = /^'''exec' ["']?(\/.+?)["']? "\$0"/m.exec(script.head ?? "")?.slice(1) ?? [];
  const candidates = [...named, path.join(path.dirname(script.path), "python"), "python3"];
  return (await installed(candidates, env, disk))[0];
}
