// The agent's promises when something else has already gone wrong.
import fs from "node:fs";
import { beforeEach, describe, expect, onTestFinished, test } from "vitest";
import { childrenOf, exitCodes, isRunning, runAgent, start, startAgent } from "../support/agent.ts";
import { direct, expectEnding, FAULTY, runningJob } from "../support/faults.ts";
import { fileWith, folder, read } from "../support/files.ts";
import { AGENT, fixture, needs } from "../support/machine.ts";
import { asPid1 } from "../support/pods.ts";

beforeEach((context) => needs(context, "python"));

const stateOf = (pid) => /\) (\w)/.exec(read(`/proc/${pid}/stat`))[1];

describe("healthy training is not stopped", () => {
  const prints = "import time\nfor _ in range(80): print(1); time.sleep(0.05)";
  test.for([
    "python3 prints.py | tee log >/dev/null",
    "python3 prints.py | grep --line-buffered 2; true",
    `"${AGENT}" --launcher direct prints.py >log 2>&1`,
  ])("by output that goes elsewhere: %s", async (line) => {
    const cwd = folder({ "prints.py": prints });
    expect((await runAgent(["--hang-timeout", "2", "sh", "-c", line], { cwd })).code).toBe(0);
  });
});

describe("the ending is right", () => {
  test("a cause that was announced outlasts node 0", async () => {
    const { nodes, fault } = await runningJob(3, [...direct(), "--saves"], {
      files: { "slow-save-0": "" },
    });
    fault(1, 1);
    await nodes[2].printed("stopping: node 1");
    for (const pid of [...childrenOf(nodes[0].child.pid), nodes[0].child.pid])
      process.kill(pid, "SIGKILL");
    await expectEnding(nodes.slice(1), [1, 202], /rank 1 exited with code 1/);
  });

  test("a node that lost node 0 does not know that the others have finished", async () => {
    const { nodes, node, fault } = await runningJob(3, direct("--hold", "--barrier-timeout", "5"));
    fault(0, 0);
    fault(1, 0);
    await Promise.all(nodes.slice(0, 2).map((each) => each.printed("done here; waiting for 1")));
    nodes[0].signal("SIGTERM");
    await Promise.all([nodes[1].printed("holding"), nodes[2].printed("on its own")]);
    const status = JSON.parse((await node(2, ["status", "--json"]).done).stdout);
    expect(status).toMatchObject({ nodeRank: 2, secondsSinceJobOutput: null });
    expect(await exitCodes([node(0)])).toEqual([201]);
  });
});

