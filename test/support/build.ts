import fs from "node:fs";
import path from "node:path";
import { execaSync } from "execa";

const PROJECT = path.resolve(import.meta.dirname, "../..");
/** What the build says, once the bundle is written, of a Node that is linked to libnode. */
const ONLY_BUNDLE = "can't be made into dist/trainagent";

/** Tests run what users run. Where this Node can't be made into an executable, that is the bundle. */
export function buildIn(cwd) {
  const options = { cwd, all: true, reject: false };
  const { failed, all } = execaSync(process.execPath, ["docker/build.js"], options);
  if (!failed) return;
  // The tests would take an earlier build's executables for this one's.
  for (const name of ["trainagent", "portable"])
    fs.rmSync(path.join(cwd, "dist", name), { recursive: true, force: true });
  if (!all.includes(ONLY_BUNDLE)) throw new Error(`the build failed:\n${all}`);
  fs.chmodSync(path.join(cwd, "dist/trainagent.cjs"), 0o755);
}

export default () => buildIn(PROJECT);
