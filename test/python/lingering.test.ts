// A process that has raised an exception is killed only on proof that it is an idle rank.
import fs from "node:fs";
import { expect, test } from "vitest";
import { startAgent } from "../support/agent.ts";
import { folder } from "../support/files.ts";
import { needs } from "../support/machine.ts";

const WAIT = `import os, socket, sys, threading, time
def wait():
    while not os.path.exists("go"): time.sleep(0.1)
    print("done", flush=True)
    os._exit(0)
`;
const RAISE = `\nprint("raising", flush=True)\nraise OSError("no data")`;
const IDLE = "threading.Thread(target=wait).start()";
const ONLY_NAMED = "def save_shards(): wait()\nthreading.Thread(target=save_shards).start()";
const DIRECT = ["--launcher", "direct", "train.py"];

const SPARED = {
  "is in a save that it has told of": [
    DIRECT,
    `from _trainagent.ledger import saves\nsaves.begin("/out/checkpoint-1")\n${IDLE}`,
  ],
  serves: [
    DIRECT,
    `server = socket.create_server(("127.0.0.1", 0))
threading.Thread(target=server.accept).start()
threading.Thread(target=wait, daemon=True).start()`,
  ],
  "has become another program": [
    DIRECT,
    `import atexit\natexit.register(os.execv, sys.executable, [sys.executable, "wait.py"])`,
  ],
  "runs beside the training": [["sh", "-c", "python3 train.py & sleep 1000 & wait"], IDLE],
};

function launch(args, code) {
  const cwd = folder({ "train.py": WAIT + code + RAISE, "wait.py": `${WAIT}wait()` });
  return startAgent(["--skip-check=all", ...args], { cwd });
}

test("only a rank that is idle is killed", async (context) => {
  needs(context, "python");
  const jobs = Object.values(SPARED).map(([args, code]) => launch(args, code));
  for (const job of jobs) await job.printed("raising");
  // The controls are the clock: each raises later than all that must be spared.
  for (const args of [DIRECT, ["sh", "-c", "python3 train.py; exit $?"]])
    expect((await launch(args, ONLY_NAMED).done).stderr).toContain("so it is killed");
  for (const [at, name] of Object.keys(SPARED).entries()) {
    expect(jobs[at].output(), name).not.toContain("so it is killed");
    fs.writeFileSync(`${jobs[at].cwd}/go`, "");
    await jobs[at].printed("^done");
  }
});
