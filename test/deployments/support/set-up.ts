import { execaSync } from "execa";
import build from "../../support/build.ts";
import { inProject } from "../../support/machine.ts";
import { labScript } from "./lab.ts";

const run = (script, ...args) => void execaSync(script, args, { stdio: "inherit" });

export default function setUp() {
  const takeDown = () => run(labScript("cluster.sh"), "down");
  run(labScript("can-start.sh"));
  run(inProject("test/support/install-launchers.sh"));
  build();
  run(labScript("install.sh"));
  run(labScript("images.sh"));
  // The cluster has a session of its own, and would outlive a failed start or a Ctrl-C.
  process.once("exit", takeDown);
  run(labScript("cluster.sh"), "up");
}
