// Faults in real two-node jobs, under each launcher.
import fs from "node:fs";
import { beforeEach, describe, expect, test } from "vitest";
import { exitCodes, loopbackJob, freePort, startAgent } from "../support/agent.ts";
import {
  allReady,
  expectEnding,
  expectOneSignalFromTwoStops,
  FAULTY,
  runningJob,
} from "../support/faults.ts";
import { folder } from "../support/files.ts";
import { fixture, launcherEnv, needs } from "../support/machine.ts";
import { podNetwork } from "../support/pods.ts";

beforeEach((context) => needs(context, "pytorch"));

const envOf = (launcher) => launcherEnv(launcher === "deepspeed" ? "deepspeed" : "torch");
const jobUnder = (launcher, script, { options = [], workers = 1 } = {}) =>
  runningJob(2, [...options, "--launcher", launcher, FAULTY, ...script], {
    workers,
    env: envOf(launcher),
  });

describe.each(["torchrun", "accelerate", "deepspeed"])("under %s", (launcher) => {
  const FAULTS = [
    ["42", 42, /^first cause: node 1 \(box-1\): rank \d exited with code 42\n$/],
    [
      "SIGKILL",
      137,
      /^first cause: node 1 \(box-1\): rank \d was killed by SIGKILL\n {2}this means: something sent/,
    ],
    [
      "bad batch",
      1,
      /^first cause: node 1 .* exited with code 1\n[^]*\| RuntimeError: bad batch\n$/,
    ],
  ];

  // One job meets all three, one in each attempt, since starting a job is what takes the time.
  test.for([
    ["inside a collective", ["--collective"], 1],
    ["outside a collective", ["--slow-start"], 2],
  ])("a worker's exit, SIGKILL and exception %s", async ([, script, workers]) => {
    const options = ["--max-restarts", "2", "--log-dir", "logs"];
    const { nodes, fault, cwd } = await jobUnder(launcher, script, { options, workers });
    const rank = 2 * workers - 1;
    for (const [attempt, [how]] of FAULTS.entries()) {
      await allReady(nodes, attempt, workers);
      fault(rank, how);
    }
    await expectEnding(nodes, [202, 1], FAULTS[2][2]);
    for (const [attempt, [, exitCode, summary]] of FAULTS.entries()) {
      const report = (node) =>
        JSON.parse(fs.readFileSync(`${cwd}/logs/report-node-${node}-attempt-${attempt}.json`));
      expect([report(0).exitCode, report(1).exitCode]).toEqual([202, exitCode]);
      expect(report(0).firstCause).toMatchObject({ nodeRank: 1, rank, exitCode });
      expect(nodes[0].output().match(/first cause: .*\n( {2}.*\n)*/g)[attempt]).toMatch(summary);
    }
  });

  test("a worker that fails as it starts is not taken for the one that its launcher stops", async () => {
    const cwd = folder({ "fault-1": "42" });
    const env = { ...envOf(launcher), MASTER_PORT: await freePort() };
    const args = ["--launcher", launcher, "--processes-per-node", "2", FAULTY];
    await expectEnding([startAgent(args, { cwd, env })], [42], /exited with code 42/);
  });

  test("an eviction lets the other node's worker save", async () => {
    const { nodes } = await jobUnder(launcher, ["--saves"]);
    nodes[0].signal("SIGTERM");
    await expectEnding(nodes, [143, 202], /node 0 .* was told to stop/);
    for (const node of nodes) expect(node.output()).toMatch(/saved \d after 1 SIGTERM/);
  });
});

test("through a script, a worker that dies among its own echoes is still the cause", async () => {
  const script = ["bash", "-c", `set -o pipefail; torchrun ${FAULTY} --collective 2>&1 | tee log`];
  const { nodes, fault } = await runningJob(2, script, { workers: 2, env: envOf("torchrun") });
  fault(3, 42);
  await expectEnding(nodes, [202, 42], /rank 3 exited with code 42/);
});

test("under a script, a worker that its launcher has stopped is not signalled again", () =>
  expectOneSignalFromTwoStops(
    ["sh", "-c", `torchrun ${FAULTY} --saves --slow-start; exit $?`],
    envOf("torchrun"),
  ));

