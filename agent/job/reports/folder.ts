// Reads what the agents of a job left in their --log-dir. Every release's reports must open here.
import { createReadStream } from "node:fs";
import { readdir, readFile, stat } from "node:fs/promises";
import path from "node:path";
import * as v from "valibot";
import { orUndefined, reasonOf, usageError } from "../../base/errors.ts";
import { OUTCOMES } from "../../stopping/summary.ts";

export const REPORT_VERSION = 1;
/** A job that starts again from attempt 0 moves its earlier reports here. */
export const EARLIER = "earlier";

const REPORT_NAME = /report-node-(\d+)-attempt-\d+\.json$/;
const DRAFT_NAME = /^draft-\d+\.json$/;
const LOG_NAME = /^node-.*\.log$/;
const LOG_TAIL_BYTES = 16_384;

const time = v.pipe(v.string(), v.transform(Date.parse), v.number("Invalid time"));
const text = v.nullish(v.string(), null);
const texts = v.optional(v.array(v.string()), []);
const timeOrNull = v.nullish(time, null);
const withMessage = v.object({ message: v.string() });

const checkpoint = v.object({ path: v.string(), step: v.number() });

/** What is optional here is not in the reports of earlier releases, or not in every kind of cause. */
const report = v.object({
  version: v.literal(REPORT_VERSION, "It needs a later trainagent"),
  jobId: text,
  nodeRank: v.number(),
  nodeCount: v.pipe(v.number(), v.integer(), v.minValue(1), v.maxValue(2 ** 20)),
  attempt: v.number(),
  startedAt: time,
  endedAt: time,
  restart: v.boolean(),
  isDraft: v.optional(v.boolean(), false),
  /** Undefined in the report of a release that counted no steps. */
  firstStep: v.nullish(v.number()),
  lastStep: v.nullish(v.number(), null),
  firstStepAt: timeOrNull,
  lastStepAt: timeOrNull,
  isCountedAnew: v.optional(v.boolean(), false),
  checkpoints: v.nullish(
    v.array(v.object({ ...checkpoint.entries, isWhole: v.boolean(), beganAt: time })),
    null,
  ),
  resumeFrom: v.nullish(checkpoint, null),
  firstCause: v.nullable(
    v.object({
      kind: v.string(),
      message: v.string(),
      category: text,
      meaning: text,
      fix: text,
      lines: texts,
      idleSeconds: v.optional(v.number(), 0),
    }),
  ),
  stall: v.nullish(withMessage, null),
  stallCount: v.optional(v.number(), 0),
  stalledSeconds: v.optional(v.number(), 0),
  stalls: v.optional(v.array(v.object({ beganAt: time, seconds: v.number() })), []),
  slowRanks: v.optional(v.array(withMessage), []),
  stop: v.nullish(
    v.object({
      workers: v.array(v.object({ rank: v.number(), outcome: v.picklist(OUTCOMES), detail: text })),
      unfinishedWrites: texts,
      unconfirmedWrites: texts,
    }),
    null,
  ),
  failedOnUnfinishedWrites: texts,
});
export type Report = v.InferOutput<typeof report>;

export interface LogFolder {
  reports: Report[];
  /** A failed check or barrier ends an agent before any attempt, so only its log tells of it. */
  lastErrors: { file: string; message: string }[];
  unreadable: string[];
}

export const reportPath = (folder: string, nodeRank: number, attempt: number): string =>
  path.join(folder, `report-node-${nodeRank}-attempt-${attempt}.json`);

/** No later attempt takes this name, so what a killed agent leaves behind stays. */
export const draftPath = (folder: string, startedAt: Date): string =>
  path.join(folder, `draft-${startedAt.getTime()}.json`);

export const isReportOf = (nodeRank: number, name: string): boolean =>
  REPORT_NAME.exec(name)?.[1] === String(nodeRank);

export async function readReport(file: string): Promise<Report> {
  const content = new TextDecoder().decode(await readFile(file));
  return v.parse(report, JSON.parse(content));
}

export async function readLogFolder(folder: string): Promise<LogFolder> {
  const names = await readdir(folder).catch((error: unknown) => {
    throw usageError(`cannot read ${folder}: ${reasonOf(error)}`, "give the job's --log-dir");
  });
  const earlier = await readdir(path.join(folder, EARLIER)).catch(() => []);
  const found: LogFolder = { reports: [], lastErrors: [], unreadable: [] };
  for (const name of [...earlier.map((each) => path.join(EARLIER, each)), ...names].sort()) {
    const file = path.join(folder, name);
    try {
      if (REPORT_NAME.test(name) || DRAFT_NAME.test(name))
        found.reports.push(await readReport(file));
      const message = LOG_NAME.test(name) && lastErrorIn(await readTail(file));
      if (message) found.lastErrors.push({ file: name, message });
    } catch (error) {
      found.unreadable.push(`${file} is left out: ${reasonOf(error)}`);
    }
  }
  return found;
}

async function readTail(file: string): Promise<string> {
  const start = Math.max(0, (await stat(file)).size - LOG_TAIL_BYTES);
  const chunks = await createReadStream(file, { start, encoding: "utf8" }).toArray();
  return chunks.join("");
}

const jsonLine = v.object({ level: v.string(), message: v.string() });

/** The agent's last error, unless a command has started since or a report already has it. */
function lastErrorIn(log: string): string | undefined {
  const ownLines = log.match(/^\[trainagent\] .*(\r?\n {2}.*)*|^\{"time".*"trainagent".*/gm) ?? [];
  const messages = ownLines.map((line) => {
    const json = orUndefined(() => v.parse(jsonLine, JSON.parse(line)));
    if (!json) return line.replace("[trainagent] ", "");
    return json.level === "error" ? `error: ${json.message}` : json.message;
  });
  const last = messages.findLast((each) => /^(error: |starting)/.test(each));
  return /^error: (?!first cause: )([^]*)/.exec(last ?? "")?.[1];
}
