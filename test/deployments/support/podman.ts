import { randomUUID } from "node:crypto";
import { execaSync } from "execa";
import { onTestFinished } from "vitest";
import { start } from "../../support/agent.ts";
import { podNetwork } from "../../support/pods.ts";
import { labScript, launcherMounts } from "./lab.ts";

const ENGINE = labScript("engine.sh");

/** Runs podman on a network that has only loopback. Its containers do not outlive the test. */
export async function podman() {
  const { enter } = await podNetwork();
  const label = `test=${randomUUID()}`;
  onTestFinished(() => {
    const { stdout } = execaSync(ENGINE, ["podman", "ps", "-aq", `--filter=label=${label}`]);
    if (stdout) execaSync(ENGINE, ["podman", "rm", "--force", "--time=0", ...stdout.split("\n")]);
  });
  const argv = (verb, args) => {
    const volumes = launcherMounts("torch").map((m) => `--volume=${m.source}:${m.target}:ro`);
    const own = ["--pull=never", `--label=${label}`, "--env=GLOO_SOCKET_IFNAME=lo", ...volumes];
    return [...enter, ENGINE, "podman", verb, ...(/^(run|create)$/.test(verb) ? own : []), ...args];
  };
  const options = { env: { LAB_DIR: process.env.LAB_DIR } };
  return {
    start: (verb, ...args) => start(argv(verb, args), options),
    startOnTerminal(verb, ...args) {
      const line = argv(verb, args).map((word) => `'${word}'`);
      return start(["script", "-qec", line.join(" "), "/dev/null"], options);
    },
    async output(verb, ...args) {
      const { code, stdout, stderr } = await this.start(verb, ...args).done;
      if (code !== 0) throw new Error(stderr);
      return stdout.trim();
    },
  };
}
