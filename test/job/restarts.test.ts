// --before-restart, --restart-reset and --fail-pattern.
import { describe, expect, test } from "vitest";
import { exitCodes, loopbackJob, runAgent, startAgent } from "../support/agent.ts";
import { folder, read } from "../support/files.ts";

const sh = (line) => ["--restart-delay", "0", "sh", "-c", line];
const failsUntil = (attempt, before = "") =>
  sh(`echo attempt $TRAINAGENT_ATTEMPT; ${before} [ $TRAINAGENT_ATTEMPT -ge ${attempt} ]`);

describe("--before-restart", () => {
  test("each node runs it with its report, and the next attempt waits for all", async () => {
    const { node } = await loopbackJob(2);
    const cwd = folder();
    const line = 'sleep "$NODE_RANK"; cp "${TRAINAGENT_REPORT}" $(echo seen)-$NODE_RANK';
    const args = ["--max-restarts", "3", "--before-restart", line, ...sh("cat seen-0 seen-1")];
    const nodes = [0, 1].map((rank) => node(rank, args, { cwd }));
    expect(await exitCodes(nodes)).toEqual([0, 0]);
    for (const nodeRank of [0, 1]) {
      const report = JSON.parse(read(cwd, `seen-${nodeRank}`));
      expect(report).toMatchObject({ nodeRank, attempt: 0, restart: true });
    }
  });

  test("its failure is a warning, and it does not run after the last attempt", async () => {
    const own = ["--max-restarts", "1", "--before-restart", "echo between; exit 7"];
    const { code, stdout, stderr } = await runAgent([...own, ...failsUntil(9)]);
    expect([code, stdout]).toEqual([1, "attempt 0\nbetween\nattempt 1\n"]);
    expect(stderr).toContain("--before-restart exited with code 7; the restart goes ahead");
  });

  test("one that hangs ends at the barrier's time-out, or on a stop", async () => {
    const args = ["--max-restarts", "1", "--before-restart", "echo between; sleep 1000"];
    const limited = await runAgent(["--barrier-timeout", "1s", ...args, ...failsUntil(1)]);
    expect(limited.code).toBe(0);
    expect(limited.stderr).toContain("--before-restart was stopped after 1s");
    const agent = startAgent([...args, ...failsUntil(1)]);
    await agent.printed("^between");
    agent.signal("SIGTERM");
    expect(await agent.done).toMatchObject({ code: 143, stdout: "attempt 0\nbetween\n" });
  });
});

describe("--restart-reset", () => {
  test.for([
    ["500ms", 0, 4],
    ["1h", 1, 2],
  ])("with %s, attempts of a second end in %i after %i", async ([reset, code, attempts]) => {
    const own = ["--max-restarts", "1", "--restart-reset", reset];
    const result = await runAgent([...own, ...failsUntil(3, "sleep 1;")]);
    expect([result.code, result.stdout.match(/attempt/g).length]).toEqual([code, attempts]);
  });

  test("a hang earns nothing", async () => {
    const own = ["--max-restarts", "1", "--restart-reset", "3s", "--hang-timeout", "4s"];
    const { code, stdout } = await runAgent([...own, ...failsUntil(3, "sleep 1000;")]);
    expect([code, stdout]).toEqual([203, "attempt 0\nattempt 1\n"]);
  });

  test("a node 0 that was replaced learns what has been earned", async () => {
    const { node } = await loopbackJob(2);
    const start = (rank, reset) =>
      node(rank, [
        ...["--max-restarts", "2", "--restart-reset", reset],
        ...sh(`a=$TRAINAGENT_ATTEMPT; [ $a = 2 ] && sleep 1 && echo healthy && sleep 1000; exit 3`),
      ]);
    const [first, survivor] = [start(0, "500ms"), start(1, "off")];
    await survivor.printed("^healthy");
    first.signal("SIGTERM");
    await first.done;
    const replacement = start(0, "1h");
    await exitCodes([replacement, survivor]);
    expect(survivor.output()).toContain("so the count of restarts begins again");
    expect(replacement.output().match(/starting attempt \d+/g)).toEqual([
      "starting attempt 3",
      "starting attempt 4",
    ]);
  });
});

