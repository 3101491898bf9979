// Three agents on loopback, one of them late, meet and train. One rank gets stuck, and is named.
import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:net";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";

const NODES = 3;
const LATE_MS = 3000;

const beside = (name) => fileURLToPath(new URL(name, import.meta.url));
const has = (program) => spawnSync(program, ["--help"]).status === 0;
const [remark, ...command] = chooseWorker();
const port = await freePort();
const sums = [];

console.log(remark);
const early = [runNode(0), runNode(1)];
await sleep(LATE_MS);
console.log("Node 2 starts late.");
const codes = await Promise.all([...early, runNode(2)]);

const expected = (NODES * (NODES + 1)) / 2;
const isRight =
  codes.every((code) => code === 0) && sums.filter((sum) => sum === expected).length === NODES;
console.log(
  isRight ? `All ${NODES} nodes got ${expected}.` : `The demo failed. Exit codes: ${codes}.`,
);
process.exitCode = isRight ? 0 : 1;

function chooseWorker() {
  if (has("torchrun"))
    return ["The workers use PyTorch. Rank 2 will be stuck for 15 s.", beside("train.py")];
  if (has("python3"))
    return [
      "There is no torchrun on PATH, so the workers use sockets. Rank 2 will get stuck. Without\n" +
        "PyTorch's collectives, it takes --hang-timeout to find that. The job then restarts.",
      ...["--hang-timeout=5s", "--max-restarts=1"],
      beside("train_without_pytorch.py"),
    ];
  return [
    "There is no Python on PATH, so the nodes only meet. Install PyTorch to see a stall explained.",
    ...[process.execPath, beside("all-reduce.js")],
  ];
}

async function runNode(rank) {
  const flags = `--nodes ${NODES} --node-rank ${rank} --master-addr 127.0.0.1 --master-port ${port} --accelerator cpu --barrier-timeout 1m`;
  const loopback = process.platform === "darwin" ? "lo0" : "lo";
  const agent = spawn(
    process.execPath,
    [beside("../../dist/trainagent.cjs"), ...flags.split(" "), ...command],
    {
      env: { ...process.env, GLOO_SOCKET_IFNAME: loopback, OMP_NUM_THREADS: "1" },
      stdio: ["ignore", "pipe", "pipe"],
    },
  );
  for (const input of [agent.stdout, agent.stderr]) {
    createInterface({ input }).on("line", (line) => {
      console.log(`node ${rank} | ${line}`);
      sums.push(...[...line.matchAll(/the sum is (\d+)/g)].map(([, sum]) => Number(sum)));
    });
  }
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
