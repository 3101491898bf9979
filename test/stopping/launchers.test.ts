// Signals and exit codes under the real launchers, with the agent as PID 1.
import { describe, expect, test } from "vitest";
import {
  childrenOf,
  exitCodes,
  freePort,
  isRunning,
  loopbackJob,
  runAgent,
  startAgent,
} from "../support/agent.ts";
import { folder } from "../support/files.ts";
import { AGENT, fixture, launcherEnv, needs } from "../support/machine.ts";
import { asPid1 } from "../support/pods.ts";

const CHECKPOINT = fixture("checkpoint.py");
const END = fixture("end.py");

/** Two workers each, but for the lone one. */
const LAUNCHERS = {
  torchrun: ["torch", "torchrun --nproc_per_node 2", 2],
  accelerate: ["torch", "accelerate launch --multi_gpu --num_processes 2", 2],
  "single-process accelerate": ["torch", "accelerate launch --num_processes 1", 1],
  deepspeed: ["deepspeed", "deepspeed --num_gpus 2", 2],
};

async function startTraining(launcher, { wrap, extra = "", agent = [AGENT] } = {}) {
  const [environment, start, workers] = LAUNCHERS[launcher];
  const line = `${start} ${CHECKPOINT} ${extra}`.trim();
  const cwd = folder({ "run.sh": `${wrap?.(line)}\necho the next line\n` });
  const argv = wrap ? ["bash", "run.sh"] : line.split(" ");
  const env = launcherEnv(environment);
  const setUp = "ip link set lo up";
  const pod = asPid1([...agent, ...argv], { cwd, env, setUp, enter: ["unshare", "--net"] });
  await pod.printed("^ready", workers);
  return { pod, workers };
}

const saves = (pod) =>
  pod
    .output()
    .match(/^saved .*/gm)
    ?.sort() ?? [];
const savesOf = (workers, signal) =>
  [...Array(workers).keys()].map((rank) => `saved ${rank} after ${signal}`);

describe.each(Object.keys(LAUNCHERS))("under %s", (launcher) => {
  test("SIGUSR1, SIGUSR2 and SIGHUP reach the workers, and SIGINT lets them save", async (context) => {
    needs(context, "pytorch", "root");
    const { pod, workers } = await startTraining(launcher);
    for (const signal of ["SIGUSR1", "SIGUSR2", "SIGHUP"]) {
      pod.signal(signal);
      await pod.printed(`^heard ${signal}`, workers);
    }
    pod.signal("SIGINT");
    expect((await pod.done).code).toBe(143);
    expect(saves(pod)).toEqual(savesOf(workers, "SIGINT"));
    expect(pod.output()).not.toMatch(/Debugger listening|the grace of/);
  });

  test("SIGTERM goes through run.sh, once, and the script goes no further", async (context) => {
    needs(context, "pytorch", "root");
    const { pod, workers } = await startTraining(launcher, { wrap: (line) => `${line} | tee log` });
    pod.signal("SIGTERM");
    expect((await pod.done).code).toBe(143);
    expect(saves(pod)).toEqual(savesOf(workers, "SIGTERM"));
    expect(pod.output()).not.toMatch(/the next line|the grace of/);
  });

  test.for([
    ["42", 42],
    ["SIGKILL", 137],
  ])("a worker that ends with %s gives %i", async ([how, expected], context) => {
    needs(context, "pytorch");
    const [environment, start] = LAUNCHERS[launcher];
    const env = { ...launcherEnv(environment), MASTER_PORT: await freePort() };
    expect((await runAgent([...start.split(" "), END, how], { env })).code).toBe(expected);
  });
});

test("control: torchrun as PID 1 breaks the same checkpoint", async (context) => {
  needs(context, "pytorch", "root");
  const { pod } = await startTraining("torchrun", { agent: [] });
  pod.signal("SIGTERM");
  await pod.done;
  expect(saves(pod)).toEqual([]);
  expect(pod.output()).toContain("DataLoader worker");
});

test("control: SIGUSR1 kills a launcher that gets it", async (context) => {
  needs(context, "pytorch", "root");
  const { pod } = await startTraining("torchrun", {
    agent: ["sh", "-c", '"$@"; echo "launcher: $?"', "sh"],
  });
  process.kill(childrenOf(pod.pid())[0], "SIGUSR1");
  expect((await pod.done).stdout).toContain("launcher: 138");
});

