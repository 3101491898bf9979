import fs from "node:fs";
import { describe, expect, test } from "vitest";
import { exitCodes, loopbackJob, runAgent, start, startAgent } from "../support/agent.ts";
import { folder, read } from "../support/files.ts";
import { AGENT, SYSTEM_PATH } from "../support/machine.ts";

const sh = (script) => ["sh", "-c", script];
const ECHOING_TORCHRUN = { "bin/torchrun": '#!/bin/sh\necho torchrun "$@"\n', "x.py": "" };

describe("a command that can't start is found before the wait for peers", () => {
  const files = {
    ...ECHOING_TORCHRUN,
    "plain.sh": "echo hi\n",
    "windows.sh": "#!/bin/sh\r\necho hi\r\n",
    "exotic.sh": "#!/usr/bin/env no-such-shell\n",
  };

  test.for([
    ["--launcher deepspeed x.py", 127, /deepspeed is not on PATH.*\n.*install it/],
    ["missing.py", 127, /missing.py does not exist \(the working folder is \//],
    ["torchrun --no-python ./missing", 127, /missing does not exist/],
    ["bash -e missing.sh", 127, /missing.sh does not exist/],
    ["windows.sh", 127, /fix: write it as .\/windows.sh/],
    ["./plain.sh", 126, /not executable\n.*chmod \+x .\/plain.sh/],
    ["./windows.sh", 126, /CRLF.*\n.*sed -i/],
    ["sh windows.sh", 126, /CRLF/],
    ["./exotic.sh", 126, /needs no-such-shell/],
    ["./bin", 126, /is a folder/],
  ])("%s", async ([line, code, message]) => {
    const cwd = folder(files);
    const { node } = await loopbackJob(2);
    const env = { PATH: `${cwd}/bin:${SYSTEM_PATH}`, TRAINAGENT_BARRIER_TIMEOUT: "0.1" };
    const result = await node(1, line.split(" "), { cwd, env }).done;
    expect(result).toMatchObject({ code, stderr: expect.stringMatching(message) });
  });
});

test("arguments and variables that are not UTF-8 arrive byte for byte", async () => {
  const show = `printf '%s|' "$PLACE" "$@" | od -An -tx1`;
  const script = String.raw`gbk=$(printf '\326\320 '); echo "$1" >"$gbk.sh"; PLACE=$gbk "$0" sh "$gbk.sh" '' "$gbk'
" 1e-05`;
  const { stdout } = await start(["sh", "-c", script, AGENT, show]).done;
  expect(stdout.replace(/\s/g, "")).toBe(
    Buffer.from("\xd6\xd0 ||\xd6\xd0 '\n|1e-05|", "latin1").toString("hex"),
  );
});

test("the command setting is used only when none is given", async () => {
  const env = { TRAINAGENT_COMMAND: "echo 'from the' setting" };
  expect((await runAgent([], { env })).stdout).toBe("from the setting\n");
  expect((await runAgent(["echo", "typed"], { env })).stdout).toBe("typed\n");
});

test("--bypass runs the line as typed, without topology, checks or barrier", async () => {
  const cwd = folder(ECHOING_TORCHRUN);
  const env = { PATH: `${cwd}/bin:${SYSTEM_PATH}`, RANK: 1, TRAINAGENT_ACCELERATOR: "ascend" };
  expect(await runAgent(["--bypass", "torchrun", "x.py"], { cwd, env })).toMatchObject({
    code: 0,
    stdout: "torchrun x.py\n",
  });
});

describe("--env-script", () => {
  test("is sourced before anything is looked for, and prints to stderr", async () => {
    const script =
      'echo loading; export PATH=$(dirname "${BASH_SOURCE[0]}")/bin:$PATH TRAINAGENT_MASTER_PORT=$((PORT + 1))\nsleep 5 >/dev/null 2>&1 &';
    const cwd = folder({ ...ECHOING_TORCHRUN, "set_env.sh": script, "job.env": "PORT=7000" });
    const args = ["--grace", "0", "--dotenv", "job.env", "--env-script", "set_env.sh", "x.py"];
    const { stdout, stderr } = await runAgent(["--launcher=torchrun", ...args], { cwd });
    expect(stdout).toMatch(/^torchrun .* --master_port=7001 .*x.py\n$/);
    expect(stderr).toMatch(/^loading\n/);
  });

  test.for([
    ["false", "ended with status 1"],
    ["exit 0", "called exit"],
    ["export A=1\r\n", "CRLF"],
  ])("%j is refused", async ([script, message]) => {
    const result = await runAgent(["--env-script", "s.sh", "true"], {
      cwd: folder({ "s.sh": script }),
    });
    expect(result).toMatchObject({ code: 64, stderr: expect.stringContaining(message) });
  });
});

describe("the work folder", () => {
  const SHOW = sh(
    'echo "folder $(dirname "$TRAINAGENT_HOSTFILE")"; ls "$(dirname "$TRAINAGENT_HOSTFILE")"; cat',
  );

  test("is each agent's own, even for the same rank in the same place", async () => {
    const cwd = folder();
    const agents = [1, 2, 3].map(() => startAgent(["--work-dir", "shared", ...SHOW], { cwd }));
    const folders = await Promise.all(
      agents.map(async (agent) => (await agent.printed("^folder (.*)"))[1]),
    );
    expect(new Set(folders).size).toBe(3);
    agents[0].child.stdin.end();
    expect((await agents[0].done).stdout).toMatch(/\nhostfile\nvjacc.yaml\n$/);
  });

  test("is removed after success and kept after a failure", async () => {
    const [good, bad] = [startAgent(["true"]), startAgent(["--job-id", "../x y", "false"])];
    await exitCodes([good, bad]);
    expect([fs.readdirSync(good.scratch), fs.readdirSync(bad.scratch)]).toEqual([
      [],
      ["trainagent-.._x_y-node-0"],
    ]);
  });

  test("keeps a folder that the command made in it, and loses the agent's files", async () => {
    const agent = startAgent(sh('mkdir "$(dirname "$TRAINAGENT_HOSTFILE")/a-cache"'));
    expect(await exitCodes([agent])).toEqual([0]);
    const [own] = fs.readdirSync(agent.scratch);
    expect(fs.readdirSync(`${agent.scratch}/${own}`)).toEqual(["a-cache"]);
  });

  test.for(["/dev/null/x", "/proc/x/y"])(
    "that can't be made in %s is an error with the fix",
    async (place) => {
      const { code, stderr } = await runAgent(["--work-dir", place, "true"]);
      expect([code, stderr]).toEqual([
        64,
        expect.stringMatching(/cannot make a work folder \(--work-dir\)[^]*emptyDir/),
      ]);
    },
  );

  test("--hostfile-path replaces the file whole, so an open reader keeps the old one", async () => {
    const cwd = folder({ hostfile: "old slots=9\n" });
    const reader = fs.openSync(`${cwd}/hostfile`, "r");
    await runAgent(["--hostfile-path", "hostfile", "true"], { cwd });
    expect([fs.readFileSync(reader, "utf8"), read(cwd, "hostfile")]).toEqual([
      "old slots=9\n",
      "node-0 slots=1\n",
    ]);
    expect(fs.readdirSync(cwd)).toEqual(["hostfile"]);
    fs.closeSync(reader);
  });
});
