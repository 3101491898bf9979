// `trainagent report`, on the folders of real jobs.
import fs from "node:fs";
import { expect, test } from "vitest";
import { exitCodes, loopbackJob, runAgent } from "../../support/agent.ts";
import { folder, read } from "../../support/files.ts";
import { inProject } from "../../support/machine.ts";

const OLD_LOGS = inProject("test/release/logs-0.1");
const FAILS_ONCE =
  '[ "$NODE_RANK$TRAINAGENT_ATTEMPT" != 10 ] || { echo "OSError: no luck" >&2; exit 3; }';

const text = async (logs) => (await runAgent(["report", logs])).stdout;
const json = async (logs) => JSON.parse((await runAgent(["report", logs, "--json"])).stdout);

async function runJob(logs, ...args) {
  const { node } = await loopbackJob(2);
  return exitCodes([0, 1].map((rank) => node(rank, ["--job-id=sd", "--log-dir", logs, ...args])));
}

test("a job that failed once and then succeeded", async () => {
  const logs = folder();
  expect(await runJob(logs, "--max-restarts=1", "sh", "-c", FAILS_ONCE)).toEqual([0, 0]);
  expect(await text(logs)).toMatch(
    /^Job sd \(2 nodes\) succeeded\. It made 2 attempts [^]*\nAttempt 0 began .*\n {2}first cause: node 1 \(box-1\): its command exited with code 3\n {4}\| OSError: no luck\n[^]*the next attempt began [^]*\nAttempt 1 .* succeeded after/,
  );
  const { attempts, lostSeconds } = await json(logs);
  const gapMs = Date.parse(attempts[1].startedAt) - Date.parse(attempts[0].endedAt);
  expect(lostSeconds).toEqual({
    ...{ stalled: 0, betweenAttempts: gapMs / 1000 },
    ...{ starting: null, repeated: null, ending: null },
  });
});

test("a job that is started again in the same folder keeps its first cause", async () => {
  const logs = folder();
  await runJob(logs, "sh", "-c", FAILS_ONCE);
  await runJob(logs, "true");
  expect(await json(logs)).toMatchObject({
    outcome: "succeeded",
    attempts: [
      { attempt: 0, firstCause: { lines: ["OSError: no luck"] }, nodesWithoutReport: [] },
      { attempt: 0, firstCause: null, nodesWithoutReport: [] },
    ],
  });
});

test("the time of a hang is counted as lost", async () => {
  const logs = folder();
  expect(await runJob(logs, "--hang-timeout=2s", "sleep", "1000")).toEqual([203, 203]);
  const { outcome, lostSeconds } = await json(logs);
  expect(outcome).toBe("failed");
  expect(lostSeconds.stalled).toBeGreaterThanOrEqual(2);
});

test.for(["text", "json"])("a failed check is found in a %s log", async (format) => {
  const logs = folder();
  await runJob(logs, `--log-format=${format}`, "--check-path=/proc/none", "--strict", "true");
  expect(await text(logs)).toMatch(
    /^The job failed before it could start its command\.\n\nThe last error in node-0\.log[^]*paths/,
  );
});

test("the folder of release 0.1 is read", async () => {
  expect(await json(OLD_LOGS)).toMatchObject({
    outcome: "stopped",
    attempts: [{ kind: "failed" }, { kind: "hung" }, { kind: "stopped" }].map((firstCause) => ({
      firstCause,
    })),
  });
  expect(await text(OLD_LOGS)).toContain("    | OSError: no luck\n");
});

test("what is missing or damaged is named, and the rest is told", async () => {
  const logs = folder();
  fs.cpSync(OLD_LOGS, logs, { recursive: true });
  const change = (name, edit) =>
    fs.writeFileSync(`${logs}/report-${name}.json`, edit(read(logs, `report-${name}.json`)));
  change("node-0-attempt-0", (each) => `\uFEFF${each.replaceAll("\n", "\r\n")}`);
  change("node-1-attempt-0", (each) => each.slice(0, 100));
  change("node-1-attempt-1", (each) => each.replace('"version": 1', '"version": 2'));
  for (const node of [0, 1]) fs.rmSync(`${logs}/report-node-${node}-attempt-2.json`);

  const { code, stdout, stderr } = await runAgent(["report", logs]);
  expect(code).toBe(0);
  expect(stderr).toMatch(
    /node-1-attempt-0.json is left out[^]*-1.json is left out: .*later trainagent/,
  );
  expect(stdout).toMatch(/is still running, or was killed[^]*no luck[^]*node 1 left no report/);
});

test.for([
  [[], "takes one folder"],
  [["absent"], "cannot read absent"],
  [["."], "has no report"],
])("report %j is refused", async ([args, message]) => {
  expect(await runAgent(["report", ...args]).then(({ code, stderr }) => [code, stderr])).toEqual([
    64,
    expect.stringContaining(message),
  ]);
});
