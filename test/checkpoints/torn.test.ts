import fs from "node:fs";
import { expect, test } from "vitest";
import { stepOver } from "../../agent/checkpoints/torn.ts";
import { folder } from "../support/files.ts";

/** checkpoint-20 is torn. Gives what is on the disk afterwards, and the warning. */
async function stepOverIn({ files = [], whole = ["checkpoint-10"], delayMs = 0, ...options }) {
  const all = ["checkpoint-10/a", "checkpoint-20/a", ...files];
  const root = folder(Object.fromEntries(all.map((name) => [name, ""])));
  const at = (name, state) => ({ path: `${root}/${name}`, state, rank: 3, endedAt: null });
  const torn = { ...at("checkpoint-20", "torn"), beganAt: Date.now() + delayMs };
  const warning = await stepOver(torn, {
    ...{ mayRename: true, isAutoResumed: true, ...options },
    known: [...whole.map((name) => at(name, "whole")), torn],
    needed: (options.needed ?? []).map((name) => `${root}/${name}`),
  });
  return { names: fs.readdirSync(root).slice(1), warning };
}

test.for([
  ["one with a whole one before it", {}, ["torn-checkpoint-20"]],
  ["the job's first", { whole: [] }, ["torn-checkpoint-20"]],
  [
    "one that is torn for the second time",
    { files: ["torn-checkpoint-20/a"] },
    ["torn-2-checkpoint-20", "torn-checkpoint-20"],
  ],
])("%s is renamed", async ([, options, names]) =>
  expect(await stepOverIn(options)).toEqual({
    names,
    warning: expect.stringMatching(/rank 3 died while it saved; it is now .*torn-/),
  }),
);

test("a pretrained checkpoint is not renamed for a torn save below it", async () => {
  const root = folder({ "checkpoint-500/weights": "", "checkpoint-500/tuned/last.pt": "" });
  const path = `${root}/checkpoint-500`;
  fs.utimesSync(`${path}/weights`, 0, 0);
  const torn = { path, step: 20, state: "torn", rank: 0, beganAt: Date.now(), endedAt: null };
  const options = { known: [torn], mayRename: true, isAutoResumed: true, needed: [] };
  expect(await stepOver(torn, options)).toContain("holds more");
});

test.for([
  ["without --auto-resume", { isAutoResumed: false }, "--auto-resume does that"],
  ["on a node that wrote no part of it", { mayRename: false }, "is torn"],
  ["if the save changed nothing", { delayMs: 60_000 }, "still as it was"],
  ["if it holds a whole checkpoint", { whole: ["checkpoint-20/a"] }, "holds more"],
  ["if it holds the logs", { needed: ["checkpoint-20/logs"] }, "holds more"],
  ["if the script has deleted the last whole one", { whole: ["checkpoint-0"] }, "step 0"],
])("a torn checkpoint stays %s", async ([, options, words]) =>
  expect(await stepOverIn(options)).toEqual({
    names: ["checkpoint-20"],
    warning: expect.stringContaining(words),
  }),
);
