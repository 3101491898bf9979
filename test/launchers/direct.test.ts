// A bare script that the agent starts itself, beside the same script under real torchrun.
import { beforeEach, describe, expect, test } from "vitest";
import { exitCodes, freePort, loopbackJob, runAgent, startAgent } from "../support/agent.ts";
import { inContainer, twoNodes } from "../support/container.ts";
import { folder } from "../support/files.ts";
import { fixture, launcherEnv, needs, SYSTEM_PATH } from "../support/machine.ts";

const SCRIPT = fixture("like_torchrun.py");
const TORCHRUN = ["--launcher", "torchrun"];
const C10D = { PET_RDZV_BACKEND: "c10d", PET_RDZV_ENDPOINT: "head:29500" };

test.for<[string, Record<string, string>, string]>([
  ["x.py", {}, "python3"],
  ["x.py", { PET_NNODES: "2", PET_NODE_RANK: "1", PET_NPROC_PER_NODE: "auto" }, "python3"],
  ["x.py", { PET_MASTER_ADDR: "head", PET_MASTER_PORT: "29500" }, "python3"],
  // The agent sets this one on node 0 alone, and all nodes must choose alike.
  ["x.py", { PET_LOCAL_ADDR: "10.0.0.1" }, "python3"],
  ["x.py", { PET_TEE: "" }, "python3"],
  ["x.py", { PET_TEE: "3" }, "torchrun"],
  ["x.py", { PET_MAX_RESTARTS: "3" }, "torchrun"],
  ["x.py", { PET_NNODES: "1:4", ...C10D }, "torchrun"],
  ["x.py", { TORCHELASTIC_ENABLE_FILE_TIMER: "1" }, "torchrun"],
  ["x.py --device cuda:${local_rank}", {}, "torchrun"],
  ["--launcher torchrun x.py", {}, "torchrun"],
  ["--launcher direct x.py", { PET_TEE: "3" }, "python3"],
  ["--accelerate-config ROOT/a.yaml x.py", { PET_TEE: "3" }, "accelerate"],
])("`%s` with %j is started by %s", async ([line, env, program]) => {
  const container = { env: { ...twoNodes, ...env }, files: { "a.yaml": "debug: false" } };
  expect((await inContainer(line.split(" "), container).plan()).argv[0]).toBe(program);
});

describe("the workers' Python", () => {
  const PYTHON = '#!/bin/sh\necho "$0"';
  const run = (files: Record<string, string>, env = {}) => {
    const cwd = folder({ "x.py": "", "own/python3.9": PYTHON, ...files });
    return runAgent(["x.py"], { cwd, env: { PATH: `${cwd}/bin`, ...env } });
  };

  test("is `python` in an image that has no other", async () => {
    expect((await run({ "bin/python": PYTHON })).stdout).toMatch(/\/bin\/python\n$/);
  });

  test.for(["#!PYTHON\n", `#!/bin/sh\n'''exec' "PYTHON" "$0" "$@"\n' '''\n`])(
    "is the one of a torchrun that starts with %j",
    async (head) => {
      const python = `${folder({ python3: PYTHON })}/python3`;
      const files = { "bin/torchrun": head.replace("PYTHON", python), "bin/python": PYTHON };
      expect((await run({ ...files, "bin/python3": PYTHON })).stdout).toBe(`${python}\n`);
    },
  );

  test("is PYTHON_EXEC before all", async () => {
    const { stdout } = await run({ "bin/python3": PYTHON }, { PYTHON_EXEC: "own/python3.9" });
    expect(stdout).toBe("own/python3.9\n");
  });

  test("is missed by a check", async () => {
    const { code, stderr } = await run({});
    expect([code, stderr]).toEqual([200, expect.stringContaining("python3 is not on PATH")]);
  });
});

