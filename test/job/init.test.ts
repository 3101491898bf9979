import fs from "node:fs";
import { describe, expect, test } from "vitest";
import { isRunning, runAgent, start, startAgent } from "../support/agent.ts";
import { folder } from "../support/files.ts";
import { AGENT, fixture, needs } from "../support/machine.ts";
import { asPid1 } from "../support/pods.ts";

const sh = (script) => ["sh", "-c", script];
/** A PID 1 that only starts its command, as an entrypoint without an init's duties does. */
const NAIVE_INIT = [
  process.execPath,
  "-e",
  'const [, program, ...args] = process.argv; require("child_process").spawn(program, args, { stdio: "inherit" }).on("exit", (code) => process.exit(code))',
];
const SAVER = `trap 'echo saved; exit 0' TERM; echo ready; while :; do sleep 0.05; done`;

describe("as PID 1", () => {
  // Makes 50 orphans, and looks for zombies until there is none or it has looked often enough.
  const COUNT_ZOMBIES = `
    for i in $(seq 50); do (true &); done
    count() { cat /proc/[0-9]*/stat 2>/dev/null | grep -c ') Z 1 '; }
    for i in $(seq 100); do [ "$(count)" = 0 ] && [ $i -gt 5 ] && break; sleep 0.02; done
    echo "zombies: $(count)"`;

  test("orphans are reaped (control: a naive init leaves them)", async (context) => {
    needs(context, "root", "executable");
    expect((await asPid1([AGENT, ...sh(COUNT_ZOMBIES)]).done).stdout).toBe("zombies: 0\n");
    expect((await asPid1([...NAIVE_INIT, ...sh(COUNT_ZOMBIES)]).done).stdout).toMatch(
      /zombies: [1-9]/,
    );
  });

  test("SIGTERM reaches a script under a script (control: a shell as PID 1 drops it)", async (context) => {
    needs(context, "root", "executable");
    const cwd = folder({ "inner.sh": SAVER, "run.sh": "sh inner.sh\necho next line\n" });
    const pod = asPid1([AGENT, "--grace", "1h", "sh", "run.sh"], { cwd });
    await pod.printed("^ready");
    pod.signal("SIGTERM");
    expect(await pod.done).toMatchObject({ code: 143, stdout: "ready\nsaved\n" });

    const control = asPid1(sh("echo ready; head -1; echo survived"));
    await control.printed("^ready");
    control.signal("SIGTERM");
    control.child.stdin.end();
    expect(await control.done).toMatchObject({ code: 0, stdout: "ready\nsurvived\n" });
  });

  test("a save that outlives the command is waited for (control: a naive init cuts it off)", async (context) => {
    needs(context, "root", "executable");
    const script = sh(`exec 3<&0; (read _ <&3; echo uploaded) & exit 0`);
    const pod = asPid1([AGENT, "--grace", "1h", ...script]);
    await pod.printed("waiting up to .* for what the command left running");
    pod.child.stdin.end("\n");
    expect(await pod.done).toMatchObject({ code: 0, stdout: "uploaded\n" });
    expect(await asPid1([...NAIVE_INIT, ...script]).done).toMatchObject({ code: 0, stdout: "" });
  });

  test("/dev/stdout works in scripts (control: not on Node's own pipes)", async (context) => {
    needs(context, "root", "executable");
    const script = sh("echo out >/dev/stdout && echo err | tee /dev/stderr >/dev/null");
    expect(await asPid1([AGENT, "--quiet", ...script]).done).toMatchObject({
      code: 0,
      stdout: "out\n",
      stderr: "err\n",
    });
    expect((await asPid1([...NAIVE_INIT, ...script]).done).code).not.toBe(0);
  });

  test.for([
    ["waiting for peers", "--nodes 2 --node-rank 0 --master-addr 127.0.0.1 true", "waiting"],
    ["idling", "--hold", "holding"],
    ["holding after success", "--hold true", "holding"],
    ["holding after a failure", "--hold-on-failure false", "holding after exit code 1"],
    [
      "holding after a bad topology",
      "--hold-on-failure --nodes 2 true",
      "holding after exit code 64",
    ],
    ["sourcing a script that hangs", "--probe-timeout 1h --env-script hang.sh true", "hanging"],
  ])("SIGTERM ends it while %s", async ([, line, ready], context) => {
    needs(context, "root", "executable");
    const cwd = folder({ "hang.sh": "echo hanging; sleep 1000" });
    const pod = asPid1([AGENT, "--grace", "1h", ...line.split(" ")], {
      cwd,
      enter: ["unshare", "--net"],
    });
    await pod.printed(ready);
    pod.signal("SIGTERM");
    expect((await pod.done).code).toBe(143);
  });

  describe("for a non-root user on a read-only root", () => {
    function lockedDown(files, script) {
      const cwd = folder();
      for (const name of files) fs.copyFileSync(`${AGENT}${name}`, `${cwd}/trainagent${name}`);
      // As in a container, /dev/shm is all that is writable, and nothing in it can be executed.
      const setUp = `mount -o remount,noexec /dev/shm
        for dir in / /tmp /var/tmp; do mount --rbind $dir $dir; mount -o remount,bind,ro $dir; done`;
      const argv = [
        "setpriv",
        "--reuid=1000",
        "--regid=1000",
        "--clear-groups",
        "./trainagent",
        "--quiet",
        ...sh(script),
      ];
      return asPid1(argv, { cwd, setUp }).done;
    }
    const SHOW_FILE = 'echo "$TRAINAGENT_HOSTFILE" >/dev/stdout; cat "$TRAINAGENT_HOSTFILE"';
    const shown = "/dev/shm/trainagent-node-0/hostfile\nnode-0 slots=1\n";

    test("all works with the addon beside it", async (context) => {
      needs(context, "root", "executable");
      const result = await lockedDown(["", ".node"], `${SHOW_FILE}; ${COUNT_ZOMBIES}`);
      expect(result).toMatchObject({ code: 0, stdout: `${shown}zombies: 0\n`, stderr: "" });
    });

    test("without the addon the job still runs, with a warning", async (context) => {
      needs(context, "root", "executable");
      const result = await lockedDown([""], `${SHOW_FILE}; exit 7`);
      expect(result).toMatchObject({
        code: 7,
        stdout: shown,
        stderr: expect.stringContaining("orphans are not reaped"),
      });
    });
  });
});

