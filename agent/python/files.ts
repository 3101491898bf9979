// The hook's source, which the agent writes into a folder that comes first on PYTHONPATH.
import path from "node:path";

export const HOOK_FOLDER = ".trainagent-hook";

// Vite knows this call, and docker/build/bundle.js puts its result in its place.
const SOURCES = import.meta.glob("./**/*.py", { query: "?raw", import: "default", eager: true });

/** By name, sitecustomize comes last, so that a hook that is only partly written is never loaded. */
export const HOOK_FILES: Readonly<Record<string, string>> = Object.fromEntries(
  Object.entries(SOURCES).map(([name, text]) => [path.normalize(name), text]),
);

export const HOOK_PACKAGES = Object.keys(HOOK_FILES)
  .filter((name) => name.endsWith("/__init__.py"))
  .map((name) => path.dirname(name));

/** Within the hook's folder. It comes first on PATH, and holds a shim for each installed launcher. */
export const SHIM_FOLDER = "bin";
