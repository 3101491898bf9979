// `trainagent COMMAND` in a script.
import { writeFile } from "node:fs/promises";
import { describe, expect, test } from "vitest";
import { exitCodes, loopbackJob, runAgent, startAgent } from "../support/agent.ts";
import { folder, read } from "../support/files.ts";
import { AGENT, SYSTEM_PATH } from "../support/machine.ts";
import { nvidiaSmi } from "../support/tools.ts";

const sh = (script) => ["sh", "-c", script];
const ECHOING_TORCHRUN = { "bin/torchrun": '#!/bin/sh\necho torchrun "$@"\n', "x.py": "" };

describe("a line in a job of two nodes", () => {
  async function inJob(script, env = {}) {
    const cwd = folder({ ...ECHOING_TORCHRUN, ...nvidiaSmi(4), "job.env": "A=1", "sub/x.py": "" });
    const { node, port } = await loopbackJob(2);
    const options = {
      cwd,
      env: { PATH: `${cwd}/bin:${SYSTEM_PATH}`, TRAINAGENT_ACCELERATOR: "nvidia", AGENT, ...env },
    };
    const nodes = [0, 1].map((rank) =>
      node(rank, ["--launcher", "torchrun", ...sh(script)], options),
    );
    await exitCodes(nodes);
    return { ...(await nodes[1].done), port, cwd };
  }

  test("completes its line from the job, without a barrier, a hold or a log of its own", async () => {
    const env = { TRAINAGENT_DOTENV: "job.env", TRAINAGENT_LOG_DIR: "logs" };
    const script = 'cd sub; TRAINAGENT_HOLD=1 RANK=7 "$AGENT" x.py';
    const { code, stdout, stderr, port, cwd } = await inJob(script, env);
    expect([code, stdout]).toEqual([
      0,
      `torchrun --nnodes=2 --node_rank=1 --master_addr=127.0.0.1 --master_port=${port} --nproc_per_node=4 x.py\n`,
    ]);
    expect(stderr.match(/all 2 nodes are here/g)).toHaveLength(1);
    expect(read(cwd, "logs/node-1.log").match(/^torchrun/gm)).toHaveLength(1);
  });

  test("follows the script's own choice of devices", async () => {
    expect((await inJob('CUDA_VISIBLE_DEVICES=2,3 "$AGENT" x.py')).stdout).toContain(
      "--nproc_per_node=2 ",
    );
  });

  test("checks the line that the container's agent never saw", async () => {
    const { code, stderr } = await inJob(
      '[ $NODE_RANK = 0 ] || "$AGENT" torchrun --nproc_per_node 8 x.py',
    );
    expect([code, stderr]).toEqual([200, expect.stringContaining("8 processes")]);
  });

  test("takes a script's variable where the job had only a default", async () => {
    const { stdout } = await inJob('NPROC_PER_NODE=3 NODE_RANK=0 "$AGENT" x.py');
    expect(stdout).toMatch(/--node_rank=1 .* --nproc_per_node=3 /);
  });

  test("refuses a line that contradicts the job", async () => {
    const { code, stderr } = await inJob('"$AGENT" torchrun --node_rank 0 x.py');
    expect([code, stderr]).toEqual([
      64,
      expect.stringContaining("both 0 (torchrun --node_rank) and 1 (RANK)"),
    ]);
  });
});

