// Real stalls of real PyTorch jobs, whose script knows nothing of the agent.
import fs from "node:fs";
import { beforeEach, expect, test } from "vitest";
import { childrenOf, exitCodes, freePort, start } from "../support/agent.ts";
import { AGENT, launcherEnv, needs } from "../support/machine.ts";
import { hookedJob, lineOf, SOON, stallIn, TRAIN } from "../support/progress.ts";

beforeEach((context) => needs(context, "pytorch"));

const STUCK = `wait_for_file at ${lineOf("stuck")}`;
const WAITS = `rank 0 waits in all_reduce #\\d+ at ${lineOf("awaiting")}`;
const like = (pattern) => new RegExp(`^${pattern}$`);

test("with no flags, a stuck loader is named in every log, by every command, and when it clears", async () => {
  const job = await hookedJob([TRAIN, "loader-child", "60"], { perNode: 2 });
  const line = await job.logged("stalled for");
  expect(line).toMatch(
    like(
      `warning: stalled for 1\\ds: ranks 0-2 wait in all_reduce #\\d+ at ${lineOf("awaiting")}; ` +
        `rank 3 \\(node 1\\) has not entered it, and waits in main at ${lineOf("next batch")} ` +
        `for a worker of the data loader, which is in ${STUCK}`,
    ),
  );
  for (const node of [0, 1]) {
    const { stall, ranks, slowRanks } = JSON.parse(await job.ask(node, "status", "--json"));
    expect(stall).toMatchObject({ awaitedRanks: [3], message: expect.stringContaining(STUCK) });
    expect(ranks.map(({ rank, nodeRank }) => `${rank}/${nodeRank}`)).toEqual([
      "0/0",
      "1/0",
      "2/1",
      "3/1",
    ]);
    expect(ranks[0].collectives).toBe(ranks[3].collectives + 1);
    expect(ranks[0].place).toBe(`act at ${lineOf("awaiting")}`);
    expect(ranks[0].waitShare).toBeGreaterThan(ranks[3].waitShare);
    expect(slowRanks).toEqual([]);
  }
  expect(await job.ask(0, "stacks")).toMatch(
    /^rank 3 \(node 1\), awaited:\n {2}wait_for_file [^]*\nranks 0-2 \(nodes 0-1\):\n {2}all_reduce /,
  );
  const { groups } = JSON.parse(await job.ask(1, "stacks", "--json"));
  expect(groups).toMatchObject([
    { ranks: "3", isAwaited: true },
    { ranks: "0-2", count: 3 },
  ]);
  expect(await job.ask(1, "top")).toMatch(/\nRANK +NODE +STATE +PACE +WAIT +PLACE\n3 +1 +awaited /);

  fs.writeFileSync(`${job.cwd}/go`, "");
  await job.logged("the stall is over");
  expect(await exitCodes(job.nodes)).toEqual([0, 0]);
  expect(job.report(1)).toMatchObject({ firstCause: null, stall: { awaitedRanks: [3] } });
});

test.for([
  ["skip", `${WAITS}; rank 1 \\(node 1\\) has not entered it, and is in ${STUCK}`],
  ["gil", `${WAITS}; rank 1 \\(node 1\\) holds the GIL in act at ${lineOf("gil")}`],
  [
    "no-init",
    `rank 0 waits in init_process_group at .*; rank 1 \\(node 1\\) has not entered it, and is in ${STUCK}`,
  ],
])("a stall by %s is explained", async ([event, expected]) => {
  expect(await stallIn(await hookedJob([...SOON, TRAIN, event]))).toMatch(like(expected));
});

