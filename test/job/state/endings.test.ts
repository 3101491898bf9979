// How one node's machine ends, where the link and the collectives disagree.
import { expect, test } from "vitest";
import { deferred } from "../../../agent/base/waiting.ts";
import { FIRST_REPORT } from "../../../agent/job/state/leader.ts";
import { AttemptMachine } from "../../../agent/job/state/machine.ts";
import { StatusStore } from "../../../agent/job/status-store.ts";
import { supervise } from "../../../agent/job/supervise.ts";

const SILENT = { info() {}, warning() {}, error() {} };
const policy = { maxRestarts: 0, peerTimeoutMs: 300_000, hangTimeoutMs: Infinity };
const configOf = (nodeRank) => ({
  attempt: 0,
  policy,
  names: ["a", "b"],
  node: { nodeRank },
  graceMs: 1000,
  mayRestartHelp: () => true,
});

function nodeOf(nodeRank) {
  const seen = { stoppedAt: undefined, finishedAt: undefined };
  let now = 0;
  const effects = {
    ...{ log: SILENT, redial() {} },
    send: ({ cause }) => (seen.announced ??= cause),
    stop: () => (seen.stoppedAt = now / 1000),
    finish: ({ cause }) => Object.assign(seen, { cause, finishedAt: now / 1000 }),
  };
  const machine = new AttemptMachine({ ...configOf(nodeRank), isLeader: nodeRank === 0 }, effects, {
    now,
  });
  const tell = (event, sinceCollectiveMs?) => machine.handle(event, { now, sinceCollectiveMs });
  /** The collectives, if any, go on until that second. */
  const runFor = (seconds, lastCollective?) => {
    for (const end = now + 1000 * seconds; now < end;) {
      now += 1000;
      tell({ type: "tick" }, lastCollective && Math.max(0, now - 1000 * lastCollective));
    }
  };
  return { seen, tell, runFor };
}

test.for(
  [0, 1].flatMap((nodeRank) => [
    [nodeRank, "closed", undefined, 10],
    [nodeRank, "reset", undefined, 60],
    [nodeRank, "closed", 1, 10],
    [nodeRank, "closed", 1000, 1300],
    [nodeRank, "silent", 1000, 1300],
  ]),
)(
  "node %i, link %s, collectives until %s s: it stops at %i s",
  ([nodeRank, link, lastCollective, expected]) => {
    const { seen, tell, runFor } = nodeOf(nodeRank);
    if (link !== "silent")
      tell({ type: "link-closed", nodeRank: 1 - nodeRank, isReset: link === "reset" });
    runFor(2000, lastCollective);
    expect(seen.stoppedAt).toBe(expected);
  },
);

const failureOf = (nodeRank, signature) => ({
  kind: "failed",
  nodeRank,
  rank: 0,
  status: 1,
  lines: ["an error"],
  signature,
});

test.for(
  [0, 1].flatMap((nodeRank) => [
    [nodeRank, "peer-gone", { kind: "lost", nodeRank: 1 - nodeRank, link: "closed" }],
    [nodeRank, "disk-full", { kind: "failed", nodeRank }],
  ]),
)(
  "node %i fails with %s and is evicted just after a link has closed: the cause is %j",
  ([nodeRank, signature, expected]) => {
    const { seen, tell, runFor } = nodeOf(nodeRank);
    const failure = failureOf(nodeRank, signature);
    tell({ type: "link-closed", nodeRank: 1 - nodeRank });
    tell({ type: "failing", cause: failure });
    tell({ type: "signalled" });
    tell({ type: "ended", exitCode: 1, failure });
    runFor(20);
    expect(seen).toMatchObject({ cause: expected, finishedAt: 2 });
  },
);

test.for(
  [0, 1].flatMap((nodeRank) => [
    [nodeRank, 0, "failed"],
    [nodeRank, 30, "lost"],
  ]),
)(
  "node %i exits with 1 and no error after %i s of silence: the cause is %s",
  ([nodeRank, seconds, kind]) => {
    const { seen, tell, runFor } = nodeOf(nodeRank);
    const failure = { ...failureOf(nodeRank, null), lines: [] };
    runFor(seconds);
    tell({ type: "failing", cause: failure });
    tell({ type: "ended", exitCode: 1, failure });
    runFor(20);
    expect(seen.cause.kind).toBe(kind);
  },
);

test("a node whose link is down is blamed for a secondary failure only until it is back", () => {
  const { seen, tell } = nodeOf(0);
  const failure = failureOf(0, "peer-gone");
  tell({ type: "link-closed", nodeRank: 1 });
  tell({ type: "failing", cause: failure });
  expect(seen.announced).toMatchObject({ kind: "lost", nodeRank: 1 });
  tell({ type: "ended", exitCode: 1, failure });
  tell({ type: "report", nodeRank: 1, report: { ...FIRST_REPORT, stage: "leaving" } });
  expect(seen.cause).toMatchObject({ kind: "failed", nodeRank: 0 });
});

test("after a success, node 0 outwaits a blip of the link", () => {
  const { seen, tell, runFor } = nodeOf(0);
  const report = (stage) =>
    tell({ type: "report", nodeRank: 1, report: { ...FIRST_REPORT, stage } });
  report("ended");
  tell({ type: "ended", exitCode: 0 });
  runFor(100);
  report("leaving");
  expect(seen.finishedAt).toBe(100);
});

test("a port that answers after all makes a lost node count again", () => {
  const { seen, tell, runFor } = nodeOf(1);
  for (const canReconnect of [false, true]) tell({ type: "port-tried", canReconnect });
  tell({ type: "link-closed", nodeRank: 0 });
  runFor(20);
  expect(seen.stoppedAt).toBe(10);
});

test("after a bug in the machine, the node waits for its command and exits with its code", async () => {
  const ended = deferred();
  const [warnings, stops] = [[], []];
  const send = () => {
    throw new Error("a bug");
  };
  const result = supervise({
    config: configOf(1),
    links: { listen() {}, send },
    training: { ended: ended.promise, failing: deferred().promise, stop: () => stops.push(true) },
    progress: { sampler: { sinceCollectiveMs: () => Infinity, samples() {} } },
    ledger: { flush() {}, onRefusal() {} },
    stopSignal: new AbortController().signal,
    clock: { now: () => 0, after: () => () => {} },
    status: new StatusStore(),
    log: { warning: (text) => warnings.push(text) },
  });
  ended.resolve({ exitCode: 42 });
  expect(await result).toMatchObject({ exitCode: 42, restart: false });
  expect([warnings, stops]).toEqual([[expect.stringContaining("a bug")], []]);
});
