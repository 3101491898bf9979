import fs from "node:fs";
import { expect, test } from "vitest";
import { isRunning, start } from "../support/agent.ts";
import { folder } from "../support/files.ts";
import { AGENT, fixture, needs } from "../support/machine.ts";
import { publicName } from "../support/sockets.ts";

const [RANKS, LOADERS, FILES, MEBIBYTES] = [8, 130, 1024, 200];

const TRAIN = `import multiprocessing, os, signal, sys
def say(text): os.write(1, f"{text}\\n".encode())
def stop(*_): say(f"rank {os.environ['RANK']} saved"); sys.exit(0)
loaders = [multiprocessing.Process(target=signal.pause, daemon=True) for _ in range(${LOADERS})]
for each in loaders: each.start()
signal.signal(signal.SIGTERM, stop)
say(f"pids {os.getpid()} {' '.join(str(each.pid) for each in loaders)}")
say(f"key {os.environ['TRAINAGENT_SOCKET_KEY']}")
signal.pause()
`;

/** The most memory that it has ever held. A cgroup's limit would count the workers' too. */
function peakMebibytes(pid) {
  const status = fs.readFileSync(`/proc/${pid}/status`, "utf8");
  return Number(/^VmHWM:\s*(\d+)/m.exec(status)?.[1] ?? 0) / 1024;
}

test("a job with a thousand loaders stops cleanly while both sockets are flooded", async (context) => {
  needs(context, "python");
  const flags = ["--launcher=direct", "--skip-check=all", `--processes-per-node=${RANKS}`];
  const agent = start(["prlimit", `--nofile=${FILES}`, AGENT, ...flags, "--grace=2m", "train.py"], {
    cwd: folder({ "train.py": TRAIN }),
  });
  const { pid } = agent.child;
  const [, key] = await agent.printed("key (\\S+)\n", RANKS);
  await start(["python3", fixture("flood.py"), publicName(pid), key]).printed("flooding");
  expect(fs.readdirSync(`/proc/${pid}/fd`).length).toBeLessThan(FILES / 2);

  let peak = peakMebibytes(pid);
  const meter = setInterval(() => (peak = Math.max(peak, peakMebibytes(pid))), 20);
  agent.child.once("exit", () => clearInterval(meter));
  agent.signal("SIGTERM");
  const { code, stdout, stderr } = await agent.done;

  expect([code, stdout.match(/rank \d saved/g)?.length]).toEqual([143, RANKS]);
  expect(stderr).not.toMatch(/killing|a bug/);
  const pids = [...stdout.matchAll(/pids (.*)/g)].flatMap(([, all]) => all.split(" "));
  expect([pids.length, pids.filter(isRunning)]).toEqual([RANKS * (LOADERS + 1), []]);
  expect(peak).toBeLessThan(MEBIBYTES);
}, 600_000);
