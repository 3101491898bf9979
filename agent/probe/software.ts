// Versions come from the names of the packages' metadata folders. No Python is started for them.
import { readdir, realpath } from "node:fs/promises";
import path from "node:path";
import type { Env } from "../base/sourced.ts";
import type { Command } from "../launchers/command.ts";
import { LAUNCHERS, PROGRAMS } from "../launchers/index.ts";
import { isPython } from "../launchers/line.ts";
import type { Disk } from "../settings/disk.ts";
import { pythonBehind } from "./installation.ts";
import { findProgram, installed } from "./programs.ts";

const PACKAGES = ["torch_npu", "nvidia_nccl", ...LAUNCHERS.flatMap((each) => each.package ?? [])];
const METADATA = new RegExp(
  `^(${PACKAGES.join("|")})(?:_cu\\d+)?-(\\d[^-]*?)(?:-py[\\d.]+)?\\.(?:dist|egg)-info$`,
);

export interface Software {
  /** The launchers' programs, or the line's own, that are on PATH. */
  programs: ReadonlySet<string>;
  /** The Python behind the launcher, whose packages these are. */
  python: string | undefined;
  /** The version of each package. One that is absent may yet be installed in an unusual place. */
  versions: ReadonlyMap<string, string>;
  /** What PyTorch was built for: a CUDA version, `hip` or `cpu`. */
  torchBuild: string | undefined;
}

/** Programs are looked up on PATH, so --root does not apply to them. */
export async function probeSoftware(
  { line, argv: [first = ""] }: Command,
  env: Env,
  disk: Disk,
): Promise<Software> {
  const programs = await installed(
    line?.program.length ? line.program.slice(0, 1) : PROGRAMS,
    env,
    disk,
  );
  const starters = [...(isPython(first) ? [first] : []), ...programs, "python3", "python"];
  const python = await firstPython(starters, env, disk);

  const versions = new Map<string, string>();
  let torchBuild: string | undefined;
  for (const folder of python ? await packageFolders(python, env, disk) : []) {
    for (const entry of (await disk.ask(folder, (file) => readdir(file)))?.sort() ?? []) {
      const [, name, version = ""] = METADATA.exec(entry) ?? [];
      if (name === undefined || versions.has(name)) continue;
      versions.set(name, version);
      if (name === "torch") torchBuild = buildOf(await disk.peek(`${folder}/torch/version.py`));
    }
  }
  return { programs: new Set(programs), python, versions, torchBuild };
}

async function firstPython(starters: string[], env: Env, disk: Disk): Promise<string | undefined> {
  for (const starter of starters) {
    const name = await pythonBehind(starter, env, disk);
    const python = name && (await findProgram(name, env, disk));
    if (python) return disk.resolve(python.path);
  }
  return undefined;
}

/** Where Python's `site` module looks, in its order. */
async function packageFolders(python: string, env: Env, disk: Disk): Promise<string[]> {
  const prefixOf = (program: string): string => path.resolve(program, "../..");
  const real = (await disk.ask(python, (file) => realpath(file))) ?? python;
  const venv = await disk.peek(`${prefixOf(python)}/pyvenv.cfg`);
  const [, version] =
    /python(\d+\.\d+)$/.exec(real) ?? /^version\w* *= *(\d+\.\d+)/m.exec(venv ?? "") ?? [];
  if (version === undefined) return [];

  const isIsolated = venv !== undefined && !/^include-system-site-packages *= *true/m.test(venv);
  const user = env.HOME && !env.PYTHONNOUSERSITE ? [`${env.HOME}/.local`] : [];
  const prefixes = [
    ...(venv === undefined ? [] : [prefixOf(python)]),
    ...(isIsolated ? [] : [...user, `${prefixOf(real)}/local`, prefixOf(real)]),
  ];
  const layouts = [
    `lib64/python${version}/site-packages`,
    `lib/python${version}/site-packages`,
    `lib/python${version}/dist-packages`,
    "lib/python3/dist-packages",
  ];
  return [
    ...(env.PYTHONPATH?.split(":") ?? []),
    ...prefixes.flatMap((prefix) => layouts.map((layout) => `${prefix}/${layout}`)),
  ];
}

function buildOf(versionFile = ""): string | undefined {
  if (/^hip\b.*= *['"]/m.test(versionFile)) return "hip";
  if (/^cuda\b.*= *None/m.test(versionFile)) return "cpu";
  return /^cuda\b.*= *['"]([\d.]+)/m.exec(versionFile)?.[1];
}