describe("a failed launch that a script outlives", () => {
  const OOM = { "fault-0": "CUDA out of memory" };
  const after = async (rest) => {
    const script = `torchrun ${FAULTY} --slow-start || ${rest}`;
    return (await runningJob(1, ["sh", "-c", script], { env: envOf("torchrun"), files: OOM }))
      .nodes;
  };

  test.for([`torchrun ${FAULTY}`, `python3 ${FAULTY}`])(
    "is not the cause of an eviction in %s",
    async (rest) => {
      const nodes = await after(rest);
      await allReady(nodes, 0, 2);
      nodes[0].signal("SIGTERM");
      await expectEnding(nodes, [143], /was told to stop/);
    },
  );

  test("is not the cause of the script's next error", async () => {
    const nodes = await after(`python3 -c 'import time; time.sleep(1); open("nothing")'`);
    await expectEnding(nodes, [1], /its command exited with code 1\n[^]*\| FileNotFoundError/);
  });
});

test("with --tee, the error is found behind its prefix, after an earlier warning", async () => {
  const cwd = folder({
    "deep.py": `import time, warnings\nwarnings.warn("early")\ntime.sleep(1)
def a(n): return b(n)\ndef b(n): return c(n)\ndef c(n): raise RuntimeError("CUDA out" + " of memory")\na(1)`,
  });
  const env = { ...envOf("torchrun"), MASTER_PORT: await freePort() };
  await expectEnding(
    [startAgent(["torchrun", "--tee", "3", "deep.py"], { cwd, env })],
    [1],
    /memory is full/,
  );
});

test("a launcher that may restart its own workers is left to do so", async () => {
  const args = ["torchrun", "--max-restarts", "1", FAULTY];
  const { nodes, fault } = await runningJob(1, args, { env: envOf("torchrun") });
  fault(0, 42);
  await allReady(nodes, 0, 2);
  fault(0, 0);
  expect(await exitCodes(nodes)).toEqual([0]);
});

test("a hang names the rank in the data loader first", async () => {
  // Six imports of PyTorch may outlast the time-out, so something prints until they are over.
  const torchrun = `#!/bin/sh
    (until [ -e started ]; do echo starting; sleep 0.2; done &)
    PATH=\${PATH#*:} exec torchrun "$@"`;
  const { PATH, ...torch } = envOf("torchrun");
  const env = { ...torch, PATH: `${folder({ torchrun })}:${PATH}` };
  const args = [
    "--launcher",
    "torchrun",
    "--hang-timeout",
    "15",
    FAULTY,
    "--collective",
    "--prints",
  ];
  const { nodes, fault, cwd } = await runningJob(2, args, { workers: 2, env });
  fs.writeFileSync(`${cwd}/started`, "");
  fault(3, "hang-in-loader");
  await expectEnding(
    nodes,
    [203, 203],
    /: rank 3 is in the data loader; ranks 0-2 wait in all_reduce\n/,
  );
});

test("a job that loses node 0 resumes, and ends with the weights of an undisturbed run", async (context) => {
  needs(context, "root");
  const args = ["--max-restarts", "1", fixture("resume.py")];
  const weightsOf = (nodes) =>
    Promise.all(nodes.map(async (node) => (await node.printed("^WEIGHTS (.*)"))[1]));
  const { node } = await loopbackJob(2);
  const calm = { cwd: folder(), env: envOf("torchrun") };
  const undisturbed = await weightsOf(
    [0, 1].map((rank) => node(rank, ["--launcher", "torchrun", ...args], calm)),
  );

  const [network, cwd] = [await podNetwork(), folder({ pause: "" })];
  const pod = (rank) => {
    const env = { ...envOf("torchrun"), RANK: rank, WORLD_SIZE: 2, MASTER_ADDR: "127.0.0.1" };
    return network.pod({ hostname: `box-${rank}`, hostsFile: "", env, cwd }, args);
  };
  const pods = [pod(0), pod(1)];
  await Promise.all(pods.map((each) => each.printed("^finished step 6")));
  pods[0].signal("SIGKILL");
  await pods[0].done;
  fs.rmSync(`${cwd}/pause`);
  await pods[1].printed("first cause: node 0 \\(box-0\\) was lost");
  pods[0] = pod(0);
  await pods[0].printed("^from step 6 in attempt 1");
  expect(await weightsOf(pods)).toEqual(undisturbed);
  expect(await exitCodes(pods)).toEqual([0, 0]);
});