describe("when not PID 1", () => {
  test.for([
    ["exit 0", 0],
    ["exit 42", 42],
    ["exit 255", 255],
    ["kill -KILL $$", 137],
    ["kill -SEGV $$", 139],
    ["kill -40 $$", 168],
  ])("`%s` gives %i, among a crowd of orphans", async ([ending, code]) => {
    const script = `ulimit -c 0; for i in $(seq 200); do (exit 3 &); done; ${ending}`;
    expect((await runAgent(sh(script))).code).toBe(code);
  });

  test("a daemon that the command leaves behind is adopted and stopped", async () => {
    const { code, stdout } = await runAgent(["--grace", "1", ...sh("setsid sleep 1000 & echo $!")]);
    expect([code, isRunning(stdout.trim())]).toEqual([0, false]);
  });

  test("what ignores SIGTERM is killed when the grace is over", async () => {
    const agent = startAgent([
      "--grace",
      "0.3",
      ...sh("trap '' TERM; setsid sleep 1000 & echo pid $!; wait"),
    ]);
    const [, pid] = await agent.printed("^pid (\\d+)");
    agent.signal("SIGTERM");
    expect(await agent.done).toMatchObject({
      code: 143,
      stderr: expect.stringContaining("the grace of 0.3s is over"),
    });
    expect(isRunning(pid)).toBe(false);
  });

  test("a second Ctrl-C does not wait for the grace", async () => {
    const agent = startAgent(["--grace", "1h", ...sh("trap '' INT TERM; echo ready; sleep 1000")]);
    await agent.printed("^ready");
    agent.signal("SIGINT");
    await agent.printed("stopping");
    agent.signal("SIGINT");
    expect((await agent.done).code).toBe(143);
  });

  test("clean-up that begins on SIGTERM may finish after the command has gone", async () => {
    // The child says "ready", since a fresh fork still has the trap, and would swallow its SIGTERM.
    const script = `trap '(sleep 2; echo uploaded) & exit' TERM; sh -c 'echo ready; exec sleep 1000' & wait`;
    const agent = startAgent(["--grace", "1h", ...sh(script)]);
    await agent.printed("^ready");
    agent.signal("SIGTERM");
    expect(await agent.done).toMatchObject({ code: 143, stdout: "ready\nuploaded\n" });
  });

  test("SIGQUIT is passed on, and does not end the agent", async () => {
    const agent = startAgent(sh("trap 'exit 7' QUIT; echo ready; while :; do :; done"));
    await agent.printed("^ready");
    agent.signal("SIGQUIT");
    expect((await agent.done).code).toBe(7);
  });

  test("SIGUSR1 goes to a command that has no workers, and is kept from a worker without a handler", async () => {
    const handler = startAgent(sh(`trap 'exit 9' USR1; echo ready; while :; do sleep 0.05; done`));
    await handler.printed("^ready");
    handler.signal("SIGUSR1");
    expect((await handler.done).code).toBe(9);

    const deaf = startAgent(sh("LOCAL_RANK=0 cat; exit $?"));
    deaf.child.stdin.write("ready\n");
    await deaf.printed("^ready");
    deaf.signal("SIGUSR1");
    await deaf.printed("SIGUSR1 is kept from 1 worker");
    deaf.child.stdin.end();
    expect((await deaf.done).code).toBe(0);
  });

  test("--hold does not hide a failure, nor --hold-on-failure a success", async () => {
    expect((await runAgent(["--hold", ...sh("exit 3")])).code).toBe(3);
    expect((await runAgent(["--hold-on-failure", "true"])).code).toBe(0);
  });
});

