// CPython's own tests know best what a program may expect. They must end the same with the hook.
import { expect, test } from "vitest";
import { runAgent } from "../support/agent.ts";
import { folder, read } from "../support/files.ts";
import { fixture, needs, TORCH_FOR_DEBIAN } from "../support/machine.ts";

/** Each line runs in one process, since PyTorch takes long to import. */
const GROUPS = [
  "signal",
  "subprocess",
  "gc atexit warnings code_module threading",
  "fork1 os faulthandler",
];

/** They compare two counts of all threads' objects, and the hook's thread may run between them. */
const COUNT_ALL_THREADS = [
  "test.test_gc.GCTests.test_get_count",
  "test.test_gc.GCTests.test_get_objects_arguments",
];

async function run(modules, flag, more) {
  const cwd = folder();
  const script = [fixture("progress/cpython.py"), modules, `${cwd}/results.json`, ...more];
  const env = {
    PYTHON_EXEC: "/usr/bin/python3.11",
    GLOO_SOCKET_IFNAME: "lo",
    LD_LIBRARY_PATH: more.length > 0 ? TORCH_FOR_DEBIAN : undefined,
  };
  const args = ["--quiet", "--skip-check=all", flag, "--launcher", "direct", ...script];
  const { code, stderr } = await runAgent(args, { cwd, env });
  expect(code, stderr).toBe(0);
  return { ...JSON.parse(read(cwd, "results.json")), stderr };
}

test(
  "CPython's tests end the same, alone and with a process group",
  { timeout: 900_000 },
  async (context) => {
    needs(context, "cpython-tests");
    // They mostly wait, so all run at once.
    const pairs = GROUPS.flatMap((modules) =>
      [[], [`${TORCH_FOR_DEBIAN}/python3.11/site-packages`]].map((more) =>
        Promise.all(["--worker-hook", "--no-worker-hook"].map((flag) => run(modules, flag, more))),
      ),
    );
    for (const [hooked, plain] of await Promise.all(pairs)) {
      expect([hooked.hasHook, plain.hasHook]).toEqual([true, false]);
      expect(Object.values(plain.outcomes)).toContain("passed");
      for (const { outcomes } of [hooked, plain])
        for (const name of COUNT_ALL_THREADS) outcomes[name] = undefined;
      expect(hooked.outcomes, hooked.stderr + plain.stderr).toEqual(plain.outcomes);
    }
  },
);
