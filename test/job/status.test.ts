import { once } from "node:events";
import net from "node:net";
import { beforeEach, expect, onTestFinished, test } from "vitest";
import { exitCodes, freePort, loopbackJob, runAgent, start } from "../support/agent.ts";
import { allReady, direct, runningJob } from "../support/faults.ts";
import { AGENT, needs } from "../support/machine.ts";
import { asPid1 } from "../support/pods.ts";

beforeEach((context) => needs(context, "python"));

const exec = (pod, ...args) =>
  start(["nsenter", "--pid", "--mount", `--target=${pod.pid()}`, AGENT, ...args]);

test("status shows the phase, the attempt, the peers and the last output", async () => {
  const { nodes, node, fault } = await runningJob(2, direct("--max-restarts", "3"));
  fault(0, 42);
  await allReady(nodes, 1);
  expect(JSON.parse((await node(1, ["status", "--json"]).done).stdout)).toMatchObject({
    pid: nodes[1].child.pid,
    phase: "training",
    nodeRank: 1,
    attempt: 1,
    maxRestarts: 3,
    peers: { training: 2, ended: 0, silent: 0 },
    secondsSinceOutput: expect.any(Number),
    lastCause: "node 0 (box-0): rank 0 exited with code 42",
  });
  expect((await node(0, ["status"]).done).stdout).toMatch(
    /^phase +training\nnode +0 of 2\nattempt +1 .*\npeers +2 training.*\nlast output here +[\d.]+s ago/,
  );
});

test("status finds the active agent of its own container, or says that there is none", async (context) => {
  needs(context, "root");
  const [idle, empty] = [asPid1([AGENT, "--hold"]), asPid1(["sh", "-c", "echo up; cat"])];
  await Promise.all([idle.printed("holding"), empty.printed("up")]);
  expect((await exec(idle, "status").done).stdout).toMatch(/^phase +idle/);
  await exec(idle, "sh", "-c", "echo ready; cat").printed("^ready");
  expect((await exec(idle, "status").done).stdout).toMatch(/^phase +training/);
  expect(await exec(empty, "status").done).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("no agent runs in this container"),
  });
});

test("/healthz is up during the barrier, also among idle connections, and /metrics follows", async () => {
  const [{ node }, port] = [await loopbackJob(2), await freePort()];
  const get = async (path) => (await fetch(`http://127.0.0.1:${port}${path}`)).text();
  const nodes = [node(1, direct("--metrics-port", port))];
  await nodes[0].printed("waiting");
  for (let count = 0; count < 300; count++) {
    const idle = net.connect(port, "127.0.0.1").on("error", () => {});
    onTestFinished(() => idle.destroy());
    await once(idle, "connect");
  }
  expect(await get("/healthz")).toBe("ok: waiting\n");
  expect((await node(1, ["status"]).done).stdout).toMatch(/waiting for +missing: node 0/);

  nodes.push(node(0, direct()));
  await allReady(nodes);
  const metrics = await get("/metrics");
  expect(metrics).toContain('\ntrainagent_phase{phase="training"} 1\n');
  expect(metrics).toContain('\ntrainagent_peers{state="training"} 2\n');
  for (const line of metrics.trimEnd().split("\n"))
    expect(line).toMatch(
      /^# (HELP|TYPE) trainagent_\w+ .+|^trainagent_\w+(\{\w+="\w+"\})? [\d.]+$/,
    );
});

test("a caller of /metrics that asks again before it is answered is dropped", async () => {
  const [{ node }, port] = [await loopbackJob(2), await freePort()];
  await node(1, direct("--metrics-port", port)).printed("waiting");
  const ask = "GET /healthz HTTP/1.1\r\nHost: agent\r\n\r\n";
  const caller = net.connect(port, "127.0.0.1").on("error", () => {});
  const answers = [];
  caller.on("data", (data) => answers.push(...(String(data).match(/ok: waiting/g) ?? [])));
  caller.write(ask);
  while (answers.length < 1) await once(caller, "data");
  caller.write(ask);
  while (answers.length < 2) await once(caller, "data");
  caller.write(ask.repeat(100));
  await new Promise((closed) => caller.on("close", closed));
  expect(answers.length).toBeLessThanOrEqual(3);
});

test("a metrics port that is taken only warns", async () => {
  const port = await freePort();
  const holder = net.createServer().listen(port);
  onTestFinished(() => holder.close());
  expect(await runAgent(["--metrics-port", port, "true"])).toMatchObject({
    code: 0,
    stderr: expect.stringContaining(`metrics are not served on port ${port}`),
  });
});

test("--log-format json covers each of the agent's lines, and none of the command's", async () => {
  const { node } = await loopbackJob(2);
  const args = ["--log-format", "json", "sh", "-c", "echo plain; [ $RANK = 0 ] || exit 3"];
  const nodes = [node(0, args), node(1, args)];
  await exitCodes(nodes);
  const { stdout, stderr } = await nodes[1].done;
  expect(stdout).toBe("plain\n");
  expect(
    stderr
      .trimEnd()
      .split("\n")
      .map((line) => JSON.parse(line))
      .at(-1),
  ).toMatchObject({
    level: "error",
    nodeRank: 1,
    attempt: 0,
    message: expect.stringMatching(/^first cause: node 1/),
  });
  const refused = await runAgent(["--log-format", "json", "--grace", "soon", "true"]);
  expect(JSON.parse(refused.stderr).message).toContain("--grace");
});