describe.each(["torch", "deepspeed"])("with the PyTorch of the %s environment", (name) => {
  beforeEach((context) => needs(context, "pytorch"));

  const env = launcherEnv(name);
  const said = (stdout: string) =>
    [...stdout.matchAll(/^said (.*)/gm)].map(([, json]) => JSON.parse(json));

  /** What the ranks say, in a job of two nodes that must succeed. */
  async function saidInJob(args: string[]) {
    const { node } = await loopbackJob(2);
    const cwd = folder();
    const nodes = [0, 1].map((rank) => node(rank, args, { cwd, env }));
    expect(await exitCodes(nodes)).toEqual([0, 0]);
    return Promise.all(nodes.map(async ({ done }) => said((await done).stdout)));
  }

  test("a worker has torchrun's variables, arguments, Python, input and session", async () => {
    const cwd = folder();
    const own = {
      ...env,
      ...{ PATH: `${SYSTEM_PATH}:${env.PATH}`, HOME: cwd, TMPDIR: cwd, PWD: cwd },
      ...{ MASTER_PORT: await freePort(), OMP_NUM_THREADS: undefined },
    };
    const seenWith = async (flags: string[]) => {
      const args = ["--job-id=ours", "--processes-per-node=2", SCRIPT, "--", "look", "a b", "--"];
      const agent = startAgent([...flags, ...args], { cwd, env: own });
      agent.child.stdin.end("typed");
      return said((await agent.done).stdout)[0];
    };
    const [theirs, ours] = [await seenWith(TORCHRUN), await seenWith([])];
    expect(theirs).toMatchObject({ stdin: "typed", argv: [SCRIPT, "look", "a b", "--"] });
    expect(ours).toEqual({
      ...theirs,
      env: {
        // Only the newer torchrun sets this one.
        TORCHELASTIC_SIGNALS_TO_HANDLE: expect.any(String),
        ...theirs.env,
        TORCHELASTIC_USE_AGENT_STORE: "False",
        // It begins with the pid.
        TRAINAGENT_WORKER: expect.stringContaining(theirs.env.TRAINAGENT_WORKER.split(" ")[1]),
        TORCHELASTIC_ERROR_FILE: expect.stringMatching(/error-rank-1-attempt-0\.json$/),
        TRAINAGENT_SOCKET_KEY: expect.any(String),
      },
    });
  });

  test("@record and a restart are as under a torchrun that restarts by itself", async () => {
    const seenWith = async (args: string[]) => {
      const own = { ...env, MASTER_PORT: await freePort() };
      const { code, stdout } = await runAgent([...args, SCRIPT, "record"], { env: own });
      expect(code).toBe(0);
      return said(stdout);
    };
    const theirs = await seenWith(["torchrun", "--max-restarts=1"]);
    expect(theirs).toEqual([
      { restarts: "0 of 1", isFileFresh: true, recorded: "RuntimeError: bad batch" },
      { restarts: "1 of 1", isFileFresh: true, recorded: null },
    ]);
    expect(await seenWith(["--max-restarts=1"])).toEqual(theirs);
  });

  test.for([
    ["in a restart", "restart"],
    ["over tcp://, with rank 0 late and then gone early", "late"],
    ["for a second time", "again"],
  ])("the ranks form their group %s", async ([, how]) => {
    const args = ["--max-restarts", how === "restart" ? "1" : "0", SCRIPT, how];
    expect(await saidInJob(args)).toEqual([[2], [2]]);
    // torchrun's store keeps the first group's addresses, so a second group fails there by chance.
    if (how !== "again") expect(await saidInJob([...TORCHRUN, ...args])).toEqual([[2], [2]]);
  });

  test("a script may host a store at the master's port", async () => {
    expect(await saidInJob([SCRIPT, "host"])).toEqual([[2], [2]]);
  });

  test("a script that only joins the store needs --launcher torchrun, as the manual says", async () => {
    expect(await saidInJob([...TORCHRUN, SCRIPT, "join", "600"])).toEqual([["0"], ["1"]]);
    const alone = await runAgent([SCRIPT, "join", "1"], {
      env: { ...env, MASTER_PORT: await freePort() },
    });
    expect([alone.code, alone.stderr]).toEqual([1, expect.stringContaining("timed out")]);
  });
});
