// Stopping together, the first cause and restarts, with real agents and plain Python workers.
import fs from "node:fs";
import { beforeEach, describe, expect, test } from "vitest";
import { exitCodes, isRunning, loopbackJob, runAgent } from "../support/agent.ts";
import {
  allReady,
  direct,
  expectEnding,
  expectOneSignalFromTwoStops,
  FAULTY,
  runningJob,
} from "../support/faults.ts";
import { folder, read } from "../support/files.ts";
import { AGENT, needs, SYSTEM_PATH } from "../support/machine.ts";
import { nvidiaSmi } from "../support/tools.ts";

beforeEach((context) => needs(context, "python"));

describe("a failure on one node ends all, with one cause", () => {
  test.for([
    [3, "42", [202, 42, 202], /^first cause: node 1 \(box-1\): rank 3 exited with code 42\n$/],
    [
      0,
      "SIGKILL",
      [137, 202, 202],
      /^first cause: node 0 .* rank 0 was killed by SIGKILL\n {2}this means: something/,
    ],
    [4, "bad batch", [202, 202, 1], /rank 4 exited with code 1\n[^]*\| RuntimeError: bad batch\n$/],
  ])("rank %i: %s", async ([rank, how, codes, summary]) => {
    const { nodes, fault } = await runningJob(3, direct(), { workers: 2 });
    fault(rank, how);
    await expectEnding(nodes, codes, summary);
    const pids = nodes.flatMap((node) => [...node.output().matchAll(/pid (\d+)/g)]);
    expect(pids.map(([, pid]) => isRunning(pid))).toEqual(Array(6).fill(false));
  });

  test("of two at once, all name the same", async () => {
    const { nodes, fault } = await runningJob(3, direct());
    fault(1, 41);
    fault(2, 42);
    const codes = await exitCodes(nodes);
    expect([
      [202, 41, 202],
      [202, 202, 42],
    ]).toContainEqual(codes);
    await expectEnding(nodes, codes, codes[1] === 41 ? /rank 1 .* 41/ : /rank 2 .* 42/);
  });

  test("an echo that comes first gives way to the cause", async () => {
    const { nodes, fault } = await runningJob(2, direct());
    fault(0, "[gloo/transport/tcp/pair.cc:553] Connection closed by peer");
    await nodes[0].printed("^RuntimeError");
    fault(1, 42);
    await expectEnding(nodes, [202, 42], /rank 1 exited with code 42/);
  });

  test("a script's own command is named where no worker is", async () => {
    const { node } = await loopbackJob(2);
    const nodes = [node(0, ["sleep", "1000"]), node(1, ["sh", "-c", "echo no data >&2; exit 3"])];
    await expectEnding(
      nodes,
      [202, 3],
      /node 1 \(box-1\): its command exited with code 3\n.*no data/,
    );
  });

  test("the worker of a script's line is named on every node", async () => {
    const script = ["sh", "-c", `"${AGENT}" --launcher direct ${FAULTY}`];
    const { nodes, fault } = await runningJob(2, script, { workers: 2 });
    fault(3, "SIGKILL");
    await expectEnding(nodes, [202, 137], /node 1 .* rank 3 was killed by SIGKILL/);
  });

  test("the worker of a script's line gets one signal from two stops", () =>
    expectOneSignalFromTwoStops([
      "sh",
      "-c",
      `"${AGENT}" --launcher direct ${FAULTY} --saves; exit $?`,
    ]));

  test("a failure that one node's script swallowed explains the others' echo", async () => {
    const script = `"${AGENT}" --launcher direct ${FAULTY} || [ $NODE_RANK = 1 ]`;
    const { nodes, fault } = await runningJob(2, ["sh", "-c", script]);
    fault(1, "bad sample");
    await nodes[1].printed("but the command exited with 0");
    fault(0, "[gloo] Connection closed by peer");
    await expectEnding(nodes, [202, 202], /rank 1 exited with code 1\n[^]*bad sample/);
  });

  test("a line that a script left in the background has not succeeded", async () => {
    const script = `"${AGENT}" --launcher direct ${FAULTY} & cat`;
    const { nodes } = await runningJob(1, ["sh", "-c", script]);
    nodes[0].child.stdin.end();
    await expectEnding(nodes, [1], /left its training unfinished/);
  });

  test("the summary is also in the termination log, and in a report", async () => {
    const files = { "root/dev/termination-log": "" };
    const args = direct("--root", "root", "--log-dir", "logs");
    const { nodes, fault, cwd } = await runningJob(2, args, { files });
    fault(1, `CUDA out of memory. HF_TOKEN=hf_secret\n${`${"显存".repeat(300)}\n`.repeat(9)}`);
    const summary = await expectEnding(nodes, [202, 1], /fix: use a smaller batch/);
    expect(summary).not.toContain("hf_secret");

    const lastWords = fs.readFileSync(`${cwd}/root/dev/termination-log`);
    expect(Buffer.byteLength(summary)).toBeGreaterThan(4096);
    expect(lastWords.length).toBeLessThanOrEqual(4096);
    expect(lastWords.toString()).toMatch(
      /^first cause: node 1 [^\ufffd]*CUDA out[^\ufffd]*fix: .*\n$/,
    );
    expect(JSON.parse(read(cwd, "logs/report-node-0-attempt-0.json"))).toMatchObject({
      version: 1,
      nodeRank: 0,
      exitCode: 202,
      restart: false,
      firstCause: { kind: "failed", nodeRank: 1, rank: 1, exitCode: 1, signature: "device-memory" },
    });
  });

  test("a fault before the launch is in the termination log too", async () => {
    const cwd = folder({ "dev/termination-log": "" });
    await runAgent(["--root", ".", "./missing.sh"], { cwd });
    expect(read(cwd, "dev/termination-log")).toContain("./missing.sh does not exist");
  });
});

