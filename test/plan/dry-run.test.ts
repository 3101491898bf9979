// print-config must show all that a run adds, so each case does both and compares.
import { expect, test } from "vitest";
import { runAgent } from "../support/agent.ts";
import { folder } from "../support/files.ts";
import { SYSTEM_PATH } from "../support/machine.ts";

const SHOW = "#!/bin/sh\nexec env -0";
const PROGRAMS = ["torchrun", "accelerate", "deepspeed", "python3"];

test.for([
  [["show"]],
  [["--hang-timeout=1h", "--grace=1m", "--launcher=torchrun", "train.py"]],
  [["--max-restarts=2", "train.py"]],
  [["accelerate", "launch", "train.py"]],
  [["--grace=1m", "deepspeed", "train.py"]],
  [["--launcher=direct", "python3", "train.py"]],
])("a run of %j has the variables and warnings that print-config shows", async ([args]) => {
  const programs = ["show", ...PROGRAMS].map((name) => [`bin/${name}`, SHOW]);
  const cwd = folder({ ...Object.fromEntries(programs), "train.py": "" });
  const env = {
    PATH: `${cwd}/bin:${SYSTEM_PATH}`,
    TMPDIR: cwd,
    HOME: cwd,
    PWD: cwd,
    TRAINAGENT_ACCELERATOR: "cpu",
    TRAINAGENT_SKIP_CHECK: "all",
    TRAINAGENT_TOKEN: "secret",
  };
  const dry = await runAgent(["print-config", "--json", ...args], { cwd, env });
  const real = await runAgent(args, { cwd, env });

  const plan = JSON.parse(dry.stdout);
  const planned = { ...env, ...plan.env, ...plan.workers[0] };
  for (const name of plan.unset) delete planned[name];
  const seen = real.stdout.split("\0").flatMap((entry) => (entry ? [entry.split(/=(.*)/s)] : []));
  expect(Object.fromEntries(seen)).toEqual({
    ...planned,
    TRAINAGENT_SOCKET_KEY: expect.any(String),
  });
  expect(plan.env.TRAINAGENT_SOCKET_KEY).toBe("***");

  const warnings = ({ stderr }) => stderr.match(/warning: .*/g);
  expect(warnings(dry)).toEqual(warnings(real));
});

test("--format env does not make the shell look like a running agent's command", async () => {
  const { stdout } = await runAgent(["print-config", "--format=env"]);
  expect(stdout).toContain("# TRAINAGENT_SOCKET_KEY is set by a running agent only");
  expect(stdout).not.toMatch(/export TRAINAGENT_SOCKET_KEY/);
});
