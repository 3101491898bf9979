// What a job leaves behind for those who did not read its log. None of it may fail the job.
import { existsSync, writeFileSync } from "node:fs";
import { readdir, rename, stat, unlink, writeFile } from "node:fs/promises";
import path from "node:path";
import { orUndefined, reasonOf } from "../../base/errors.ts";
import { makeFolders } from "../../base/folders.ts";
import type { Log } from "../../base/log.ts";
import { safeLines } from "../../base/safe.ts";
import { pause, within } from "../../base/waiting.ts";
import { exitCodeOf, type Cause } from "../../blame/cause.ts";
import { adviceFor, headline, signalName } from "../../blame/wording.ts";
import type { Account } from "../../checkpoints/ledger.ts";
import type { FindingsLog } from "../../stalls/findings.ts";
import { describeGroup } from "../../stalls/stacks.ts";
import { workersOf } from "../../stopping/summary.ts";
import type { TornFiles } from "../../stopping/torn-files.ts";
import type { Topology } from "../../topology/topology.ts";
import type { AttemptResult } from "../state/machine.ts";
import { dateOf, withDate } from "./dates.ts";
import {
  draftPath,
  EARLIER,
  isReportOf,
  readReport,
  REPORT_VERSION,
  reportPath,
} from "./folder.ts";

const WRITE_MS = 2000;
/** Kubernetes keeps no more. */
export const TERMINATION_LOG_BYTES = 4096;
const NO_ANSWER = "its disk does not answer";

type Put = (temporary: string, file: string) => Promise<void>;

/** What is known of an attempt while it runs. */
export interface Course {
  topology: Topology;
  attempt: number;
  startedAt: Date;
  findings: FindingsLog["summary"];
  account: Account;
}

export interface AttemptRecord extends AttemptResult, Course {
  /** What an earlier stop left half written, if this attempt failed on it. */
  torn?: TornFiles;
}

function describeCause(cause: Cause): object {
  const { category = "unknown", meaning = null, fix = null } = adviceFor(cause);
  const common = { kind: cause.kind, message: headline(cause), category, meaning, fix };
  if (cause.kind === "hung") {
    const stacks = cause.stacks.map((group) => ({ ...group, message: describeGroup(group) }));
    return { ...common, ...cause.stall?.awaited, idleSeconds: cause.idleMs / 1000, stacks };
  }
  const placed = { ...common, nodeRank: cause.nodeRank, nodeName: cause.nodeName };
  if (cause.kind === "refused") return { ...placed, check: cause.check };
  if (cause.kind !== "failed") return placed;
  const { rank, status, lines, signature, isOnAllRanks = false } = cause;
  const exitCode = status === null ? null : exitCodeOf(status);
  return { ...placed, rank, exitCode, signal: signalName(status), signature, lines, isOnAllRanks };
}

function describeAccount(account: Account): object {
  const { firstStep, lastStep, isCountedAnew, resumeFrom } = account;
  const checkpoints = account.checkpoints.map(({ path, step, state, beganAt, endedAt }) => {
    const isWhole = state === "whole";
    return { path, step, isWhole, beganAt: dateOf(beganAt), endedAt: dateOf(endedAt) };
  });
  return {
    firstStep,
    lastStep,
    firstStepAt: dateOf(account.firstStepAt),
    lastStepAt: dateOf(account.lastStepAt),
    isCountedAnew,
    checkpoints: firstStep === null ? null : checkpoints,
    resumeFrom: resumeFrom && { path: resumeFrom.path, step: resumeFrom.step },
  };
}

function describeCourse({ topology, attempt, startedAt, account, findings }: Course): object {
  return {
    version: REPORT_VERSION,
    jobId: topology.jobId?.value ?? null,
    nodeRank: topology.nodeRank.value,
    nodeName: topology.nodeName,
    nodeCount: topology.nodeCount.value,
    attempt,
    startedAt,
    endedAt: new Date(),
    ...describeAccount(account),
    ...findings,
    stalls: findings.stalls.map(withDate),
  };
}

/** On a volume that hangs, each write would hold one of the few threads that the log needs too. */
let isWriting = false;