test.for(["torchrun", "deepspeed"])(
  "%s can't break one save when another worker fails",
  async (launcher, context) => {
    needs(context, "pytorch", "root");
    const { pod } = await startTraining(launcher, { extra: "--rank-0-fails" });
    pod.signal("SIGTERM");
    expect((await pod.done).code).toBe(143);
    expect(saves(pod)).toEqual(["saved 1 after SIGTERM"]);
  },
);

test("a save can still use torchrun's store, also under a script's line", async (context) => {
  needs(context, "pytorch", "root", "executable");
  const { pod } = await startTraining("torchrun", {
    wrap: (line) => `trainagent ${line}`,
    extra: "--use-store",
  });
  pod.signal("SIGTERM");
  expect((await pod.done).code).toBe(143);
  expect(saves(pod)).toEqual(savesOf(2, "SIGTERM"));
  expect(pod.output()).not.toMatch(/the next line|the grace of/);
});

test.for(["SIGTERM", "SIGINT"])(
  "the workers of mp.spawn save too, after one %s",
  async (signal, context) => {
    needs(context, "pytorch");
    const agent = startAgent(["python", fixture("spawn.py")], { env: launcherEnv("torch") });
    await agent.printed("^ready", 2);
    agent.signal(signal);
    expect(await exitCodes([agent])).toEqual([143]);
    expect(saves(agent)).toEqual(savesOf(2, signal));
  },
);

test("a stopped node does not wait for the other nodes' launchers", async (context) => {
  needs(context, "pytorch");
  const { node } = await loopbackJob(2);
  const nodes = [0, 1].map((rank) =>
    node(rank, ["--grace", "1h", CHECKPOINT], { env: launcherEnv("torch") }),
  );
  await Promise.all(nodes.map((each) => each.printed("^ready")));
  nodes[1].signal("SIGTERM");
  expect(await exitCodes([nodes[1]])).toEqual([143]);
  expect(saves(nodes[1])).toEqual(savesOf(1, "SIGTERM"));
});

describe("a script around the launcher", () => {
  const runScript = async (script) =>
    runAgent(["sh", "-c", script], {
      env: { ...launcherEnv("torch"), MASTER_PORT: await freePort() },
    });

  test("that passes the failure on gives the worker's code", async (context) => {
    needs(context, "pytorch");
    expect((await runScript(`torchrun ${END} 42 || exit $?`)).code).toBe(42);
  });

  test("that swallows the failure has the last word, with a warning", async (context) => {
    needs(context, "pytorch");
    const { code, stderr } = await runScript(`torchrun ${END} 42; true`);
    expect(code).toBe(0);
    expect(stderr).toContain("a worker failed with exit code 42, but the command exited with 0");
  });

  test("that leaves training running in the background has not succeeded", async (context) => {
    needs(context, "pytorch");
    const { code, stderr } = await runScript(`torchrun ${END} never &`);
    expect(code).toBe(1);
    expect(stderr).toContain("did not `wait`");
  });
});

test("deepspeed's 0 after its inner launcher is killed is a failure", async (context) => {
  needs(context, "pytorch");
  const agent = startAgent(["--bypass", "deepspeed", "--num_gpus", "1", END, "never"], {
    env: launcherEnv("deepspeed"),
  });
  const [, worker, innerLauncher] = await agent.printed("^worker (\\d+) under (\\d+)");
  process.kill(Number(innerLauncher), "SIGKILL");
  const { code, stderr } = await agent.done;
  expect(code).toBe(1);
  expect(stderr).toContain("the command exited with 0 before its training had finished");
  expect(isRunning(worker)).toBe(false);
});

test.for(["torchrun", "accelerate", "deepspeed"])(
  "arguments pass %s byte for byte",
  async (launcher, context) => {
    needs(context, "pytorch");
    const args = ["1e-05", "007", "--help", "", "a b", "$HOME", "--grace=1", "提示词"];
    const env = { ...launcherEnv(LAUNCHERS[launcher][0]), MASTER_PORT: await freePort() };
    const { stdout } = await runAgent(["--launcher", launcher, fixture("echo.py"), ...args], {
      env,
    });
    expect(stdout).toContain(
      `ARGS ${args.map((word) => Buffer.from(word).toString("hex")).join(",")}\n`,
    );
  },
);
