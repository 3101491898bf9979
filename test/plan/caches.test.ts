import fs from "node:fs";
import { expect, test } from "vitest";
import { runAgent } from "../support/agent.ts";
import { inContainer, twoNodes } from "../support/container.ts";
import { folder } from "../support/files.ts";

const [TRITON, INDUCTOR] = ["/cache/node-1/triton", "/cache/node-1/inductor"];

test.for([
  [{}, [TRITON, INDUCTOR]],
  [{ RANK: 0 }, ["/cache/node-0/triton", "/cache/node-0/inductor"]],
  [{ TORCHINDUCTOR_CACHE_DIR: "/own" }, [TRITON, "/own"]],
  [{ TRITON_HOME: "/own" }, [undefined, INDUCTOR]],
  [{ TRAINAGENT_CACHE_DIR: "" }, [undefined, undefined]],
])("with %j the caches are %j", async ([own, expected]) => {
  const given = { ...twoNodes, TRAINAGENT_CACHE_DIR: "/cache", ...own };
  const { env } = await inContainer(["train.py"], { env: given }).plan();
  expect([env.TRITON_CACHE_DIR, env.TORCHINDUCTOR_CACHE_DIR]).toEqual(expected);
});

test("elastic nodes, which have no rank yet, share no cache", async () => {
  const line = "torchrun --nnodes=1:2 --rdzv_backend=c10d --rdzv_endpoint=head:29400 train.py";
  const args = ["--cache-dir=/cache", ...line.split(" ")];
  const { env } = await inContainer(args, { env: { HOSTNAME: "box" } }).plan();
  expect(env.TRITON_CACHE_DIR).toBe("/cache/node-box/triton");
});

test("the folders are made, and only this node's stale locks go", async () => {
  const kept = ["cache/node-0/extensions/adam/adam.so", "cache/node-1/extensions/adam/lock"];
  const stale = "cache/node-0/extensions/adam/lock";
  const cwd = folder(Object.fromEntries([...kept, stale].map((name) => [name, ""])));
  const command = ["sh", "-c", 'cd / && ls -d "$ASCEND_CACHE_PATH"'];
  const { stdout } = await runAgent(["--cache-dir=cache", ...command], { cwd });
  expect(stdout).toBe(`${cwd}/cache/node-0/cann\n`);
  expect([...kept, stale].filter((name) => fs.existsSync(`${cwd}/${name}`))).toEqual(kept);
});

test("a job runs without a folder that can't be made", async () => {
  const command = ["sh", "-c", 'echo "${TRITON_CACHE_DIR-unset}"'];
  const { code, stdout, stderr } = await runAgent(["--cache-dir=/proc/cache", ...command]);
  expect([code, stdout]).toEqual([0, "unset\n"]);
  expect(stderr).toContain("warning: the job runs without --cache-dir, since /proc/cache/node-0/");
});