describe("a trainer without a launcher saves, and nothing runs after it", () => {
  const trainer = `python3 ${fixture("saver.py")}`;
  const files = {
    "init.py": `import os, subprocess\nsubprocess.run("${trainer}".split())\nos.system("sleep 1000")`,
    "relay.py": `import os, subprocess\nfor line in subprocess.Popen("${trainer}".split(), stdout=-1, text=True).stdout: print(line, end="")\nos.system("sleep 1000")`,
    "slow-relay.py": `import subprocess, time\nfor line in subprocess.Popen("${trainer}".split(), stdout=-1, text=True).stdout:\n  end = time.time() + 0.4\n  while time.time() < end: pass\n  print(line, end="")`,
    "filter.py": "import sys\nfor line in sys.stdin: print(line, end='')",
    "bin/torchrun": "#!/usr/bin/env python3\nimport signal\nsignal.pause()",
  };

  test.for([
    ["as the command", trainer.split(" ")],
    ["under timeout", `timeout 1h ${trainer}`.split(" ")],
    ["under a Python wrapper", ["python3", "init.py"]],
    ["under a Python wrapper that relays its output", ["python3", "relay.py"]],
    ["under one that is slow at it", ["python3", "slow-relay.py"]],
    ["before a Python filter", sh(`${trainer} | python3 filter.py`)],
    [
      "as a shell's input",
      ["bash", "-c", `while read -r line; do echo "$line"; done < <(${trainer})`],
    ],
    ["beside a monitor", sh(`while :; do sleep 0.2; sleep 1000; done & ${trainer}; sleep 1000`)],
    [
      "in a script whose trap goes on to a second stage",
      sh(`trap : TERM; ${trainer}; bin/torchrun x.py`),
    ],
  ])("%s", async ([, argv], context) => {
    needs(context, "python");
    const agent = startAgent(["--grace", "1h", ...argv], { cwd: folder(files) });
    await agent.printed("^ready");
    agent.signal("SIGTERM");
    expect(await agent.done).toMatchObject({ code: 143, stdout: "ready\nsaved\n" });
  });

  test("but one that a script starts late and leaves behind is a failure", async (context) => {
    needs(context, "python");
    const args = ["--grace", "1h", ...sh("(sleep 2.5; bin/torchrun x.py) &")];
    expect((await runAgent(args, { cwd: folder(files) })).code).toBe(1);
  });

  test("nor does a SIGHUP that it can't handle end its script", async (context) => {
    needs(context, "python");
    const agent = startAgent(sh(`python3 -c 'print("ready"); input()'; exit 7`));
    await agent.printed("^ready");
    agent.signal("SIGHUP");
    await agent.printed("SIGHUP is kept from 1 worker");
    agent.child.stdin.end("\n");
    expect((await agent.done).code).toBe(7);
  });
});

