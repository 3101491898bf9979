import fs from "node:fs";
import { beforeEach, describe, expect, test } from "vitest";
import { exitCodes, loopbackJob, runAgent, start } from "../support/agent.ts";
import { allReady, direct, expectEnding, FAULTY, runningJob } from "../support/faults.ts";
import { AGENT, needs } from "../support/machine.ts";

beforeEach((context) => needs(context, "python"));

const WATCHED = [...direct("--hang-timeout", "3"), "--prints", "--saves"];
const RANK_0_IS_ODD =
  /^first cause: the job hung, .*: rank 0 is in read_batch \(faulty.py:\d+\); ranks? \d/;

test("a job in which only rank 0 prints runs on, until that stops too", async () => {
  const { nodes, fault, cwd } = await runningJob(2, ["--log-dir", "logs", ...WATCHED], {
    workers: 2,
  });
  // Stacks are grouped by line, and a rank that loops may be frozen on any of its lines.
  for (const rank of [1, 2, 3]) fault(rank, "wait");
  await nodes[0].printed("^step", 100);
  fault(0, "hang");
  const summary = await expectEnding(nodes, [203, 203], RANK_0_IS_ODD);
  expect(summary).toMatch(/; ranks 1-3 are in <module>/);
  const { firstCause } = JSON.parse(fs.readFileSync(`${cwd}/logs/report-node-1-attempt-0.json`));
  expect(firstCause.stacks.map(({ ranks }) => ranks)).toEqual(["0", "1-3"]);
});

test("a hang takes the usual stop, so the workers can save", async () => {
  const { nodes, fault } = await runningJob(2, ["--grace", "3", ...WATCHED], { workers: 2 });
  fault(0, "hang");
  await expectEnding(nodes, [203, 203], RANK_0_IS_ODD);
  expect(nodes[1].output().match(/^saved/gm)).toHaveLength(2);
});

test("without the hook a hang is still found, but has no stacks", async () => {
  const { nodes, fault } = await runningJob(2, ["--no-worker-hook", "--grace", "1", ...WATCHED]);
  fault(0, "hang");
  await expectEnding(
    nodes,
    [203, 203],
    /^first cause: the job hung, with no progress for [\d.]+s\n/,
  );
  expect(nodes[1].output()).toContain("saved 1 after 1 SIGTERM");
});

test("an agent that was paused reads its workers' output before it is judged", async () => {
  const { nodes, finish } = await runningJob(2, [...direct("--hang-timeout", "3"), "--prints"]);
  // The pause is the fault here, and lasts for twice the time-out.
  nodes[0].signal("SIGSTOP");
  await start(["sleep", "6"]).done;
  nodes[0].signal("SIGCONT");
  await nodes[0].printed("^step", 200);
  finish();
  expect(await exitCodes(nodes)).toEqual([0, 0]);
});

test("a script's plain Python has a stack too, wherever its stderr goes", async () => {
  const args = ["--hang-timeout", "3", "sh", "-c", `python3 ${FAULTY} --prints 2>log; echo next`];
  const { nodes, fault } = await runningJob(1, args);
  fault(0, "hang");
  await expectEnding(nodes, [203], /rank 0 is in read_batch/);
  expect(nodes[0].output()).not.toMatch(/^next/m);
});

test.for([0, 1])("a hang is found after node %i has finished", async (finished) => {
  const { node } = await loopbackJob(2);
  const args = ["--hang-timeout", "2", "sh", "-c", `[ $RANK = ${finished} ] || exec sleep 1000`];
  await expectEnding([node(0, args), node(1, args)], [203, 203], /the job hung/);
});

test("a hang is restarted", async () => {
  const { nodes, fault, finish } = await runningJob(2, ["--max-restarts", "1", ...WATCHED]);
  fault(0, "hang");
  await allReady(nodes, 1);
  finish();
  expect(await exitCodes(nodes)).toEqual([0, 0]);
});

describe("--progress-pattern", () => {
  test.for([
    ["loss=3", 0, "for i in $(seq 80)"],
    ["retrying", 203, "while :"],
  ])("a job that keeps printing %s ends with %i", async ([word, code, loop]) => {
    const { node } = await loopbackJob(2);
    const chatter = ["sh", "-c", `${loop}; do echo ${word}; sleep 0.05; done`];
    const args = ["--hang-timeout", "2", "--progress-pattern", "^loss=\\d", ...chatter];
    expect(await exitCodes([node(0, args), node(1, args)])).toEqual([code, code]);
  });
});

test.for([[[]], [["--progress-pattern", "y"]]])(
  "a log that is not read is no hang: %j",
  async ([extra]) => {
    // The reader is the slow one here, by three times the time-out.
    const line = `{ "$0" --hang-timeout 1 "$@" sh -c 'yes | head -c 5000000'; echo "code $?" >&2; } | { sleep 3; wc -c; }`;
    const { stdout, stderr } = await start(["sh", "-c", line, AGENT, ...extra]).done;
    expect([stdout.trim(), stderr]).toEqual(["5000000", expect.stringMatching(/code 0\n$/)]);
  },
);

test("the workers of a `trainagent` line have stacks, and the script goes no further", async () => {
  const script = `"${AGENT}" --launcher direct ${FAULTY} --prints --forks; echo next`;
  const { nodes, fault } = await runningJob(1, ["--hang-timeout", "3", "sh", "-c", script], {
    workers: 2,
  });
  fault(0, "hang");
  await expectEnding(nodes, [203], RANK_0_IS_ODD);
  expect(nodes[0].output()).not.toMatch(/^next/m);
});

test.for([
  [
    "output that goes to a file",
    `python3 -c 'import time\nfor _ in range(80): print(1); time.sleep(0.05)' >log 2>&1`,
  ],
  ["a daemon that outlives a finished command", "sleep 1000 & echo trained"],
])("%s is no hang", async ([, script]) => {
  expect((await runAgent(["--hang-timeout", "2", "--grace", "7", "sh", "-c", script])).code).toBe(
    0,
  );
});
