// Three agents on loopback train. One rank gets stuck and is named, the job restarts from its
// checkpoint, and the report tells what that cost.
import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import path from "node:path";

const NODES = 3;

const beside = (name) => path.resolve(import.meta.dirname, name);
const pythonRuns = (code) => spawnSync("python3", ["-c", code]).status === 0;
const { remark, args } = chooseJob();
const port = await freePort();
const folder = mkdtempSync(path.join(tmpdir(), "trainagent-demo-"));

console.log(`${remark}\nThis is the log of node 0. The other nodes name the same cause.\n`);
const codes = await Promise.all(Array.from({ length: NODES }, (_, rank) => runNode(rank)));
console.log("\n$ trainagent report logs");
codes.push(await trainagent(["report", "logs"], "inherit"));

if (codes.every((code) => code === 0)) rmSync(folder, { recursive: true });
else {
  console.error(`The demo failed, with the exit codes ${codes}. The logs are in ${folder}/logs.`);
  process.exitCode = 1;
}

function chooseJob() {
  if (pythonRuns("import importlib.util; assert importlib.util.find_spec('torch')")) {
    return {
      remark: `${NODES} nodes train with PyTorch. Rank 2 will get stuck in step 51.`,
      args: ["--stall-timeout=15s", "--max-restarts=1", beside("train.py")],
    };
  }
  if (pythonRuns("")) {
    return {
      remark:
        `${NODES} nodes train over plain sockets. Rank 2 will get stuck in step 51.\n` +
        "With PyTorch installed, the demo also names the collective, and counts the repeated steps.",
      args: ["--hang-timeout=5s", "--max-restarts=1", beside("train_without_pytorch.py")],
    };
  }
  return {
    remark: "There is no Python on PATH, so the nodes only meet. Install PyTorch to see a stall.",
    args: [process.execPath, beside("all-reduce.js")],
  };
}

function runNode(rank) {
  const flags = `--nodes=${NODES} --node-rank=${rank} --master-addr=127.0.0.1 --master-port=${port} --accelerator=cpu --barrier-timeout=1m --log-dir=logs`;
  return trainagent([...flags.split(" "), ...args], rank === 0 ? "inherit" : "ignore", {
    HOSTNAME: `demo${rank}`,
    GLOO_SOCKET_IFNAME: process.platform === "darwin" ? "lo0" : "lo",
    OMP_NUM_THREADS: "1",
  });
}

async function trainagent(words, output, env) {
  const agent = spawn(process.execPath, [beside("../../dist/trainagent.cjs"), ...words], {
    cwd: folder,
    env: { ...process.env, ...env },
    stdio: ["ignore", output, output],
  });
  const [code] = await once(agent, "close");
  return code;
}

async function freePort() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address();
  server.close();
  return port;
}
