// Nothing of one attempt reaches into the next.
import fs from "node:fs";
import { beforeEach, expect, test } from "vitest";
import { exitCodes, loopbackJob, runAgent, start } from "../support/agent.ts";
import { folder } from "../support/files.ts";
import { AGENT, needs, SYSTEM_PATH } from "../support/machine.ts";

beforeEach((context) => needs(context, "python"));

test("a launch of the new attempt is not answered by the last one", async () => {
  const cwd = folder({
    "bin/torchrun":
      "#!/usr/bin/env python3\nimport os\nexit(os.environ['TRAINAGENT_ATTEMPT'] == '0')",
    "run.sh": "#!/bin/sh\necho launching\ntorchrun --nnodes 2 --node_rank 0 x.py",
  });
  // After the barrier, node 0 reads its hostfile before it writes it. A FIFO holds it up there.
  const swap = "rm hosts; mkfifo hosts";
  const { node } = await loopbackJob(2);
  const options = { cwd, env: { PATH: `${cwd}/bin:${SYSTEM_PATH}` } };
  const held = ["--max-restarts", "1", "--hostfile-path", "hosts"];
  const gate = ["--before-restart", "until [ -e go ]; do sleep 0.05; done"];
  const nodes = [node(0, [...held, "./run.sh"], options), node(1, [...gate, "./run.sh"], options)];
  await nodes[0].printed("restart 1 of 1[^]*missing: node 1");
  await start(["sh", "-c", `${swap}; touch go`], { cwd }).done;
  await nodes[1].printed("starting attempt 1");
  await nodes[1].printed("^launching", 2);
  await fs.promises.writeFile(`${cwd}/hosts`, "");
  expect(await exitCodes(nodes)).toEqual([0, 0]);
  for (const each of nodes)
    expect(each.output().match(/completed the script's launch/g)).toHaveLength(2);
});

test("the key of an earlier attempt is void", async () => {
  const script = `[ -e key ] || { echo $TRAINAGENT_SOCKET_KEY >key; exit 3; }
    TRAINAGENT_SOCKET_KEY=$(cat key) "${AGENT}" echo old; "${AGENT}" echo new`;
  const { stdout, stderr } = await runAgent(["--max-restarts", "1", "sh", "-c", script]);
  expect([stdout, stderr]).toEqual(["new\n", expect.stringContaining("its attempt is over")]);
});