// These have no flight recorder for gloo, so only the counters and the stacks tell.
test.for([
  ["2.3", "deepspeed"],
  ["2.10", "torch-2.10"],
])(
  "on PyTorch %s, a stuck rank and a barrier beside DDP are told apart",
  async ([, launchers], context) => {
    needs(context, "pytorch-2.10");
    const stallBy = async (event) =>
      stallIn(await hookedJob([...SOON, TRAIN, event], { launchers }));
    expect(await stallBy("skip")).toMatch(
      like(`${WAITS}; rank 1 .* has not entered it, and is in ${STUCK}`),
    );
    expect(await stallBy("extra-barrier")).toMatch(
      like(
        `rank 0 .* in the backward pass at ${lineOf("backward")}; rank 1 .* waits in barrier #\\d+ ` +
          `at ${lineOf("extra barrier")}; they have entered different collectives`,
      ),
    );
  },
);

test("a build lock is named, with its file", async () => {
  expect(await stallIn(await hookedJob([...SOON, TRAIN, "build-lock"]))).toMatch(
    new RegExp(
      `${lineOf("build lock")}, inside wait at torch/utils/file_baton.py:\\d+, on the file lock$`,
    ),
  );
});

test("a rank that retries for ever is explained, and stops nothing", async () => {
  const job = await hookedJob([...SOON, "--stall-timeout", "10s", TRAIN, "retry", "20"]);
  expect(await job.logged("a long wait")).toMatch(
    like(`a long wait of 1\\ds: ${WAITS}; rank 1 .* has not entered it, and is in retry at .*`),
  );
  expect(await job.ask(1, "top")).toMatch(/^a long wait [^]*\n1 +1 +awaited .*\n0 +0 +waiting /m);
  fs.writeFileSync(`${job.cwd}/go`, "");
  expect(await exitCodes(job.nodes)).toEqual([0, 0]);
  expect(job.report(0).stallCount).toBe(0);
});

test("a rank that hangs in an exit handler is explained", async () => {
  const job = await hookedJob([...SOON, TRAIN, "exit-handler", "12"]);
  expect(await job.logged("a long wait")).toMatch(
    like(`a long wait of 1\\ds: rank 1 \\(node 1\\) is exiting and is in ${STUCK}`),
  );
});

test("ranks that wait for each other during a stop are not told to raise the grace", async () => {
  const job = await hookedJob(["--grace", "8s", TRAIN, "stop-apart"]);
  await job.nodes[1].printed("waits for its signal");
  job.nodes[1].child.kill("SIGTERM");
  await exitCodes(job.nodes);
  const output = job.nodes[0].output();
  expect(output).toMatch(new RegExp(`rank 0 still waited in .* at ${lineOf("backward")} when`));
  expect(output).toMatch(new RegExp(`rank 1 still waited in barrier .*${lineOf("extra barrier")}`));
  expect(output).toContain("a longer grace is unlikely to help");
  expect(output).not.toContain("raise --grace");
});

test("the rank with another collective is the odd one", async () => {
  const job = await hookedJob([...SOON, TRAIN, "other-collective"], { perNode: 2 });
  expect(await stallIn(job)).toMatch(
    /^ranks 0-2 .* all_reduce #(\d+) .*; rank 3 \(node 1\) waits in broadcast #\1 .*different collectives$/,
  );
  expect(JSON.parse(await job.ask(1, "status", "--json")).stall.awaitedRanks).toEqual([3]);
});

test("across subgroups, the rank that awaits nobody is blamed", async () => {
  const job = await hookedJob([...SOON, TRAIN, "subgroup"], { perNode: 2 });
  expect(await stallIn(job)).toMatch(
    like(
      `ranks 0-1 wait .*; rank 2 waits in all_reduce #1 at ${lineOf("pair")}; rank 3 .* ${STUCK}`,
    ),
  );
});

test("ranks that are all inside one collective blame the network", async (context) => {
  needs(context, "root", "firewall");
  // The connections that exist are cut, once both workers have them.
  const script = `ip link set lo up; "$0" --processes-per-node 2 ${TRAIN} none & read _
    iptables -A INPUT -j DROP; wait`;
  const job = start(["unshare", "--net", "sh", "-c", script, AGENT], { env: launcherEnv("torch") });
  await job.printed("rank 1 step 3");
  job.child.stdin.write("\n");
  // The recorder's proof may come a little after the first warning.
  const [line] = await job.printed("stalled for.*the network");
  expect(line).toMatch(
    /ranks 0-1 wait in .*; all have entered it, so the fault is in a device or the network/,
  );
});