describe("output is no proof", () => {
  test("an old log of a launcher does not decide the exit code", async () => {
    const old =
      "[2026-01-01] [ERROR] [launch.py:325:sigkill_handler] ['python'] exits with return code = -9 ";
    const { code, stderr } = await runAgent([
      "sh",
      "-c",
      `echo "${old}"; echo "error: no data" >&2; exit 1`,
    ]);
    expect([code, stderr]).toEqual([
      1,
      expect.stringMatching(/first cause: .* code 1\n[^]*error: no data/),
    ]);
  });

  const FULL = "error: No space left on device";
  test.for([
    [`echo "${FULL}"; seq 30`, true],
    [`echo "warning: ${FULL} (ignored)"`, true],
    [`echo "${FULL}"`, false],
  ])("after `%s` a restart is %s", async ([line, isRestarted]) => {
    const { stderr } = await runAgent([
      "--max-restarts",
      "1",
      "sh",
      "-c",
      `exec >&2; ${line}; exit 3`,
    ]);
    expect(stderr.includes("restart 1 of 1")).toBe(isRestarted);
  });

  test("a caught error does not beat the abort that follows it", async () => {
    const script = `import os, sys, traceback
try:
    raise RuntimeError("CUDA out of memory")
except RuntimeError:
    traceback.print_exc()
print("terminate called after throwing an error\\n  what(): remote process exited", file=sys.stderr)
os.abort()`;
    const { stderr } = await runAgent(["python3", "-c", script]);
    expect(stderr).toContain("this means: the connection to another rank broke");
  });

  test("an exception that a script shows by itself is not its end", async () => {
    const script = `import sys, time
try:
    raise ValueError("shown")
except ValueError:
    sys.excepthook(*sys.exc_info())
time.sleep(8)`;
    expect((await runAgent(["python3", "-c", script])).code).toBe(0);
  });

  test.for(["--worker-hook", "--no-worker-hook"])(
    "an error of 2 MB is named with %s",
    async (flag) => {
      const { stderr } = await runAgent([flag, "python3", "-c", "raise KeyError('x' * 2_000_000)"]);
      expect(stderr.slice(-2000)).toMatch(/first cause[^]*\| KeyError: 'xxx/);
    },
  );
});

describe("the agent does not hang", () => {
  test("on a pattern that is slow on a long line", async () => {
    const line = "python3 -c 'print(\"step \" * 20000)'; exec sleep 1000";
    const agent = startAgent([
      "--hang-timeout",
      "1h",
      "--progress-pattern",
      ".*step.*loss.*",
      "sh",
      "-c",
      line,
    ]);
    await agent.printed("the progress pattern is too slow");
    agent.signal("SIGTERM");
    expect(await exitCodes([agent])).toEqual([143]);
  });

  test("on a worker that is stuck on a volume, and it names that worker", async (context) => {
    needs(context, "root", "loop");
    const cwd = folder();
    const holder = start(
      [
        "unshare",
        "--mount",
        "sh",
        "-ec",
        `truncate -s 20M image; mkfs.ext4 -q image; mkdir volume
      mount -o loop image volume; head -c 65536 /dev/zero >volume/data; sync -f volume; echo mounted; exec cat`,
      ],
      { cwd },
    );
    await holder.printed("mounted");
    const enter = ["nsenter", "--mount", `--target=${holder.child.pid}`, "--wd"];
    const args = ["--grace", "2", "--processes-per-node", "2", "--launcher", "direct"];
    const agent = start([...enter, AGENT, ...args, fixture("progress/stuck_on_volume.py")]);
    try {
      const [[, pid]] = await Promise.all([
        agent.printed("^stuck (\\d+)"),
        agent.printed("^ready"),
      ]);
      const stuckThreads = () =>
        fs.readdirSync(`/proc/${pid}/task`).filter((id) => stateOf(id) === "D").length;
      await expect.poll(stuckThreads, { timeout: 60_000 }).toBeGreaterThan(1);
      agent.signal("SIGTERM");
      await agent.printed(`^saved[^]*did not die of SIGKILL \\(pid ${pid}\\)[^]*first cause`);
    } finally {
      await start([...enter, "fsfreeze", "--unfreeze", "volume"]).done;
    }
  });

  test("on a log reader that is stuck, when the job restarts", async () => {
    const command = "[ $TRAINAGENT_ATTEMPT = 1 ] || { head -c 200000 /dev/zero; exit 3; }";
    const line = `"$0" --max-restarts 1 --grace 1 sh -c '${command}' | sleep 1000`;
    const [log] = await start(["sh", "-c", line, AGENT]).printed("^[^]*starting attempt 1");
    expect(log).toContain("exited with code 3");
  });
});

describe("nothing is left behind or lost", () => {
  test("a worker that can't be started stops those that could", async (context) => {
    needs(context, "root");
    // Each worker takes descriptors for its pipes, so the later ones find none left.
    const cwd = folder({ "train.py": "import time\ntime.sleep(1000)" });
    const args = [
      "--skip-check",
      "all",
      "--processes-per-node",
      "40",
      "--launcher",
      "direct",
      "train.py",
    ];
    const { code, stderr } = await start(["prlimit", "--nofile=80", AGENT, ...args], { cwd }).done;
    expect([code, stderr]).toEqual([
      126,
      expect.stringMatching(/first cause: .*\n.*cannot start \S*python3/),
    ]);
  });

  test("what the agent had frozen goes on when the agent is killed", async () => {
    const { nodes } = await runningJob(1, ["sh", "-c", `python3 ${FAULTY} --saves; true`], {
      files: { "slow-save-0": "" },
    });
    const [shell] = childrenOf(nodes[0].child.pid);
    const [worker] = childrenOf(shell);
    onTestFinished(() =>
      [worker, shell].filter(isRunning).forEach((pid) => process.kill(pid, "SIGKILL")),
    );
    nodes[0].signal("SIGTERM");
    await nodes[0].printed("heard SIGTERM");
    await expect.poll(() => stateOf(shell)).toBe("T");
    nodes[0].signal("SIGKILL");
    await expect.poll(() => stateOf(shell), { timeout: 60_000 }).toBe("S");
  });

  test("the log goes on after its disk was full", async (context) => {
    needs(context, "root");
    const command = "cat /dev/zero >d/fill; head -c 99999 /dev/zero; sleep 2; rm d/fill; exit 3";
    const line = `mkdir d; mount -t tmpfs -o size=64k x d; "$0" sh -c '${command}' >d/log 2>&1; cat d/log`;
    const { stdout } = await start(["unshare", "--mount", "sh", "-c", line, AGENT]).done;
    expect(stdout).toMatch(/first cause: [^]*can be written again; \d+ bytes/);
  });

  test("a script's line starts after the work folder was cleaned", async () => {
    const line = `rm -r "$TMPDIR"/trainagent*; "${AGENT}" sh -c 'cat "$TRAINAGENT_HOSTFILE"'`;
    expect(await runAgent(["sh", "-c", line])).toMatchObject({
      code: 0,
      stdout: expect.stringContaining("slots=1"),
    });
  });

  test.for([
    ["by itself", ["python3", FAULTY]],
    ["under an agent", [AGENT, "--launcher", "direct", FAULTY]],
  ])(
    "training that was started by exec %s gets the grace of a sleeping pod",
    async ([, argv], context) => {
      needs(context, "root");
      const pod = asPid1([AGENT, "--hold"]);
      await pod.printed("holding");
      const env = { RANK: 0, WORLD_SIZE: 1, ...(argv[0] !== AGENT && { TRAINAGENT_ATTEMPT: 0 }) };
      const training = start(
        ["nsenter", "--pid", "--mount", `--target=${pod.pid()}`, ...argv, "--saves"],
        { env },
      );
      await training.printed("^ready");
      pod.signal("SIGTERM");
      await training.printed("^saved 0 after 1 SIGTERM");
      expect((await pod.done).code).toBe(143);
    },
  );
});

test("the first restart comes at once, and the next ones ever later", async () => {
  const { stderr } = await runAgent(["--max-restarts", "3", "--restart-delay", "0.2s", "false"]);
  expect(stderr.match(/restart \d of 3.*/g)).toEqual([
    "restart 1 of 3",
    "restart 2 of 3, in 0.2s",
    "restart 3 of 3, in 0.4s",
  ]);
});

test("a stop ends the wait for a restart", async () => {
  const agent = startAgent(["--max-restarts", "3", "--restart-delay", "1h", "false"]);
  await agent.printed("restart 2 of 3, in 60m");
  agent.signal("SIGTERM");
  expect(await exitCodes([agent])).toEqual([143]);
});

test("--hold-on-failure holds after a bad setting", async () => {
  const agent = startAgent(["--hold-on-failure", "--grace", "soon", "true"]);
  await agent.printed("holding after exit code 64");
  agent.signal("SIGTERM");
  expect((await agent.done).code).toBe(143);
});

test("random bytes are a token", async () => {
  const token = fileWith(Buffer.from([7, 9, 0, 200, 0, 0, 13]));
  const { nodes, finish } = await runningJob(2, direct("--token-file", token));
  finish();
  expect(await exitCodes(nodes)).toEqual([0, 0]);
});
