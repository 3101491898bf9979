// A shim stands first on PATH under a launcher's name, for a script that replaces PYTHONPATH.
// It is Python, as the launcher is: a script may run it with `python $(which torchrun)`, and a shell
// in between would drop or change variables, such as exported functions.
import path from "node:path";

/** The longest `#!` line that every kernel reads whole. */
const MAX_SHEBANG_BYTES = 127;

export interface Shim {
  file: string;
  /** The real launcher and its interpreter, as they were found when the job started. */
  launcher: string;
  python: string;
}

/** Undefined if no `#!` line can name that Python. Without a shim, the launcher is found as usual. */
export function shimText({ file, launcher, python }: Shim): string | undefined {
  const shebang = `#!${python} -ES`;
  if (!/^\/\S+$/.test(python) || Buffer.byteLength(shebang) > MAX_SHEBANG_BYTES) return undefined;
  return `${shebang}
# coding: utf-8
"""Puts trainagent's hook back on PYTHONPATH, and runs the real launcher."""
import os, signal, sys

SHIM, LAUNCHER = ${JSON.stringify(file)}, ${JSON.stringify(launcher)}
SHIMS, NAME = os.path.split(SHIM)
HOOK = ${JSON.stringify(path.resolve(file, "../.."))}

folders = os.environ.get("PATH", "").split(":")
later = folders[folders.index(SHIMS):] if SHIMS in folders else []
for each in [os.path.join(folder, NAME) for folder in later]:
    if os.path.isfile(each) and os.access(each, os.X_OK) and not os.path.samefile(each, SHIM):
        LAUNCHER = each
        break

changes = {"PATH": ":".join(each for each in folders if each != SHIMS)} if later else {}
own = os.environ.get("PYTHONPATH", "")
if HOOK not in own.split(":"):
    changes.update(TRAINAGENT_PYTHONPATH=own, PYTHONPATH=HOOK + ":" + own if own else HOOK)
os.environ.update(changes)
sys.argv[0] = LAUNCHER

if sys.flags.no_site:
    # Started by its first line. The launcher must not inherit what Python changes at its start.
    with open("/proc/self/environ", "rb") as file:
        if b"\\0LC_CTYPE=" not in b"\\0" + file.read():
            os.environ.pop("LC_CTYPE", None)
    for each in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(each, signal.SIG_DFL)
    os.execv(LAUNCHER, sys.argv)

# The script chose this interpreter, or a debugger in it, so the launcher runs here.
import runpy

folder = os.path.dirname(os.path.realpath(LAUNCHER))
sys.path[:] = [folder if each in (SHIMS, os.path.realpath(SHIMS)) else each for each in sys.path]
runpy.run_path(LAUNCHER, run_name="__main__")
`;
}
