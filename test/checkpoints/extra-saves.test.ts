import fs from "node:fs";
import { expect, test } from "vitest";
import { removeExtraSaves } from "../../agent/checkpoints/extra-saves.ts";
import { folder } from "../support/files.ts";

test("only a folder that the hook has marked is removed", async () => {
  const out = folder({ "own/weights": "", "extra/weights": "", "extra/.trainagent-extra": "" });
  await removeExtraSaves([`${out}/own`, `${out}/extra`, `${out}/gone`], console);
  expect(fs.readdirSync(out)).toEqual(["own"]);
});
