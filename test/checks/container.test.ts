import { once } from "node:events";
import net from "node:net";
import { expect, onTestFinished, test } from "vitest";
import { loopbackJob, runAgent, start } from "../support/agent.ts";
import { testChecks } from "../support/checks.ts";
import { byId, twoNodes } from "../support/container.ts";
import { folder } from "../support/files.ts";
import { AGENT, needs } from "../support/machine.ts";
import { nvidiaSmi, pythonWith } from "../support/tools.ts";

const GPUS = nvidiaSmi(4);
const cpuFiles = (files) => ({
  ...GPUS,
  "proc/self/status": "Cpus_allowed_list:\t0-5,8\n",
  ...files,
});
const sockets = (state) => ({
  "proc/net/tcp": `  sl  local_address\n 0: 00000000:733C 00000000:0000 ${state} 0\n`,
});
const PYTHON = pythonWith(["torch-2.5.1+cu124"]);

testChecks({
  cpus: [
    [
      "ok",
      "7 CPUs (the CPU set) for 4 processes",
      cpuFiles({ "sys/fs/cgroup/cpu.max": "max 100000\n" }),
    ],
    ["warn", "1.5 CPUs (the CPU limit)", cpuFiles({ "sys/fs/cgroup/cpu.max": "150000 100000\n" })],
    [
      "warn",
      "2 CPUs",
      cpuFiles({
        "proc/self/cgroup": "0::/pods/a/b\n",
        "sys/fs/cgroup/pods/a/cpu.max": "200000 100000\n",
      }),
    ],
    [
      "warn",
      "3 CPUs",
      cpuFiles({
        "proc/self/cgroup": "5:cpuset:/x\n4:cpu,cpuacct:/not/mounted\n",
        "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "300000\n",
        "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000\n",
      }),
    ],
    [
      "ok",
      "7 CPUs",
      cpuFiles({
        "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "-1\n",
        "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000\n",
      }),
    ],
    ["skip", "not known", GPUS],
  ],
  "master-port": [
    ["warn", "port 29500 (default) is in use", sockets("0A"), {}, "train.py"],
    ["warn", "is in use", sockets("0A"), {}, "--strict train.py"],
    ["ok", "is free", sockets("06"), {}, "train.py"],
    ["absent", "for a command that may not need it", sockets("0A"), {}, "./run.sh"],
    ["ok", "normal beside a running job", sockets("0A"), { ...twoNodes, RANK: 0 }, "doctor"],
    [
      "absent",
      "where the barrier will wait for it",
      sockets("0A"),
      { ...twoNodes, RANK: 0 },
      "train.py",
    ],
  ],
  launcher: [
    ["ok", "direct, with /", PYTHON, {}, "train.py"],
    ["ok", "torchrun 2.5.1+cu124", PYTHON, {}, "--launcher torchrun train.py"],
    ["ok", "torchrun 2.5.1+cu124", PYTHON, {}, "doctor"],
    ["fail", "deepspeed is not on PATH", PYTHON, {}, "doctor --launcher deepspeed"],
    ["skip", "not on PATH", {}, {}, "doctor"],
    ["absent", "for a script of the user's", {}, {}, "./run.sh"],
  ],
  paths: [
    ["warn", "does not exist", {}, {}, "--check-path ROOT/new/out"],
    ["fail", "it is not a folder", { file: "" }, {}, "--check-path ROOT --check-path ROOT/file"],
    ["absent", "unless asked for", {}],
  ],
});

test.for([
  ["size=20g", "", "ok", "is writable, with 20 GiB free"],
  ["size=100m", "", "warn", "only 100 MiB free"],
  ["size=2m", "head -c 2m /dev/zero >$0/big", "fail", "is full"],
  ["size=20g,nr_inodes=2", "touch $0/one", "fail", "no inode left"],
  ["size=20g,ro", "", "fail", "read-only file system"],
])("--check-path on a volume with %s", async ([options, fill, status, text], context) => {
  needs(context, "root");
  const script = `mount -t tmpfs -o ${options} volume $0\n${fill}\n${AGENT} doctor --json --check-path $0`;
  const { stdout } = await start(["unshare", "--mount", "sh", "-ec", script, folder()]).done;
  expect(byId(JSON.parse(stdout).checks).paths).toMatchObject({
    status,
    message: expect.stringContaining(text),
  });
});

test("a folder that can't be written stops the launch with 200", async () => {
  const { code, stdout, stderr } = await runAgent([
    "--check-path",
    "/dev/null/out",
    "echo",
    "trained",
  ]);
  expect({ code, stdout }).toEqual({ code: 200, stdout: "" });
  expect(stderr).toContain("check paths failed: /dev/null/out can't be written");
});

test("a port that is really held warns, and stops nothing even with --strict", async () => {
  const { port } = await loopbackJob(1);
  const server = net.createServer().listen(port);
  onTestFinished(() => void server.close());
  await once(server, "listening");
  const options = ["--strict", "--skip-check", "shm,cpus", "--master-port", port];
  const { code, stderr } = await runAgent([...options, "--launcher", "direct", "train.py"], {
    cwd: folder({ "train.py": "" }),
    env: { PYTHON_EXEC: "true" },
  });
  expect(stderr).toContain(`port ${port} (--master-port) is in use`);
  expect(code).toBe(0);
});

test.for([
  ["doctor", 1, "did not answer within 0.5s"],
  ["true", 200, "did not answer within 0.5s"],
  ["--skip-check paths true", 0, "starting"],
])("`%s` is not blocked by a --check-path that hangs", async ([line, code, text], context) => {
  needs(context, "root", "fuse");
  // Nobody serves this file system, so it never answers.
  const script = `exec 3<>/dev/fuse
    mount -i -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=0 hung $0
    exec ${AGENT} --probe-timeout 0.5 --check-path $0/out ${line}`;
  const agent = start(["unshare", "--mount", "sh", "-ec", script, folder()]);
  expect((await agent.done).code).toBe(code);
  expect(agent.output()).toContain(text);
});
