// A stop finishes a save in progress, and says what came of the grace.
import fs from "node:fs";
import { beforeEach, expect, test } from "vitest";
import { exitCodes, loopbackJob } from "../support/agent.ts";
import { folder, read } from "../support/files.ts";
import { fixture, needs } from "../support/machine.ts";

beforeEach((context) => needs(context, "python"));

const WRITER = fixture("stop/writer.py");
const CHECKPOINT = "out/checkpoint-6";
const UNHANDLED = /^ {2}ranks 0-1 had no SIGTERM handler, and died of the signal\n/;

/**
 * A job of two nodes, in which each rank is about to do as its role says. `graces` gives each node
 * its own, since an evicted node whose grace ends first does not wait for the other's news.
 */
async function jobOf(roles, options = [], { cwd = folder(), isAwaited = true, graces } = {}) {
  const { node } = await loopbackJob(2);
  const perNode = roles.length / 2;
  const own = ["--log-dir=logs", `--processes-per-node=${perNode}`, "--launcher=direct"];
  const nodes = [0, 1].map((rank) => {
    const grace = graces ? [`--grace=${graces[rank]}`] : [];
    return node(rank, [...own, ...options, ...grace, WRITER, ...roles], { cwd });
  });
  if (isAwaited) await Promise.all(nodes.map((each) => each.printed("^ready", perNode)));
  const both = (values) => {
    expect(values[1]).toEqual(values[0]);
    return values[0];
  };
  return {
    nodes,
    cwd,
    touch: (name) => fs.writeFileSync(`${cwd}/${name}`, ""),
    async evict(rank) {
      nodes[rank].signal("SIGTERM");
      await nodes[1 - rank].printed("stopping: ");
    },
    /** The lines about the stop, which must be the same on both nodes, and follow the first cause. */
    async said() {
      await exitCodes(nodes);
      const pattern = /first cause: .*\n(?: {2}.*\n)*.*what came of the stop:\n((?: {2}.*\n)*)/;
      return both(nodes.map((each) => pattern.exec(each.output())?.[1]));
    },
    report: (key, attempt = 0) =>
      both(
        [0, 1].map(
          (rank) => JSON.parse(read(cwd, `logs/report-node-${rank}-attempt-${attempt}.json`))[key],
        ),
      ),
  };
}

const outcomesOf = (job) => job.report("stop").workers.map(({ outcome }) => outcome);

function expectWhole(cwd, names) {
  for (const name of names) expect(read(cwd, name).slice(-3), name).toBe("end");
}

/** A worker that is not held dies at once, so a file that grows shows that it is held. */
async function untilItGrows(file) {
  const { size } = fs.statSync(file);
  const sizeNow = () => fs.statSync(file).size;
  await expect.poll(sizeNow, { timeout: 20_000 }).toBeGreaterThan(size + 80_000);
}

test.for([
  ["its main thread", "two_files", 1, []],
  ["its main thread", "two_files", 0, []],
  ["another thread", "thread", 1, []],
  ["a child", "child", 1, []],
  ["a child's stdout", "stdout_of_child", 1, []],
  ["pwrite", "in_place", 1, []],
  ["a worker without the hook", "two_files", 1, ["--no-worker-hook"]],
])("a save by %s (%s) is finished when node %i is evicted", async ([, role, evicted, options]) => {
  const job = await jobOf([role, "idle"], options);
  await job.evict(evicted);
  await untilItGrows(`${job.cwd}/${CHECKPOINT}/model.bin`);
  job.touch("go");
  // Nobody has told of this save, so the log can't know that it is complete.
  const said = await job.said();
  expect(said).toMatch(UNHANDLED);
  expect(said).toContain(
    `may belong to a half written checkpoint: ${job.cwd}/${CHECKPOINT}/model.bin\n`,
  );
  expectWhole(job.cwd, [`${CHECKPOINT}/model.bin`, `${CHECKPOINT}/optimizer.bin`]);
  expect(job.report("stop").unfinishedWrites).toEqual([]);
  expect(job.report("stop").unconfirmedWrites).toContain(`${job.cwd}/${CHECKPOINT}/model.bin`);
});

const AT_LATER_STEP = [
  ["megatron", "out/iter_0000006"],
  ["deepspeed", "out/global_step6"],
];

test.for(AT_LATER_STEP)("%s's asynchronous save ends at a later step", async ([role, saved]) => {
  const job = await jobOf([role, "idle"]);
  await job.evict(1);
  job.touch("go");
  expect(await job.said()).toContain(
    `first finished the save in progress, in ${job.cwd}/${saved}\n`,
  );
  expect(fs.existsSync(`${job.cwd}/out/latest`)).toBe(true);
});

