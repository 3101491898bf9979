import { usageError } from "../base/errors.ts";
import type { Log } from "../base/log.ts";
import { readLogFolder } from "../job/reports/folder.ts";
import { tellStory } from "../job/reports/story.ts";
import { describeStory } from "../job/reports/wording.ts";
import type { Arguments } from "./options.ts";

export async function report({ argv, json }: Arguments, log: Log): Promise<string> {
  // `report DIR --json` is as natural as the other order.
  const [folder, ...others] = argv.filter((word) => word !== "--json");
  if (folder === undefined || others.length > 0)
    throw usageError("report takes one folder", "give the job's --log-dir: trainagent report DIR");
  const found = await readLogFolder(folder);
  for (const problem of found.unreadable) log.warning(problem);
  if (found.reports.length + found.lastErrors.length === 0)
    throw usageError(
      `${folder} has no report of an attempt`,
      "give the job's --log-dir; while the first attempt runs, use `trainagent status`",
    );
  const story = tellStory(found);
  return json || argv.includes("--json")
    ? `${JSON.stringify(story, null, 2)}\n`
    : describeStory(story);
}