describe("the workers of a line", () => {
  const options = (files) => ({ cwd: folder(files), env: { AGENT } });

  test("have the script's folder, variables and streams", async () => {
    const given = options({
      "sub/x.py": "import os\nprint(os.path.basename(os.getcwd()), os.environ['A'], input())",
    });
    const script = 'cd sub; echo typed | A=1 "$AGENT" x.py > out.txt';
    const { code, stdout } = await runAgent(sh(script), given);
    expect([code, stdout, read(given.cwd, "sub/out.txt")]).toEqual([0, "", "sub 1 typed\n"]);
  });

  test("give the script the code of the one that failed, and the rest are stopped", async () => {
    const given = options({
      "x.py": "import os, signal\nos._exit(7) if os.environ['RANK'] == '1' else signal.pause()",
    });
    const script = '"$AGENT" --processes-per-node 2 x.py; echo "it gave $?"';
    expect((await runAgent(sh(script), given)).stdout).toBe("it gave 7\n");
  });

  test("get the line's own grace when one of them fails", async () => {
    const given = options({
      "x.py": [
        "import os, signal",
        "signal.signal(signal.SIGTERM, signal.SIG_IGN)",
        "open('both', 'r' if os.environ['RANK'] == '1' else 'w').close()",
        "os._exit(7) if os.environ['RANK'] == '1' else signal.pause()",
      ].join("\n"),
    });
    const script = 'mkfifo both; "$AGENT" --grace 1s --quiet --processes-per-node 2 x.py';
    const { stderr } = await runAgent(sh(script), given);
    expect(stderr).toContain("the grace of 1s is over");
    expect(stderr.match(/starting: /g)).toHaveLength(1);
  });

  test("can save at a SIGTERM to the line, and the script goes on", async () => {
    const given = options({
      "x.py": [
        "import signal, sys",
        "signal.signal(signal.SIGTERM, lambda *_: sys.exit(print('saved')))",
        "print('ready')",
        "signal.pause()",
      ].join("\n"),
    });
    const script = '"$AGENT" x.py & read go; kill $!; wait $!; echo "it gave $?"';
    const agent = startAgent(sh(script), given);
    await agent.printed("^ready");
    agent.child.stdin.end("go\n");
    expect(await agent.done).toMatchObject({ code: 0, stdout: "ready\nsaved\nit gave 143\n" });
  });
});

describe("a line ends only after what it has left running", () => {
  test("which is waited for after a success", async () => {
    const line = `"${AGENT}" sh -c '(read go <gate; echo uploaded) &'`;
    const agent = startAgent(sh(`mkfifo gate; ${line}; echo next`));
    await agent.printed("waiting up to .* for what the command left running");
    await writeFile(`${agent.cwd}/gate`, "go\n");
    expect((await agent.done).stdout).toBe("uploaded\nnext\n");
  });

  test("and stopped after a failure, so that a pipe closes", async () => {
    const cwd = folder({
      "x.py":
        "import subprocess\nsubprocess.Popen(['sleep', '600'])\nraise ValueError('bad sample')",
    });
    const script = `set -eo pipefail; "${AGENT}" x.py 2>&1 | cat`;
    const { code, stderr } = await runAgent(["bash", "-c", script], { cwd });
    expect([code, stderr]).toEqual([1, expect.stringMatching(/first cause[^]*bad sample/)]);
  });

  test("and never taken for a worker, however long it takes to stop", async () => {
    const cwd = folder({
      "x.py": [
        "import signal, subprocess",
        "signal.signal(signal.SIGTERM, signal.SIG_IGN)",
        "subprocess.Popen(['sleep', '600'])",
        "raise ValueError('bad sample')",
      ].join("\n"),
    });
    const script = `set -e; "${AGENT}" --grace 1s x.py 2>/dev/null; :`;
    const { code, stderr } = await runAgent(sh(script), { cwd });
    const cause = /first cause: .*rank 0 exited with code 1[^]*bad sample/;
    expect([code, stderr]).toEqual([1, expect.stringMatching(cause)]);
  });
});

test.for([
  ["--dotenv <(echo A=1) sh -c 'echo $A'"],
  ["--dotenv /dev/stdin sh -c 'echo $A' <<< A=1"],
  ["--env-script umask.sh sh -c 'echo $A'"],
])("a line reads its files as the script would: %s", async ([line]) => {
  const cwd = folder({ "umask.sh": '[ "$(umask)" = 0077 ] && export A=1' });
  const { stdout } = await runAgent(["bash", "-c", `umask 077; "${AGENT}" ${line}; :`], { cwd });
  expect(stdout).toBe("1\n");
});

test("a program that is missing gives 127, also with --bypass", async () => {
  const { stdout } = await runAgent(sh(`"${AGENT}" --bypass missing; echo $?`));
  expect(stdout).toBe("127\n");
});

test("a flag that concerns the whole job is said to have no effect", async () => {
  const { code, stderr } = await runAgent(sh(`"${AGENT}" --max-restarts 2 true`));
  expect([code, stderr]).toEqual([0, expect.stringContaining("--max-restarts has no effect here")]);
});

test("a line whose agent is gone says how to start a job of its own", async () => {
  const { code, stderr } = await runAgent(["true"], { env: { TRAINAGENT_SOCKET_KEY: "gone" } });
  expect([code, stderr]).toEqual([64, expect.stringContaining("unset TRAINAGENT_SOCKET_KEY")]);
});
