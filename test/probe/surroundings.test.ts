import { execFileSync } from "node:child_process";
import fs from "node:fs";
import path from "node:path";
import fc from "fast-check";
import { expect, test } from "vitest";
import { factsOf } from "../../agent/checks/agreement.ts";
import { runChecks } from "../../agent/checks/index.ts";
import { checkInputOf } from "../../agent/prepare/preflight.ts";
import { probeSoftware } from "../../agent/probe/software.ts";
import { inContainer, twoNodes } from "../support/container.ts";
import { folder } from "../support/files.ts";
import { Disk } from "../../agent/settings/disk.ts";
import { launcherEnv, needs, SYSTEM_PATH } from "../support/machine.ts";
import { nvidiaSmi, pythonWith, rdmaAdapter } from "../support/tools.ts";

const versionsIn = async (env) =>
  (await probeSoftware({ argv: [], line: undefined }, env, new Disk(".", 60_000))).versions;
const python = (env, ...args) => execFileSync("python3", args, { env, encoding: "utf8" }).trim();
const pythonsVersion = (env, name) =>
  python(env, "-c", `from importlib.metadata import version; print(version("${name}"))`);

test.for([
  ["torch", "accelerate"],
  ["deepspeed", "deepspeed"],
])(
  "in the real %s environment, the versions are those that Python finds",
  async ([name, launcher], context) => {
    needs(context, "pytorch");
    const env = launcherEnv(name);
    for (const each of ["torch", launcher])
      expect((await versionsIn(env)).get(each)).toBe(pythonsVersion(env, each));
  },
);

test("a virtual environment hides the user's packages, and PYTHONPATH goes before both", async (context) => {
  needs(context, "python");
  const home = folder();
  const install = (site, version) => {
    fs.mkdirSync(`${site}/torch-${version}.dist-info`, { recursive: true });
    fs.writeFileSync(
      `${site}/torch-${version}.dist-info/METADATA`,
      `Name: torch\nVersion: ${version}\n`,
    );
  };
  const system = { PATH: SYSTEM_PATH, HOME: home };
  const venv = { ...system, PATH: `${home}/venv/bin` };
  python(system, "-m", "venv", "--without-pip", `${home}/venv`);
  install(python(system, "-m", "site", "--user-site"), "1.0");
  install(python(venv, "-c", "import site; print(site.getsitepackages()[0])"), "2.0");
  install(`${home}/extra`, "3.0");

  const envs = [system, venv, { ...venv, PYTHONPATH: `${home}/extra` }];
  expect(envs.map((env) => pythonsVersion(env, "torch"))).toEqual(["1.0", "2.0", "3.0"]);
  expect(await Promise.all(envs.map(async (env) => (await versionsIn(env)).get("torch")))).toEqual([
    "1.0",
    "2.0",
    "3.0",
  ]);
});

test("any text in the kernel's files and NCCL's settings gives findings, never a crash", async () => {
  const port = "sys/class/infiniband/mlx5_0/ports/1";
  const garbled = [
    ...["status", "limits", "cgroup"].map((name) => `proc/self/${name}`),
    ...["state", "link_layer", "gids/3", "gid_attrs/types/3"].map((name) => `${port}/${name}`),
    ...["proc/mounts", "proc/net/tcp", "sys/fs/cgroup/cpu.max", "etc/nccl.conf", "etc/hosts"],
    "lib/python3.11/site-packages/torch/version.py",
  ];
  const files = {
    ...nvidiaSmi(1),
    ...pythonWith(["torch-2.5.1"]),
    ...rdmaAdapter(0),
    ...Object.fromEntries(garbled.map((name) => [name, ""])),
  };
  const pod = inContainer([], { files, env: { ...twoNodes, RANK: 0, NCCL_IB_GID_INDEX: 3 } });
  const plan = await pod.plan();
  const piece = fc.oneof(
    fc.string({ unit: "binary-ascii" }),
    fc.constantFrom(
      "\n",
      " ",
      "3",
      "-",
      "0::/",
      "CapEff:",
      "Cpus_allowed_list:",
      "Max locked memory ",
      "cuda = '",
    ),
    fc.constantFrom("\nNCCL_IB_HCA=", "\nNCCL_IB_TC=", "\nNCCL_NET=", "\nNCCL_SOCKET_IFNAME=", "^"),
  );
  const text = fc.oneof(
    fc.array(piece).map((pieces) => pieces.join("")),
    fc.constantFrom("ACTIVE", "Ethernet", "constructor"),
  );
  const property = fc.asyncProperty(fc.tuple(...garbled.map(() => text)), async (texts) => {
    garbled.forEach((name, place) => fs.writeFileSync(path.join(pod.root, name), texts[place]));
    const input = await checkInputOf(await pod.readContext(), plan, {});
    const said = JSON.stringify([runChecks(input), factsOf(input)]);
    expect(said).not.toMatch(/the check itself failed|NaN|undefined|native code/);
  });
  await fc.assert(property, { seed: 7, numRuns: 300 });
});