describe("bash on a terminal", () => {
  // One of two nodes, whose peer never comes.
  const env = { RANK: 1, WORLD_SIZE: 2, MASTER_ADDR: "127.0.0.1", TERM: "dumb" };
  const type = (shell, text) => shell.child.stdin.write(text);

  test("is a working shell at once, with job control and Ctrl-C", async (context) => {
    needs(context, "terminal", "root");
    const line = `exec unshare --pid --fork --mount-proc setsid --ctty ${AGENT} bash`;
    const shell = start(["script", "-qec", line, "/dev/null"], { env });
    type(
      shell,
      `echo "parent $PPID on $(tty) $((6*7))"; sh -c 'echo sleeping $((1+1)); exec sleep 1000'\n`,
    );
    await shell.printed("parent 1 on /dev/pts/\\d+ 42");
    await shell.printed("sleeping 2");
    type(shell, "\u0003");
    await shell.printed("\\^C[^]*[#$] $");
    type(shell, "exit 5\n");
    expect((await shell.done).code).toBe(5);
    expect(shell.output()).not.toContain("no job control");
  });

  test("ends on SIGTERM, which bash itself would ignore", async (context) => {
    needs(context, "terminal");
    const shell = start(["script", "-qec", `exec ${AGENT} --grace 1h bash`, "/dev/null"], { env });
    type(shell, "kill -TERM $PPID\n");
    expect((await shell.done).code).toBe(143);
  });
});

describe("among a trainer's helpers, the trainer gets the signal", () => {
  const SAVES = `signal.signal(signal.SIGTERM, lambda *_: (print("saved"), os._exit(0)))`;
  const HELPER = `subprocess.Popen([sys.executable, "-c", "import signal, sys; signal.signal(15, print); print('ready'); sys.stdin.read()"], stdin=-1)`;
  const program = (body) => `import os, signal, subprocess, sys\n${body}\nsignal.pause()`;
  const stop = async (args, files, ready = 1) => {
    const agent = startAgent(["--grace", "1h", ...args], { cwd: folder(files) });
    await agent.printed("ready", ready);
    agent.signal("SIGTERM");
    return (await agent.done).stdout.match(/saved/g)?.length ?? 0;
  };

  test("when it has set LOCAL_RANK for itself", async (context) => {
    needs(context, "python");
    const files = {
      "x.py": program(`${SAVES}\nos.environ["LOCAL_RANK"] = "0"\nhelper = ${HELPER}`),
    };
    expect(await stop(["python3", "x.py"], files)).toBe(1);
  });

  test("when it is a module that starts the other ranks as copies of itself", async (context) => {
    needs(context, "python");
    const twin = `"LOCAL_RANK" in os.environ or subprocess.Popen([sys.executable, "-m", "x"], env={**os.environ, "LOCAL_RANK": "1"})`;
    expect(
      await stop(
        ["python3", "-m", "x"],
        { "x.py": program(`${SAVES}\n${twin}\nprint("ready")`) },
        2,
      ),
    ).toBe(2);
  });

  test("when only a helper has a handler", async (context) => {
    needs(context, "python");
    const helper = HELPER.replace(
      "signal.signal(15, print)",
      "signal.signal(15, lambda *_: print('saved'))",
    );
    const files = { "x.py": program(`helper = ${helper}`) };
    // The trainer's end closes the helper's stdin, so the helper needs no signal.
    expect(await stop(["--launcher", "direct", "x.py"], files)).toBe(0);
  });
});
