import fs from "node:fs";
import path from "node:path";
import { folder, read } from "../../support/files.ts";

/** Holds training in mid-run without a change to its script: /gate is on the image's PYTHONPATH. */
export function closedGate() {
  const source = folder({ "sitecustomize.py": read(import.meta.dirname, "sitecustomize.py") });
  const touch = (name) => fs.writeFileSync(path.join(source, name), "");
  return {
    mount: { source, target: "/gate" },
    open: () => touch("open"),
    failRank: (rank) => touch(`fail-${rank}`),
  };
}
