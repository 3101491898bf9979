// Jobs on a stand-in for NCCL and HCCL, whose device runs behind its host. Each test runs its
// backends side by side.
import { beforeEach, expect, test } from "vitest";
import { exitCodes } from "../support/agent.ts";
import { fixture, needs, SYSTEM_PATH } from "../support/machine.ts";
import { hookedJob, lineOf, SOON, stallIn } from "../support/progress.ts";

beforeEach((context) => needs(context, "python"));

const NCCL = { BACKEND: "nccl" };
const HCCL = { BACKEND: "hccl", TORCH_HCCL_TRACE_BUFFER_SIZE: "2000" };
const HCCL_WITHOUT_RECORDER = { BACKEND: "hccl" };
const blocking = (env) => ({ ...env, [`TORCH_${env.BACKEND.toUpperCase()}_BLOCKING_WAIT`]: "1" });

const at = (comment) => lineOf(comment, "on_device.py");

function deviceJob(event, env, { flags = SOON, backend = [env.BACKEND], perNode = 1 } = {}) {
  const site = { PATH: SYSTEM_PATH, PYTHONPATH: fixture("device/site-packages") };
  const script = [fixture("progress/on_device.py"), event, ...backend];
  return hookedJob([...flags, "--launcher", "direct", ...script], {
    env: { ...env, ...site },
    perNode,
  });
}

const onEach = (backends, check) => Promise.all(backends.map(check));

test("a rank that is stuck on the host is named, whatever the recorder knows", () =>
  onEach([NCCL, HCCL, HCCL_WITHOUT_RECORDER, blocking(NCCL), blocking(HCCL)], async (env) => {
    expect(await stallIn(await deviceJob("stuck", env))).toMatch(
      new RegExp(
        `^rank 0 waits in .*; rank 1 \\(node 1\\) has not entered it, and is in read_sample at ${at("stuck")}`,
      ),
    );
  }));

test("a device that hangs is a stall, although its host spins", () =>
  onEach([NCCL, HCCL], async (env) => {
    const job = await deviceJob("device-hang", env);
    await job.logged(`ranks 0-1 wait in all_reduce #56 at ${at("result")}; all have entered it`);
  }));

test("the odd collective is named, and no finished batch, where the script names no backend", async () => {
  const job = await deviceJob("other-collective", NCCL, { backend: [], perNode: 2 });
  await job.logged(
    "ranks 0-2 .* all_reduce #56 .*; rank 3 .* broadcast #56 .*different collectives",
  );
});

test("a stall among replayed graphs is found, although no counter shows who waits", () =>
  onEach([NCCL, HCCL], async (env) => {
    const job = await deviceJob("stuck-graph", env, { flags: ["--stall-timeout", "5s"] });
    expect(await exitCodes(job.nodes)).toEqual([203, 203]);
    expect(job.nodes[0].output()).toContain(at("stuck"));
  }));

test.for(["evaluation", "graph"])("a loop that stands at item() is no stall: %s", (event) =>
  onEach([NCCL, HCCL_WITHOUT_RECORDER], async (env) => {
    const job = await deviceJob(event, env, { flags: ["--stall-timeout", "5s"] });
    expect(await exitCodes(job.nodes)).toEqual([0, 0]);
    expect(job.nodes[0].output()).not.toContain("stalled");
  }),
);

test("a slow rank is named with its line, and nobody in an even job beside it", async () => {
  const even = await deviceJob("none", HCCL);
  await onEach([NCCL, HCCL], async (env) => {
    const job = await deviceJob("slow", env);
    expect(await job.logged("is slow")).toMatch(
      new RegExp(`rank 1 \\(node 1\\) is slow: .* in read_sample at ${at("slow")}$`),
    );
  });
  expect(even.nodes[0].output()).not.toMatch(/is slow|stalled/);
});