describe("a SIGKILL is out of memory only if the cgroup's counter rose", () => {
  test.for([
    ["memory.events", 4, true],
    ["memory/memory.oom_control", 4, true],
    ["memory.events", 3, false],
  ])("%s, from 3 to %i", async ([file, after, isOom]) => {
    const counter = `root/sys/fs/cgroup/${file}`;
    const files = { [counter]: "oom_kill_disable 0\noom_kill 3\n" };
    const { nodes, fault, cwd } = await runningJob(1, direct("--root", "root"), { files });
    fs.writeFileSync(`${cwd}/${counter}`, `oom_kill ${after}\n`);
    fault(0, "SIGKILL");
    const summary = await expectEnding(nodes, [137], /SIGKILL/);
    expect(summary.includes("out of memory")).toBe(isOom);
  });
});

describe("success", () => {
  test.for([0, 1])("node %i finishes early, and waits for the other", async (early) => {
    const { nodes, fault } = await runningJob(2, direct());
    fault(early, 0);
    await nodes[early].printed("done here; waiting for 1 other node");
    fault(1 - early, 0);
    expect(await exitCodes(nodes)).toEqual([0, 0]);
  });

  test("is not reported by a finished node when another fails later", async () => {
    const { nodes, fault } = await runningJob(2, direct());
    fault(0, 0);
    await nodes[0].printed("done here");
    fault(1, 42);
    await expectEnding(nodes, [202, 42], /rank 1/);
  });

  test.for([0, 1])("is not spoilt when node %i is stopped after it finished", async (early) => {
    const { nodes, fault } = await runningJob(2, direct("--peer-timeout", "4"));
    fault(early, 0);
    await nodes[early].printed("done here");
    nodes[early].signal("SIGTERM");
    expect(await exitCodes([nodes[early]])).toEqual([143]);
    if (early === 0) await nodes[1].printed("on its own");
    fault(1 - early, 0);
    expect(await exitCodes([nodes[1 - early]])).toEqual([0]);
  });
});

describe("an eviction", () => {
  const SAVING = [...direct(), "--saves"];

  test.for([0, 1])("of node %i lets every worker save", async (evicted) => {
    const { nodes } = await runningJob(3, SAVING, { workers: 2 });
    nodes[evicted].signal("SIGTERM");
    const codes = [202, 202, 202].with(evicted, 143);
    await expectEnding(nodes, codes, new RegExp(`node ${evicted} .* was told to stop`));
    for (const node of nodes) expect(node.output().match(/after 1 SIGTERM/g)).toHaveLength(2);
  });

  test("of all pods, one after another, still signals each worker once", async () => {
    const { nodes } = await runningJob(2, ["--max-restarts", "1", ...SAVING]);
    nodes[0].signal("SIGTERM");
    await nodes[1].printed("stopping: node 0");
    nodes[1].signal("SIGTERM");
    expect(await exitCodes(nodes)).toEqual([143, 143]);
    for (const node of nodes) expect(node.output()).toMatch(/saved \d after 1 SIGTERM/);
  });

  test("ends within the pod's own grace, however long its peers take", async () => {
    const { node } = await loopbackJob(2);
    const deaf = ["sh", "-c", "trap '' TERM; echo ready; cat"];
    const nodes = [node(0, ["--grace", "1", ...deaf]), node(1, ["--grace", "1h", ...deaf])];
    await Promise.all(nodes.map((each) => each.printed("^ready")));
    nodes[0].signal("SIGTERM");
    await nodes[0].done;
    nodes[1].child.stdin.end();
    await expectEnding(nodes, [143, 202], /node 0 .* was told to stop/);
  });
});

