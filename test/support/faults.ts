// Jobs of fixtures/faulty.py, and ways to make them fail.
import fs from "node:fs";
import { expect } from "vitest";
import { exitCodes, loopbackJob } from "./agent.ts";
import { folder } from "./files.ts";
import { fixture } from "./machine.ts";

export const FAULTY = fixture("faulty.py");
export const direct = (...options) => [...options, "--launcher", "direct", FAULTY];
export const ranksUpTo = (count) => [...Array(count).keys()];

export function inject(cwd, rank, fault) {
  fs.writeFileSync(`${cwd}/draft`, String(fault));
  fs.renameSync(`${cwd}/draft`, `${cwd}/fault-${rank}`);
}

export const allReady = (nodes, attempt = 0, workers = 1) =>
  Promise.all(nodes.map((node) => node.printed(`^ready: .* attempt ${attempt},`, workers)));

/** A job on loopback in which every worker has started. */
export async function runningJob(nodeCount, args, { workers = 1, env = {}, files } = {}) {
  const cwd = folder(files);
  const job = await loopbackJob(nodeCount);
  const node = (rank, own = args) =>
    job.node(rank, own, { cwd, env: { TRAINAGENT_PROCESSES_PER_NODE: workers, ...env } });
  const nodes = ranksUpTo(nodeCount).map((rank) => node(rank));
  await allReady(nodes, 0, workers);
  const fault = (rank, how) => inject(cwd, rank, how);
  const finish = () => ranksUpTo(nodeCount * workers).forEach((rank) => fault(rank, 0));
  return { cwd, port: job.port, node, nodes, fault, finish };
}

/** The last first cause, which only the lines about the stop may follow. */
export const finalCause = (log) =>
  /(first cause: .*\n(?: {2}.*\n)*)(?:.*(?:what came of the stop:|an earlier stop left).*\n(?: {2}.*\n)*)*$/.exec(
    log,
  )?.[1];

/** Every log ends with one and the same summary, which is given back. */
export async function expectEnding(nodes, codes, pattern) {
  expect(await exitCodes(nodes)).toEqual(codes);
  const summaries = await Promise.all(
    nodes.map(async ({ done }) => finalCause((await done).stderr)),
  );
  expect(summaries[0]).toMatch(pattern);
  expect(summaries).toEqual(nodes.map(() => summaries[0]));
  return summaries[0];
}

/** Node 1's own launcher stops rank 3, and while that saves, node 0 orders all to stop. */
export async function expectOneSignalFromTwoStops(args, env) {
  const { nodes, fault, cwd } = await runningJob(2, args, {
    workers: 2,
    env,
    files: { "slow-save-3": "" },
  });
  fault(2, 42);
  await nodes[1].printed("^heard SIGTERM");
  fault(0, "[gloo] Connection closed by peer");
  await nodes[1].printed("stopping: a secondary failure");
  fs.rmSync(`${cwd}/slow-save-3`);
  await expectEnding(nodes, [202, 42], /rank 2 exited with code 42/);
  for (const node of nodes)
    expect(node.output()).not.toMatch(/\[trainagent\].*rank 0 (exited|raised)/);
  expect(nodes[1].output()).toContain("saved 3 after 1 SIGTERM");
}
