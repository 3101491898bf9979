// Scripts that work without the agent, on two nodes, with a stand-in for torchrun.
import fs from "node:fs";
import { beforeEach, expect, test } from "vitest";
import { exitCodes, loopbackJob } from "../support/agent.ts";
import { folder } from "../support/files.ts";
import { needs, SYSTEM_PATH } from "../support/machine.ts";

beforeEach((context) => needs(context, "python"));

const TORCHRUN = `#!/usr/bin/python3
import os, sys
if __name__ == "__main__":
    print("ran", *sys.argv, "optimize", sys.flags.optimize, "hook", "_trainagent" in sys.modules)
    if "THEN" in os.environ: os.execvp("bash", ["bash", "-c", os.environ["THEN"]])
`;
const RIGHT = "--nnodes 2 --node_rank $RANK --master_addr 127.0.0.1";
const WRONG = "--nnodes 2 --node_rank 0";

async function runScript(script) {
  const { node } = await loopbackJob(2);
  const cwd = folder({ "bin/torchrun": TORCHRUN, "run.sh": `#!/bin/bash\nset -e\n${script}\n` });
  const env = { PATH: `${cwd}/bin:${SYSTEM_PATH}` };
  return [0, 1].map((rank) => node(rank, ["--skip-check=all", "./run.sh"], { cwd, env }));
}

/** What node 1's script prints. */
async function outputOf(script) {
  const nodes = await runScript(script);
  expect(await exitCodes(nodes)).toEqual([0, 0]);
  return (await nodes[1].done).stdout;
}

test("python $(which torchrun) runs the real one in that Python, and is completed", async () => {
  expect(await outputOf(`python3 -O "$(which torchrun)" ${WRONG} train.py`)).toMatch(
    /^ran \S*trainagent-test-\w+\/bin\/torchrun .*--node_rank=1.* optimize 1/,
  );
});

test("a tool that runs the launcher in its own process sees it", async () => {
  const line = `python3 -m trace --listfuncs "$(which torchrun)" ${RIGHT} train.py`;
  expect(await outputOf(line)).toMatch(/filename: \S*trainagent-test-\w+\/bin\/torchrun/);
});

test("a remembered launcher still runs once it is off PATH", async () => {
  const line = `launcher=$(which torchrun); PATH=/usr/bin:/bin "$launcher" ${RIGHT} train.py`;
  expect(await outputOf(line)).toMatch(/^ran /);
});

test("exported functions and odd variables reach the launcher", async () => {
  const script = `greet() { echo hello; }; export -f greet
    THEN='greet; printenv a.b rest' env a.b=1 rest=2 torchrun ${RIGHT} train.py`;
  expect(await outputOf(script)).toMatch(/\nhello\n1\n2\n$/);
});

test("a script that replaces PYTHONPATH is still caught", async () => {
  const line = `PYTHONPATH=/nothing torchrun ${WRONG} train.py`;
  expect(await outputOf(line)).toMatch(/--node_rank=1.* hook True/);
});

test("a launch after $TMPDIR was removed is completed, and the shims go with the job", async () => {
  const launch = `torchrun ${WRONG} train.py`;
  const output = await outputOf(`${launch}; rm -r "$TMPDIR"; ${launch}; which torchrun`);
  expect(output.match(/--node_rank=1.* hook True/g)).toHaveLength(2);
  expect(fs.existsSync(output.trim().split("\n").at(-1))).toBe(false);
});

test("two launches side by side may start in another order on each node", async () => {
  // Node 0 starts `a` only once `b` has run, which takes both nodes. Node 1 starts `a` first.
  const nodes = await runScript(`go() { torchrun ${RIGHT} --rdzv_id $1 train.py; }
    if [ $RANK = 0 ]; then go b; go a; else go a & go b; wait $!; fi`);
  expect(await exitCodes(nodes)).toEqual([0, 0]);
  for (const node of nodes) expect(node.output()).not.toMatch(/warning: .*launch/);
});

test("ids that differ are refused where the script can start nothing else", async () => {
  const nodes = await runScript(`set -o pipefail; torchrun ${RIGHT} --rdzv_id $$ train.py | cat`);
  expect(await exitCodes(nodes)).toContain(65);
});