test.for(AT_LATER_STEP)("%s's is half written without that step", async ([role, saved]) => {
  const job = await jobOf([role, "idle"], [], { graces: ["2s", "1h"] });
  await job.evict(1);
  expect(await job.said()).not.toContain("finished the save");
  expect(job.report("stop").unfinishedWrites).toEqual([`${job.cwd}/${saved}`]);
});

test("a rank on another node lives for as long as the save needs it", async () => {
  const job = await jobOf(["with_peer", "peer"]);
  await job.evict(1);
  await untilItGrows(`${job.cwd}/${CHECKPOINT}/model.bin`);
  job.touch("go");
  expect(await exitCodes(job.nodes)).toEqual([202, 143]);
  expectWhole(job.cwd, [`${CHECKPOINT}/peer.bin`, `${CHECKPOINT}/last.bin`]);
});

test("a save is also finished when another rank has crashed", async () => {
  const job = await jobOf(["two_files", "crashes"]);
  job.touch("crash");
  await job.nodes[0].printed("stopping: ");
  await untilItGrows(`${job.cwd}/${CHECKPOINT}/model.bin`);
  job.touch("go");
  expect(await exitCodes(job.nodes)).toEqual([202, 42]);
  expectWhole(job.cwd, [`${CHECKPOINT}/optimizer.bin`]);
});

test("an endless stream of files is stopped between two, before the grace is over", async () => {
  const job = await jobOf(["idle", "endless"], ["--grace=6s"]);
  await job.evict(0);
  expect(await job.said()).toMatch(UNHANDLED);
  expect(job.nodes[1].output()).not.toContain("is over");
});

test("neither a function's name nor a mapped data set is a save", async () => {
  const job = await jobOf(["save_samples", "idle"], ["--grace=1h"]);
  await job.evict(1);
  expect(await job.said()).toMatch(UNHANDLED);
  expect(job.report("stop").unconfirmedWrites).toEqual([]);
});

test.for([[[]], [["--no-worker-hook"]]])("logs are not waited for, with %j", async ([options]) => {
  const job = await jobOf(["logs", "logs"], ["--grace=1h", ...options]);
  await job.evict(1);
  expect(await job.said()).toMatch(UNHANDLED);
});

test("every node says who exited, had no handler, failed and was killed", async () => {
  const job = await jobOf(["two_files", "handles", "idle", "fails"], [], { graces: ["3s", "1h"] });
  await job.evict(1);
  const torn = [`${job.cwd}/last.pt`, `${job.cwd}/${CHECKPOINT}/model.bin`];
  expect((await job.said()).split("\n  fix: ")[0].split("\n")).toEqual([
    "  rank 1 exited within the grace",
    "  rank 2 had no SIGTERM handler, and died of the signal",
    "  rank 3 failed during the grace: OSError: [Errno 28] No space left on device",
    "  rank 0 had not finished when the grace ended, and got killed",
    ...torn.map((path) => `  left half written: ${path}`),
  ]);
  expect(outcomesOf(job)).toEqual(["killed", "exited", "unhandled", "failed"]);
  expect(job.report("stop").unfinishedWrites).toEqual(torn);
  expect(torn.filter((path) => fs.existsSync(path))).toEqual(torn);
});

test("without the hook, a failed save is explained from the output", async () => {
  const job = await jobOf(["idle", "fails"], ["--no-worker-hook"]);
  await job.evict(0);
  expect(await job.said()).toContain("rank 1 failed during the grace: OSError: [Errno 28]");
});

const CONNECTED = /this attempt failed on a checkpoint that .* half written: \S+\/model\.bin\n/;

test("a restart that fails on the torn checkpoint is connected to the stop", async () => {
  const job = await jobOf(["resumes", "crashes"], ["--grace=1s", "--max-restarts=1"]);
  job.touch("crash");
  await exitCodes(job.nodes);
  for (const each of job.nodes) expect(each.output()).toMatch(CONNECTED);
  expect(job.report("failedOnUnfinishedWrites", 1)).toEqual([`${job.cwd}/${CHECKPOINT}/model.bin`]);
});

test("so is a new container's, through the reports in --log-dir", async () => {
  const first = await jobOf(["resumes", "idle"], ["--grace=1s"]);
  await first.evict(0);
  await exitCodes(first.nodes);
  for (let again = 0; again < 2; again++) {
    const { nodes } = await jobOf(["resumes", "idle"], [], { cwd: first.cwd, isAwaited: false });
    await exitCodes(nodes);
    for (const each of nodes) expect(each.output()).toMatch(CONNECTED);
  }
});