describe("restarts", () => {
  test("go on until none is left", async () => {
    const { nodes, fault } = await runningJob(2, direct("--max-restarts", "2"));
    for (const attempt of [1, 2]) {
      fault(attempt % 2, 42);
      await allReady(nodes, attempt);
    }
    fault(1, 43);
    await expectEnding(nodes, [202, 43], /code 43/);
  });

  test.for(["CUDA out of memory", "No space left on device"])("don't follow %s", async (error) => {
    const { nodes, fault } = await runningJob(2, direct("--max-restarts", "2"));
    fault(1, error);
    await expectEnding(nodes, [202, 1], /this means: .* is full/);
    expect(nodes[0].output()).toContain("the job is not restarted");
  });

  test.for([0, 1])("take in a replacement for node %i, and keep the count", async (rank) => {
    const { nodes, node, fault, finish } = await runningJob(2, direct("--max-restarts", "2"));
    fault(0, 42);
    await allReady(nodes, 1);
    nodes[rank].signal("SIGTERM");
    expect(await exitCodes([nodes[rank]])).toEqual([143]);
    nodes[rank] = node(rank);
    await allReady(nodes, 2);
    finish();
    expect(await exitCodes(nodes)).toEqual([0, 0]);
  });

  test("clear away what the last attempt left", async () => {
    const script = `if [ $TRAINAGENT_ATTEMPT = 0 ]; then setsid sleep 1000 & echo $! >pid; exit 1; fi
      ! kill -0 $(cat pid)`;
    const args = ["--max-restarts", "1", "--grace", "1h", "sh", "-c", script];
    expect((await runAgent(args)).code).toBe(0);
  });

  test("repeat the checks", async () => {
    const bin = `${folder(nvidiaSmi(1))}/bin`;
    const { node } = await loopbackJob(2);
    const env = { PATH: `${bin}:${SYSTEM_PATH}`, TRAINAGENT_ACCELERATOR: "nvidia" };
    const loseGpu = `printf '#!/bin/sh\\necho No devices were found; exit 6' >${bin}/nvidia-smi; exit 9`;
    const nodes = [
      node(0, ["--max-restarts", "1", "sleep", "1000"]),
      node(1, ["sh", "-c", loseGpu], { env }),
    ];
    expect(await exitCodes(nodes)).toEqual([202, 200]);
    expect(nodes[0].output()).toMatch(/restart 1 of 1[^]*node 1 .* can't train: .*No devices/);
  });
});

describe("after a held job has finished", () => {
  const HELD = ["--hold", "sh", "-c", "echo trained"];
  async function withoutNode(rank) {
    const { node } = await loopbackJob(2);
    const nodes = [node(0, HELD), node(1, HELD)];
    await Promise.all(nodes.map((each) => each.printed("holding")));
    nodes[rank].signal("SIGKILL");
    await nodes[rank].done;
    return node;
  }

  test.for([0, 1])("a node %i that restarts holds too", async (rank) => {
    const again = (await withoutNode(rank))(rank, HELD);
    await again.printed("says that this job has finished[^]*holding");
    expect(again.output()).not.toMatch(/^trained/m);
  });

  test("a new command is not taken for finished, and gets the port", async () => {
    const node = await withoutNode(1);
    const other = ["sh", "-c", "echo other"];
    const nodes = [node(1, other)];
    await nodes[0].printed("finished job that had another command");
    expect(await exitCodes([...nodes, node(0, other)])).toEqual([0, 0]);
  });
});

describe("--launcher direct", () => {
  test("keeps a file for each rank", async () => {
    const { nodes, finish, cwd } = await runningJob(2, direct("--log-dir", "logs"), { workers: 2 });
    finish();
    await exitCodes(nodes);
    for (const rank of [0, 1, 2, 3]) {
      expect(read(cwd, `logs/rank-${rank}.log`)).toMatch(
        new RegExp(`^\nready: rank ${rank},.*\n$`),
      );
    }
    expect(read(cwd, "logs/node-1.log").match(/^ready/gm)).toHaveLength(2);
  });

  test("stops every worker, also where the container has a LOCAL_RANK", async () => {
    const options = { workers: 2, env: { LOCAL_RANK: 0 } };
    const { nodes } = await runningJob(1, [...direct(), "--saves"], options);
    nodes[0].signal("SIGTERM");
    expect((await nodes[0].done).stdout.match(/after 1 SIGTERM/g)).toHaveLength(2);
  });
});
