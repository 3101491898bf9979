import { expect, test } from "vitest";
import { safe, safeLines } from "../../agent/base/safe.ts";
import { runAgent, startAgent } from "../support/agent.ts";
import { folder, read } from "../support/files.ts";

test.for([
  ["a line break", "a\nb\r\nc\u2028d", "a b  c d"],
  ["a terminal's control characters", "a\x1b[2J\x9b", "a [2J "],
  ["the raw bytes of one", "a\udcc2\udc9b", "a\ufffd\ufffd"],
  ["a variable", "with HF_TOKEN=hf_abc, then", "with HF_TOKEN=*** then"],
  ["a URL", "to https://bob:pw@store/x", "to https://***@store/x"],
  ["an option whose value is on the next line", "--api-key\nabc", "--api-key ***"],
  ["a mask in quotes", "'HF_TOKEN=***' x", "'HF_TOKEN=***' x"],
  ["Chinese and an emoji", "数据 😀", "数据 😀"],
])("the door and %s", ([, text, expected]) => {
  expect(safe(text)).toBe(expected);
  expect(safe(expected)).toBe(expected);
});

test("a cut shows neither the start of a secret nor half of a character", () => {
  expect(safe("https://bob:hunter2@store/x", 16)).toBe("https://***@stor...");
  expect(safe("a😀", 2)).toBe("a\ufffd...");
});

test("a message keeps its lines, and each is masked", () => {
  expect(safeLines("a PASSWORD=1\n  fix: b\tc")).toBe("a PASSWORD=***\n  fix: b c");
});

test("a user's text in a message can't start a line of the log", async () => {
  const { stderr } = await runAgent(["--dotenv", "a\n[trainagent] forged", "true"]);
  expect(stderr).toContain("\n  [trainagent] forged");
  expect(stderr.match(/^\[trainagent\]/gm)).toHaveLength(1);
});

test("a secret in an error during the grace is in neither the log nor the report", async () => {
  const script = [
    "import os, signal",
    "os.dup2(os.open('own.log', os.O_WRONLY | os.O_CREAT), 2)",
    "def upload(*_): raise OSError('no upload with HF_TOKEN=hunter2')",
    "signal.signal(signal.SIGTERM, upload)",
    "print('ready')",
    "signal.pause()",
  ];
  const cwd = folder({ "x.py": script.join("\n") });
  const agent = startAgent(["--log-dir", "logs", "x.py"], { cwd });
  await agent.printed("^ready");
  agent.signal("SIGTERM");
  const texts = [(await agent.done).stderr, read(cwd, "logs/report-node-0-attempt-0.json")];
  for (const text of texts) {
    expect(text).toContain("no upload with HF_TOKEN=***");
    expect(text).not.toContain("hunter2");
  }
});
