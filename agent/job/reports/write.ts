// What a job leaves behind for those who did not read its log. None of it may fail the job.
import { existsSync, writeFileSync } from "node:fs";
import { readdir, rename, stat, writeFile } from "node:fs/promises";
import path from "node:path";
import { orUndefined, reasonOf } from "../../base/errors.ts";
import { makeFolders } from "../../base/folders.ts";
import type { Log } from "../../base/log.ts";
import { safeLines } from "../../base/safe.ts";
import { within } from "../../base/waiting.ts";
import { exitCodeOf, type Cause } from "../../blame/cause.ts";
import { adviceFor, headline, signalName } from "../../blame/wording.ts";
import type { Account } from "../../checkpoints/ledger.ts";
import type { FindingsLog } from "../../stalls/findings.ts";
import { describeGroup } from "../../stalls/stacks.ts";
import { workersOf } from "../../stopping/summary.ts";
import type { TornFiles } from "../../stopping/torn-files.ts";
import type { Topology } from "../../topology/topology.ts";
import type { AttemptResult } from "../state/machine.ts";
import { EARLIER, isReportOf, readReport, REPORT_VERSION, reportPath } from "./folder.ts";

const WRITE_MS = 2000;
/** Kubernetes keeps no more. */
export const TERMINATION_LOG_BYTES = 4096;

export interface AttemptRecord extends AttemptResult {
  topology: Topology;
  attempt: number;
  startedAt: Date;
  findings: FindingsLog["summary"];
  account: Account;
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
  if (cause.kind !== "failed") return placed;
  const { rank, status, lines, signature, isOnAllRanks = false } = cause;
  const exitCode = status === null ? null : exitCodeOf(status);
  return { ...placed, rank, exitCode, signal: signalName(status), signature, lines, isOnAllRanks };
}

/** On a volume that hangs, each write would hold one of the few threads that the log needs too. */
let isWriting = false;

export async function writeReport(record: AttemptRecord, folder: string, log: Log): Promise<void> {
  const { topology, attempt, startedAt, cause, restart, exitCode, stop, torn } = record;
  const report = {
    version: REPORT_VERSION,
    jobId: topology.jobId?.value ?? null,
    nodeRank: topology.nodeRank.value,
    nodeName: topology.nodeName,
    nodeCount: topology.nodeCount.value,
    attempt,
    startedAt,
    endedAt: new Date(),
    restart,
    exitCode,
    firstCause: cause && describeCause(cause),
    stop: stop ? { workers: workersOf(stop), unfinishedWrites: stop.unfinishedWrites } : null,
    failedOnUnfinishedWrites: torn?.paths ?? [],
    ...record.findings,
  };
  const file = reportPath(folder, report.nodeRank, attempt);
  if (isWriting) return log.warning(`${file} is not written: its disk does not answer`);
  isWriting = true;
  const written = writeFile(`${file}.tmp`, `${JSON.stringify(report, null, 2)}\n`)
    .then(() => keepEarlier(file).catch(() => undefined))
    .then(() => rename(`${file}.tmp`, file))
    .then(() => "", reasonOf)
    .finally(() => (isWriting = false));
  const problem = (await within(WRITE_MS, written)) ?? "its disk does not answer";
  if (problem) log.warning(`${file} is not written: ${problem}`);
}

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
