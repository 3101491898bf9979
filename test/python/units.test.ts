// Runs the hook's unit tests, test_*.py, which need no PyTorch. One file alone:
//   PYTHONPATH=agent/python python3 -m unittest discover test/python -p test_stack.py
import fs from "node:fs";
import { expect, test } from "vitest";
import { start } from "../support/agent.ts";
import { inProject, needs, pythonOf } from "../support/machine.ts";

const FILES = fs.readdirSync(import.meta.dirname).filter((name) => /^test_.*\.py$/.test(name));

async function expectToPass(python, pattern) {
  const env = { PYTHONPATH: inProject("agent/python"), PYTHONDONTWRITEBYTECODE: "1" };
  const argv = [python, "-m", "unittest", "discover", import.meta.dirname, "-p", pattern];
  const { code, stderr } = await start(argv, { env }).done;
  // unittest itself lets a skipped test pass, and before Python 3.12 an empty file too.
  expect(stderr).toMatch(/^Ran [1-9].*\n\nOK$/m);
  expect(code).toBe(0);
}

test.for(FILES)("%s", async (file, context) => {
  needs(context, "python");
  await expectToPass("python3", file);
});

test.for(["3.8", "newest"])("all of them on Python %s", async (version, context) => {
  needs(context, "pythons");
  await expectToPass(pythonOf(version), "test_*.py");
});
