import { execFileSync } from "node:child_process";
import fs from "node:fs";
import { expect, test } from "vitest";
import { startAgent } from "../support/agent.ts";
import { needs } from "../support/machine.ts";

const WORKER = `import signal, sys
signal.signal(signal.SIGTERM, lambda *_: sys.exit(print("saved")))
print("ready")
signal.pause()`;

function lowestFreeDescriptor(pid) {
  const open = fs.readdirSync(`/proc/${pid}/fd`).map(Number);
  return open.sort((a, b) => a - b).filter((each, index) => each === index).length;
}

test.for([
  ["no descriptor free", lowestFreeDescriptor, 'python3 -c "$0"; true'],
  ["not even its spare one", () => 3, 'exec python3 -c "$0"'],
])("an agent with %s still stops its worker", async ([, limitOf, script], context) => {
  needs(context, "python");
  const agent = startAgent(["sh", "-c", script, WORKER], { env: { LOCAL_RANK: 0 } });
  const { pid } = agent.child;
  await agent.printed("ready");
  // The agent holds a pidfd for its child, and another once a scan has found that.
  const pidfds = () =>
    fs.readdirSync(`/proc/${pid}/fd`).filter((each) => linkOf(pid, each).includes("pidfd"));
  await expect.poll(() => pidfds().length, { timeout: 30_000 }).toBeGreaterThan(1);
  execFileSync("prlimit", [`--pid=${pid}`, `--nofile=${limitOf(pid)}`]);
  agent.signal("SIGTERM");
  await agent.printed("saved");
  expect((await agent.done).code).toBe(143);
});

function linkOf(pid, descriptor) {
  try {
    return fs.readlinkSync(`/proc/${pid}/fd/${descriptor}`);
  } catch {
    return "";
  }
}