describe("--fail-pattern", () => {
  const NAN = ["--fail-pattern", "loss=(nan|inf)\\b"];

  test("every node quotes the line, and the script goes no further", async () => {
    const { node } = await loopbackJob(2);
    const line = "[ $RANK = 1 ] && echo step 7 loss=nan lr=1; sleep 1000; echo saved";
    const nodes = [0, 1].map((rank) => node(rank, [...NAN, ...sh(line)]));
    expect(await exitCodes(nodes)).toEqual([202, 1]);
    for (const each of nodes) {
      expect(each.output()).toMatch(
        /first cause: node 1 \(box-1\): .* matches --fail-pattern\n {2}\| step 7 loss=nan lr=1\n/,
      );
      expect(each.output()).not.toMatch(/^saved/m);
    }
  });

  test.for([
    ["a command that exits with 0 at once", "printf loss=nan", 1],
    ["a progress bar on stderr", "printf '\\rloss=1\\rloss=nan' >&2; sleep 1000", 1],
    ["a line in two writes", "printf loss=n; sleep 0.1; echo an; sleep 1000", 1],
    ["one line in a flood", "seq 500000; echo loss=nan; seq 500000", 1],
    ["half of a line that does not match", "printf loss=inf; printf 'o\\n'", 0],
  ])("%s", async ([, line, code]) => {
    expect((await runAgent([...NAN, ...sh(line)])).code).toBe(code);
  });

  test("a script may print its environment", async () => {
    const env = { TRAINAGENT_FAIL_PATTERN: "loss=nan" };
    expect((await runAgent(sh("env"), { env })).code).toBe(0);
  });

  test("a restart follows", async () => {
    const line = "[ $TRAINAGENT_ATTEMPT = 1 ] || echo loss=inf";
    const { code, stderr } = await runAgent([...NAN, "--max-restarts", "1", ...sh(line)]);
    expect([code, stderr]).toEqual([0, expect.stringContaining("restart 1 of 1")]);
  });

  test("a pattern that never ends is a warning, and a stop still works", async () => {
    const agent = startAgent([
      "--fail-pattern",
      "(a+)+b",
      ...sh(`yes ${"a".repeat(60)} | head -99; sleep 1000`),
    ]);
    await agent.printed("the fail pattern is too slow");
    agent.signal("SIGTERM");
    expect((await agent.done).code).toBe(143);
  });

  test("a pattern that is too slow for a long line still finds a short one", async () => {
    const line = "printf '%060000d\\nloss=nan\\n' 0";
    expect((await runAgent(["--fail-pattern", ".*loss=nan.*", ...sh(line)])).code).toBe(1);
  });

  test.for(["(", "nan|"])("%s is refused", async (pattern) => {
    const { code, stderr } = await runAgent(["--fail-pattern", pattern, "true"]);
    expect([code, stderr]).toEqual([64, expect.stringContaining("a regular expression")]);
  });
});

test("--save-on-stop says where it has no effect", async () => {
  const { stderr } = await runAgent(["--save-on-stop", "true"]);
  expect(stderr).toContain("--save-on-stop could not make the script save or resume: no Trainer");
  const unhooked = await runAgent(["--auto-resume", "--no-worker-hook", "true"]);
  expect(unhooked.stderr).toContain("--auto-resume has no effect without the worker hook");
});

test("--auto-resume on only some nodes is refused", async () => {
  const { node } = await loopbackJob(2);
  const args = ["--launcher", "direct", "train.py"];
  const cwd = folder({ "train.py": "" });
  const nodes = [node(0, ["--auto-resume", ...args], { cwd }), node(1, args, { cwd })];
  expect(await exitCodes(nodes)).toEqual([65, 65]);
  expect(nodes[1].output()).toContain("set it on every node or on none");
});