test("a rank that a signal has stopped is named, and the metrics show it", async () => {
  const port = await freePort();
  const args = [
    "--processes-per-node",
    "2",
    "--master-port",
    await freePort(),
    "--metrics-port",
    port,
  ];
  const job = start([AGENT, ...SOON, ...args, "--launcher", "direct", TRAIN, "none"], {
    env: launcherEnv("torch"),
  });
  await job.printed("rank 1 step 20");
  const [, second] = childrenOf(job.child.pid);
  process.kill(second, "SIGSTOP");
  await job.printed("rank 1 \\(node 0\\) .*is stopped by a signal");
  const metrics = await (await fetch(`http://127.0.0.1:${port}/metrics`)).text();
  expect(metrics).toMatch(/^trainagent_stall_seconds [1-9]/m);
  expect(metrics).toContain(
    'trainagent_rank_awaited{rank="0"} 0\ntrainagent_rank_awaited{rank="1"} 1\n',
  );
  process.kill(second, "SIGCONT");
  await job.printed("the stall is over");
});

test("a rank that is stopped while it waits in a collective is the awaited one", async () => {
  const script = `import os, time, torch, torch.distributed as dist
dist.init_process_group("gloo")
os.write(1, f"rank {dist.get_rank()} is {os.getpid()}.\\n".encode())
while dist.get_rank() == 0 and not os.path.exists("go"):
    time.sleep(0.1)
dist.all_reduce(torch.ones(1))`;
  const job = await hookedJob([...SOON, "late.py"], { files: { "late.py": script } });
  const [, pid] = await job.nodes[1].printed("rank 1 is (\\d+)\\.");
  await job.logged("stalled for .*rank 1 waits in all_reduce");
  process.kill(Number(pid), "SIGSTOP");
  fs.writeFileSync(`${job.cwd}/go`, "");
  await job.logged(
    "rank 0 waits .*; rank 1 \\(node 1\\) is stopped by a signal, last seen at late.py:6",
  );
  process.kill(Number(pid), "SIGCONT");
  expect(await exitCodes(job.nodes)).toEqual([0, 0]);
});

test("--stall-timeout stops the job with SIGTERM, whatever it prints", async () => {
  const saver =
    "import signal, sys\nsignal.signal(signal.SIGTERM, lambda *_: sys.exit(print('saved')))";
  const job = await hookedJob(["--stall-timeout", "5s", "--grace", "3s", "wrapper.py", "skip"], {
    files: {
      "wrapper.py": `${saver}\nimport runpy\nrunpy.run_path("${TRAIN}", run_name="__main__")`,
    },
  });
  expect(await exitCodes(job.nodes)).toEqual([203, 203]);
  expect(await job.logged("first cause")).toMatch(`the job stalled for `);
  expect(job.nodes[1].output()).toMatch(/^saved$/m);
  expect(job.report(0).firstCause).toMatchObject({ kind: "hung", rank: 1, nodeRank: 1 });
  expect(job.report(0).firstCause.stacks[0].frames[0]).toContain(lineOf("stuck"));
});

test("a rank without the hook is never blamed, since it may be in good health", async () => {
  const files = {
    "run.sh": `#!/bin/sh\n[ $RANK = 0 ] || unset PYTHONPATH\nexec python ${TRAIN} pause-last 12`,
  };
  const job = await hookedJob(["--stall-timeout", "5s", "./run.sh"], { files });
  expect(await exitCodes(job.nodes)).toEqual([0, 0]);
  expect(job.nodes[0].output()).not.toContain("stalled");
});
