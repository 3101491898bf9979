// The helpers that decide whether another test fails.
import fs from "node:fs";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { start } from "./agent.ts";
import { buildIn } from "./build.ts";
import { folder, read } from "./files.ts";
import { afterIdle } from "./idle.ts";
import { inProject } from "./machine.ts";
import { isTreeWorking } from "./processes.ts";

describe("the build", () => {
  const projectWhoseBuildSays = (text) =>
    folder({
      "docker/build.js": `console.error(${JSON.stringify(text)}); process.exit(1);`,
      "dist/trainagent": "stale",
      "dist/portable/bin/trainagent": "stale",
      "dist/trainagent.cjs": "",
    });

  test("fails the run, and leaves no stale executable", () => {
    const project = projectWhoseBuildSays("no space left");
    expect(() => buildIn(project)).toThrow(/the build failed:\nno space left/);
    expect(fs.readdirSync(`${project}/dist`)).toEqual(["trainagent.cjs"]);
  });

  test("leaves a bundle that runs, where this Node can't be made into an executable", () => {
    const refusal = /execPath\} (.*):/.exec(read(inProject("docker/build/executable.js")))[1];
    const project = projectWhoseBuildSays(refusal);
    buildIn(project);
    expect(fs.readdirSync(`${project}/dist`)).toEqual(["trainagent.cjs"]);
    expect(fs.statSync(`${project}/dist/trainagent.cjs`).mode & 0o111).toBe(0o111);
  });
});

describe("a wait for a line", () => {
  test("says what it awaited of a process that sleeps", async () => {
    const sleeper = start(["sh", "-c", "echo ready; exec cat"]);
    await expect(sleeper.printed("^ready", 2, { idleLimitMs: 500 })).rejects.toThrow(
      "it was idle for 0.5 s without printing /^ready/ 2 times",
    );
  });

  test("and of one that has ended", async () => {
    await expect(start(["true"]).printed("^ready")).rejects.toThrow(
      "it ended without printing /^ready/",
    );
  });

  test("counts only the time in which nothing works", () => {
    vi.useFakeTimers();
    onTestFinished(() => void vi.useRealTimers());
    const [isWorking, giveUp] = [vi.fn(), vi.fn()];
    afterIdle(10_000, isWorking, giveUp);
    const callsAfter = (ms, works) => {
      isWorking.mockReturnValue(works);
      vi.advanceTimersByTime(ms);
      return giveUp.mock.calls.length;
    };
    const calls = [callsAfter(9000, false), callsAfter(99_000, true), callsAfter(9000, false)];
    expect(calls).toEqual([0, 0, 1]);
  });

  test("sees the work of a child", async () => {
    const parent = start(["sh", "-c", "(echo ready; while :; do :; done) & wait"]);
    await parent.printed("^ready");
    expect(isTreeWorking(parent.child.pid)).toBe(true);
  });
});
