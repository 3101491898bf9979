// Healthy jobs, which the hook must neither change nor accuse.
import { once } from "node:events";
import net from "node:net";
import { beforeEach, expect, onTestFinished, test } from "vitest";
import { pause } from "../../agent/base/waiting.ts";
import { exitCodes } from "../support/agent.ts";
import { fixture, needs } from "../support/machine.ts";
import { hookedJob, lineOf, TRAIN } from "../support/progress.ts";

beforeEach((context) => needs(context, "pytorch"));

async function finalWeights(...args) {
  const { nodes } = await hookedJob(args);
  expect(await exitCodes(nodes)).toEqual([0, 0]);
  for (const node of nodes) expect(node.output()).not.toMatch(/stalled|is slow|multi-threaded/);
  return nodes.map((node) => /^weights (\w+)/m.exec(node.output())[1]);
}

test.for([
  ["a long save and a long evaluation", [TRAIN, "pauses", "20"]],
  ["uneven steps", [TRAIN, "uneven", "200"]],
  ["unequal pipeline stages", [fixture("progress/pipeline.py")]],
  ["torch.compile on one rank", [TRAIN, "compile", "20"], "compiler"],
])(
  "%s: no alarm, and the same weights as without the hook",
  { timeout: 400_000 },
  async ([, args, need], context) => {
    if (need) needs(context, need);
    const [hooked, plain] = await Promise.all([
      finalWeights("--stall-timeout", "10s", ...args),
      finalWeights("--no-worker-hook", ...args),
    ]);
    expect(hooked).toEqual(plain);
  },
);

test("a local launch before the job, and one beside it, are not its ranks", async () => {
  const local = "torchrun --standalone --nnodes 1 --nproc-per-node 1";
  const files = {
    "prepare.py": "import torch.distributed as dist\ndist.init_process_group('gloo')",
    "side.py": "import time\ntime.sleep(1000)",
    "run.sh": `#!/bin/sh -e\n${local} prepare.py\n${local} side.py &\ntrainagent ${TRAIN} pauses 20\nkill $!; wait`,
  };
  const { nodes } = await hookedJob(["--stall-timeout", "10s", "./run.sh"], { files });
  expect(await exitCodes(nodes)).toEqual([0, 0]);
});

test("a steady upload, and a loop of one line that computes, are no stall", async () => {
  const script = `import socket, sys, time, torch, torch.distributed as dist
dist.init_process_group("gloo"); dist.barrier()
if dist.get_rank() == 0:
    with socket.create_connection(("127.0.0.1", int(sys.argv[1]))) as link:
        link.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 65536)
        link.sendall(bytes(24 << 20))
    x, end = torch.randn(400, 400), time.time() + 10
    while time.time() < end: torch.linalg.eigvals(x)
dist.barrier()`;
  const store = net.createServer(async (link) => {
    for await (const chunk of link) await pause(chunk.length / 2000);
  });
  onTestFinished(() => void store.close());
  await once(store.listen(0, "127.0.0.1"), "listening");
  const args = ["--stall-timeout", "5s", "train.py", `${store.address().port}`];
  const { nodes } = await hookedJob(args, { files: { "train.py": script } });
  expect(await exitCodes(nodes)).toEqual([0, 0]);
});

test("silent training is no hang while its collectives advance", async () => {
  const silent = `import time, torch, torch.distributed as dist
dist.init_process_group("gloo")
for _ in range(400): dist.all_reduce(torch.ones(1)); time.sleep(0.1)`;
  const { nodes } = await hookedJob(["--hang-timeout", "30", "train.py"], {
    files: { "train.py": silent },
  });
  expect(await exitCodes(nodes)).toEqual([0, 0]);
});

test("a rank that is 20% slower is named with its line, and trains on", async () => {
  const job = await hookedJob([TRAIN, "slow"]);
  const place = `__getitem__ at ${lineOf("slow")}`;
  expect(await job.logged("is slow")).toMatch(
    new RegExp(`rank 1 \\(node 1\\) is slow: .* in ${place}$`),
  );
  const status = JSON.parse(await job.ask(1, "status", "--json"));
  expect(status).toMatchObject({ phase: "training", stall: null, slowRanks: [{ rank: 1, place }] });
});
