// Versions come from the names of the packages' metadata folders. No Python is started for them.
import { realpathSync } from "node:fs";
import path from "node:path";
import { orUndefined } from "../base/errors.ts";
import type { Env } from "../base/sourced.ts";
import type { Command } from "../launchers/command.ts";
import { LAUNCHERS, PROGRAMS } from "../launchers/index.ts";
import { isPython } from "../launchers/line.ts";
import { pythonBehind } from "./installation.ts";
import { findProgram } from "./programs.ts";
import { rootFsAt } from "./rootfs.ts";

const PACKAGES = ["torch_npu", "nvidia_nccl", ...LAUNCHERS.flatMap((each) => each.package ?? [])];
const METADATA = new RegExp(
  `^(${PACKAGES.join("|")})(?:_cu\\d+)?-(\\d[^-]*?)(?:-py[\\d.]+)?\\.(?:dist|egg)-info$`,
);

// Programs are looked up on PATH, so --root does not apply to them.
const disk = rootFsAt(undefined);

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

export function probeSoftware({ line, argv: [first = ""] }: Command, env: Env): Software {
  const wanted = line?.program.length ? line.program.slice(0, 1) : PROGRAMS;
  const programs = new Set(wanted.filter((name) => findProgram(name, env)?.isExecutable));

  const starters = [...(isPython(first) ? [first] : []), ...programs, "python3", "python"];
  const python = starters
    .map((name) => pythonBehind(name, env))
    .flatMap((name) => (name === undefined ? [] : (findProgram(name, env) ?? [])))[0];

  const versions = new Map<string, string>();
  let torchBuild: string | undefined;
  for (const folder of python ? packageFolders(python.path, env) : []) {
    for (const entry of disk.list(folder)) {
      const [, name, version = ""] = METADATA.exec(entry) ?? [];
      if (name === undefined || versions.has(name)) continue;
      versions.set(name, version);
      if (name === "torch") torchBuild = buildOf(disk.read(`${folder}/torch/version.py`) ?? "");
    }
  }
  return { programs, python: python?.path, versions, torchBuild };
}

/** Where Python's `site` module looks, in its order. */
function packageFolders(python: string, env: Env): string[] {
  const prefixOf = (program: string): string => path.resolve(program, "../..");
  const real = orUndefined(() => realpathSync(python)) ?? python;
  const venv = disk.read(`${prefixOf(python)}/pyvenv.cfg`);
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

function buildOf(versionFile: string): string | undefined {
  if (/^hip\b.*= *['"]/m.test(versionFile)) return "hip";
  if (/^cuda\b.*= *None/m.test(versionFile)) return "cpu";
  return /^cuda\b.*= *['"]([\d.]+)/m.exec(versionFile)?.[1];
}
