// The user's files: their encodings, the folder at which they start, and a volume that hangs.
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import { describe, expect, onTestFinished, test } from "vitest";
import { parseArguments } from "../../agent/cli/arguments.ts";
import { readToken } from "../../agent/prepare/barrier-options.ts";
import * as stages from "../../agent/prepare/context.ts";
import { checkInputOf } from "../../agent/prepare/preflight.ts";
import { whyNotRunnable } from "../../agent/probe/runnable.ts";
import { runAgent, start, startAgent } from "../support/agent.ts";
import { fileWith, folder } from "../support/files.ts";
import { AGENT, needs, SYSTEM_PATH } from "../support/machine.ts";

const NODE_1 = { RANK: "1", WORLD_SIZE: "2", MASTER_ADDR: "127.0.0.1", MASTER_PORT: "1" };
const latin1 = (text) => Buffer.from(text, "latin1");

describe.each([
  ["--dotenv file x.py", "file", "A=1\nTRAINAGENT_JOB_ID=NAME"],
  ["--config file x.py", "file", "hold: no\njob-id: NAME"],
  ["--accelerate-config file x.py", "file", "deepspeed_config:\n  deepspeed_config_file: NAME"],
  ["deepspeed --hostfile file x.py", "file", "a slots=1\nNAME slots=1"],
  ["deepspeed x.py", ".deepspeed_env", "A=1\nB=NAME"],
])("with %s, %s", (line, name, text) => {
  const explain = (content) =>
    runAgent(["print-config", ...line.split(" ")], {
      cwd: folder({ [name]: content }),
      env: NODE_1,
    });
  const good = text.replace("NAME", "marker");

  test.for([
    ["Latin-1 comments", latin1(`# données\n${good} # données\n`)],
    ["UTF-16 and CRLF", Buffer.from(`\ufeff${good.replaceAll("\n", "\r\n")}`, "utf16le")],
  ])("may have %s", async ([, content]) => {
    const { code, stdout } = await explain(content);
    expect([code, stdout]).toEqual([0, expect.stringContaining("marker")]);
  });

  test("has a value that is not UTF-8 refused, with its line", async () => {
    const { code, stdout, stderr } = await explain(
      latin1(`# é\n${text.replace("NAME", "donnée")}`),
    );
    expect(stderr).toMatch(/line 3: a value is not UTF-8\n.*iconv -f GBK -t UTF-8 \S*(file|_env)/);
    expect(stdout).not.toContain("donn");
    // The job goes on without a .deepspeed_env that can't be used.
    expect(code).toBe(name === "file" ? 64 : 0);
  });
});

const configure = (args, cwd = ".") =>
  stages.readConfiguration({ ...parseArguments(args), env: {}, cwd });

test("a token is text in any Unicode form, or else all of its bytes", async () => {
  const tokenOf = async (bytes) => readToken(await configure(["--token-file", fileWith(bytes)]));
  expect(await tokenOf(Buffer.from("\ufeffsecret\r\n", "utf16le"))).toBe("secret");
  expect(await tokenOf(Buffer.of(200, 1))).not.toBe(await tokenOf(Buffer.of(201, 1)));
});

test("relative paths start at the invocation's folder", async () => {
  const cwd = folder({
    "job.yaml": "dotenv: job.env\nenv-script: env.sh\naccelerate-config: t.yaml\ncheck-path: out",
    "job.env": "TRAINAGENT_HOSTFILE_PATH=hosts",
    "env.sh": "export SOURCED_IN=$(pwd -P)",
    "t.yaml": "mixed_precision: bf16",
    "bin/accelerate": "#!/bin/sh\n",
    "train.py": "",
  });
  const env = { PATH: "bin:/usr/bin:/bin", TRAINAGENT_ACCELERATOR: "cpu" };
  const invocation = { ...parseArguments(["--config=job.yaml", "train.py"]), env, cwd };
  const context = await stages.readContext(
    await stages.applyEnvScript(await stages.readConfiguration(invocation), invocation),
  );
  const topology = stages.findTopology(context, console);
  const plan = stages.plan(context, topology, await stages.probe(context), "/work");

  expect(plan.env.SOURCED_IN).toBe(cwd);
  expect(plan.files.hostfile.path).toBe(`${cwd}/hosts`);
  expect(plan.files.accelerate.text).toContain("bf16");
  expect((await checkInputOf(context, plan)).folders).toMatchObject([{ path: `${cwd}/out` }]);
  expect(await whyNotRunnable(context.command, env, context.disk)).toBeUndefined();
  const missing = await whyNotRunnable({ argv: ["./none"] }, env, context.disk);
  expect(missing.message).toContain(`the working folder is ${cwd}`);
});

test("a pipe's content serves every reading of it", async () => {
  const line = `"$0" --dotenv <(echo TRAINAGENT_MAX_RESTARTS=1) --env-script /dev/null \
    --accelerate-config <(echo debug: true) false`;
  const { code, stderr } = await start(["bash", "-c", line, AGENT]).done;
  expect([code, stderr]).toEqual([1, expect.stringContaining("starting attempt 1")]);
});

describe.each([
  "--dotenv pipe true",
  "--config pipe true",
  "--token-file pipe true",
  "accelerate launch --config_file pipe x.py",
  "deepspeed --hostfile pipe x.py",
  "print-config --dotenv pipe",
])("a file that never answers, in %s,", (line) => {
  function startOnPipe(limit) {
    const cwd = folder();
    execFileSync("mkfifo", [`${cwd}/pipe`]);
    return startAgent([`--probe-timeout=${limit}`, ...line.split(" ")], { cwd, env: NODE_1 });
  }

  test("is named after the time-out", async () => {
    const { code, stderr } = await startOnPipe("1s").done;
    expect([code, stderr]).toEqual([200, expect.stringContaining("pipe did not answer within 1s")]);
  });

  test("does not keep SIGTERM from ending the agent", async () => {
    const agent = startOnPipe("1h");
    // Opening the other end returns once the agent reads. It stays open, so no end of file comes.
    const writer = await fs.promises.open(`${agent.cwd}/pipe`, "w");
    onTestFinished(() => writer.close());
    agent.signal("SIGTERM");
    expect((await agent.done).code).toBe(143);
  });
});

test.for([
  ["the script", ["sh", "hung/run.sh"], {}],
  ["the program", ["--bypass", "hung/run.sh"], {}],
  ["a folder on PATH", ["true"], { PATH: `hung:${SYSTEM_PATH}` }],
  ["a folder on PYTHONPATH", ["true"], { PYTHONPATH: "hung/lib" }],
  ["the env script", ["--env-script", "hung/env.sh", "true"], {}],
])("a volume that hangs under %s is named", async ([, args, env], context) => {
  needs(context, "root", "fuse", "python");
  // A FUSE mount that nobody serves never answers.
  const mount = `mkdir hung; exec 3<>/dev/fuse
    /usr/bin/mount -i -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=0 hung hung
    exec env "$@"`;
  const variables = Object.entries(env).map(([name, value]) => `${name}=${value}`);
  // The bundle's first line would look for Node on PATH, and hang before the agent has started.
  const program = AGENT.endsWith(".cjs") ? [process.execPath, AGENT] : [AGENT];
  const agent = [...variables, ...program, "--probe-timeout=1s", ...args];
  const run = start(["unshare", "--mount", "sh", "-ec", mount, "sh", ...agent]);
  await run.printed("hung/\\S+ did not answer within 1s");
  expect((await run.done).code).toBe(200);
});