/** Gives the problem, if there was one. A reader never sees half of the file. */
async function writeWhole(file: string, report: object, put: Put): Promise<string> {
  if (isWriting) return NO_ANSWER;
  isWriting = true;
  const written = writeFile(`${file}.tmp`, `${JSON.stringify(report, null, 2)}\n`)
    .then(() => put(`${file}.tmp`, file))
    .then(() => "", reasonOf)
    .finally(() => (isWriting = false));
  return (await within(WRITE_MS, written)) ?? NO_ANSWER;
}

export async function writeReport(record: AttemptRecord, folder: string, log: Log): Promise<void> {
  const { topology, attempt, startedAt, cause, restart, exitCode, stop, torn } = record;
  const report = {
    ...describeCourse(record),
    restart,
    exitCode,
    firstCause: cause && describeCause(cause),
    stop: stop
      ? {
          workers: workersOf(stop),
          unfinishedWrites: stop.unfinishedWrites,
          unconfirmedWrites: stop.unconfirmedWrites,
        }
      : null,
    failedOnUnfinishedWrites: torn?.paths ?? [],
  };
  const nodeRank = topology.nodeRank.value;
  const file = reportPath(folder, nodeRank, attempt);
  const problem = await writeWhole(file, report, async (temporary) => {
    await keepEarlier(file).catch(() => undefined);
    await rename(temporary, file);
    if (nodeRank === 0) await unlink(draftPath(folder, startedAt)).catch(() => undefined);
  });
  if (problem) log.warning(`${file} is not written: ${problem}`);
}

/**
 * Node 0 keeps a draft of its report, for an attempt whose pods are all killed. It gives the function
 * that ends this. A fault is left to the report itself to warn of.
 */
export function keepDraft(read: () => Course, folder: string | undefined): () => Promise<void> {
  const over = new AbortController();
  const keep = async (): Promise<void> => {
    const { topology, startedAt } = read();
    if (!folder || topology.nodeRank.value !== 0) return;
    for (;;) {
      await pause(draftIntervalMs(Date.now() - startedAt.getTime()), over.signal);
      if (over.signal.aborted) return;
      const draft = { ...describeCourse(read()), isDraft: true, restart: false, firstCause: null };
      await writeWhole(draftPath(folder, startedAt), draft, rename);
    }
  };
  const kept = keep().catch(() => undefined);
  return () => {
    over.abort();
    return kept;
  };
}

/** A draft misses at most a hundredth of its attempt, within these bounds. */
const draftIntervalMs = (ageMs: number): number => Math.min(Math.max(ageMs / 100, 1000), 30_000);

/** A controller that starts the whole job again would otherwise erase the first cause. */
async function keepEarlier(file: string): Promise<void> {
  const { mtimeMs } = await stat(file);
  const folder = path.join(path.dirname(file), EARLIER);
  await makeFolders(folder);
  await rename(file, path.join(folder, `${Math.round(mtimeMs)}-${path.basename(file)}`));
}

/** The half-written paths that this node's newest report names, as an earlier container left it. */
export async function readUnfinishedWrites(folder: string, nodeRank: number): Promise<string[]> {
  const read = async (): Promise<string[]> => {
    let newest = { file: "", mtimeMs: -Infinity };
    for (const name of (await readdir(folder)).filter((each) => isReportOf(nodeRank, each))) {
      const file = path.join(folder, name);
      const { mtimeMs } = await stat(file);
      if (mtimeMs > newest.mtimeMs) newest = { file, mtimeMs };
    }
    const report = await readReport(newest.file);
    return [...(report.stop?.unfinishedWrites ?? []), ...report.failedOnUnfinishedWrites];
  };
  const paths = isWriting ? undefined : within(WRITE_MS, read()).catch(() => undefined);
  return (await paths) ?? [];
}

/** `kubectl describe pod` shows it. Kubernetes makes the file; elsewhere there is none to write. */
export function writeTerminationLog(text: string, root = "/"): void {
  const file = path.join(root, "dev/termination-log");
  const bytes = Buffer.from(`${safeLines(text)}\n`).subarray(0, TERMINATION_LOG_BYTES);
  const whole = new TextDecoder().decode(bytes, { stream: true });
  if (existsSync(file)) orUndefined(() => writeFileSync(file, whole));
}
