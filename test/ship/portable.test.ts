// dist/portable/ as PID 1, in roots whose C library the ordinary executable can't use.
import fs from "node:fs";
import path from "node:path";
import { beforeEach, expect, test } from "vitest";
import { exitCodes, freePort, start } from "../support/agent.ts";
import { folder, read } from "../support/files.ts";
import { AGENT, inProject, launcherEnv, MUSL, needs, OLD_GLIBC } from "../support/machine.ts";
import { asPid1 } from "../support/pods.ts";
import { SOON, TRAIN } from "../support/progress.ts";

beforeEach((context) => needs(context, "root", "executable", "other-libcs"));

const PORTABLE = inProject("dist/portable");
const INSTALLED = "/opt/trainagent/bin/trainagent";
/** Its PyTorch is the newest that runs on glibc 2.17. */
const [LAUNCHERS] = launcherEnv("deepspeed").PATH.split("/bin:");

/** A root with a shell, the portable build and `mounts`. It runs a command there as PID 1. */
function image(mounts, files = {}) {
  const root = folder({ "etc/hosts": "127.0.0.1 localhost head\n", ...files });
  for (const name of ["bin", "usr/bin", "tmp", "proc", "dev"])
    fs.mkdirSync(`${root}/${name}`, { recursive: true });
  // Debian's busybox sh would run its own applets in the place of the programs on PATH.
  fs.copyFileSync("/bin/bash-static", `${root}/bin/sh`);
  fs.copyFileSync("/bin/busybox", `${root}/bin/busybox`);
  for (const name of ["env", "readlink", "cat"]) fs.symlinkSync("busybox", `${root}/bin/${name}`);
  fs.symlinkSync(INSTALLED, `${root}/usr/bin/trainagent`);
  const binds = Object.entries({ "/opt/trainagent": PORTABLE, ...mounts }).map(([at, source]) => {
    fs.mkdirSync(path.dirname(root + at), { recursive: true });
    if (fs.statSync(source).isDirectory()) fs.mkdirSync(root + at);
    else fs.writeFileSync(root + at, "");
    return `mount --bind -o ro ${source} ${root}${at}`;
  });
  const setUp = [...binds, `mount --rbind /dev ${root}/dev`, `mount -t proc proc ${root}/proc`];
  return (argv, env = {}) => {
    const variables = { PATH: "/usr/bin:/bin", TRAINAGENT_ACCELERATOR: "cpu", ...env };
    const assignments = Object.entries(variables).map((each) => each.join("="));
    return asPid1(["chroot", root, "/bin/env", "-i", ...assignments, ...argv], {
      setUp: setUp.join("\n"),
    });
  };
}

async function twoNodes(run, args, env = {}) {
  const job = { WORLD_SIZE: 2, MASTER_ADDR: "head", MASTER_PORT: await freePort(), ...env };
  return [0, 1].map((RANK) => run([INSTALLED, ...args], { ...job, RANK }));
}

test("the ordinary executable does not start on glibc 2.17", async () => {
  const run = image({ "/lib64": OLD_GLIBC, "/agent": AGENT });
  const { code, stderr } = await run(["/agent", "--version"]).done;
  expect(code).not.toBe(0);
  expect(stderr).toMatch(/libstdc\+\+|GLIBC_2/);
});

test("on musl two nodes meet by name, nest, and give the command none of the libraries", async () => {
  const script = `${MUSL}; trainagent sh -c 'env; cat /proc/self/maps'`;
  const nodes = await twoNodes(image({ [MUSL]: fs.realpathSync(MUSL) }), ["sh", "-c", script]);
  expect(await exitCodes(nodes)).toEqual([0, 0]);
  const { stdout, stderr } = await nodes[1].done;
  expect(stderr).toMatch(/all 2 nodes are here[^]*musl libc/);
  expect(stderr).not.toMatch(/reap/);
  expect(stdout).toMatch(/^NODE_RANK=1$/m);
  expect(stdout).not.toMatch(/^LD_|trainagent\/(bin\/\.\.\/)?lib/m);
});

test.for([
  ["an intercepted", "torchrun --nnodes 2 --node_rank 0"],
  ["a client's", "trainagent torchrun"],
])(
  "on glibc 2.17 %s launch is one job, and the hook explains its stall",
  async ([, line], context) => {
    needs(context, "pytorch");
    const run = image({ "/lib64": OLD_GLIBC, [LAUNCHERS]: LAUNCHERS }, { "train.py": read(TRAIN) });
    const env = {
      ...launcherEnv("deepspeed"),
      PATH: `${LAUNCHERS}/bin:/usr/bin:/bin`,
      USER: "root",
    };
    const nodes = await twoNodes(run, [...SOON, "sh", "-c", `${line} train.py skip; exit $?`], env);
    await nodes[0].printed("stalled for .*rank 1 \\(node 1\\).* wait_for_file at train.py:\\d+");
    nodes[1].signal("SIGTERM");
    expect(await exitCodes(nodes)).toEqual([202, 143]);
  },
);

test("it runs from any folder, and brings the licences of its libraries", async () => {
  expect((await start([`${PORTABLE}/bin/trainagent`, "sh", "-c", "exit 7"]).done).code).toBe(7);
  const licenses = read(PORTABLE, "licenses.txt");
  for (const name of ["Node.js", "koffi", "GNU C Library", "GCC's libstdc++"])
    expect(licenses).toContain(`==== ${name}`);
});
