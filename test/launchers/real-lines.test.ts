// Lines and files as people write them. Where a message names a fix, the test also follows it.
import { load } from "js-yaml";
import { describe, expect, test } from "vitest";
import { withMasterAddress } from "../../agent/launchers/line.ts";
import { runAgent } from "../support/agent.ts";
import { inContainer, twoNodes } from "../support/container.ts";
import { folder } from "../support/files.ts";
import { SYSTEM_PATH } from "../support/machine.ts";
import { nvidiaSmi } from "../support/tools.ts";

/** Plans node 1 of 2, and gathers what every stage has to say. */
async function planFor(line, { env = {}, files = {}, job = twoNodes, gpus = 4 } = {}) {
  const container = inContainer(Array.isArray(line) ? line : line.split(" "), {
    env: { ...job, ...env },
    files: { ...(gpus > 0 && nvidiaSmi(gpus)), ...files },
  });
  const plan = await container.plan();
  const notes = [...(await container.readContext()).notes, ...plan.notes];
  return {
    ...plan,
    container,
    line: plan.argv.join(" "),
    said: [...container.notes, ...notes.map(({ text }) => text)].join("\n"),
    warnings: notes.flatMap(({ level, text }) => (level === "warning" ? text : [])).join("\n"),
  };
}
const withTemplate = (text, { options = "", files = {}, ...rest } = {}) =>
  planFor(`accelerate launch --config_file ROOT/t.yaml ${options}x.py`, {
    files: { "t.yaml": text, ...files },
    ...rest,
  });
const inPod = { KUBERNETES_SERVICE_HOST: "192.0.2.1" };

describe("a line that torchrun alone would run", () => {
  const elasticJob = (backend, endpoint) => ({
    ...inPod,
    HOSTNAME: "fit-worker-2",
    PET_NNODES: "1:16",
    PET_RDZV_BACKEND: backend,
    PET_RDZV_ENDPOINT: endpoint,
  });
  const C10D = "--rdzv_backend=c10d --rdzv_endpoint=head:400";

  test.for([
    ["narrows an elastic job", "--nnodes=3", elasticJob("c10d", "fit-worker-0:400")],
    ["narrows one that meets at etcd", "--nnodes=3", elasticJob("etcd", "store:2379")],
    ["has no rank but the rendezvous's", `--nnodes=3 ${C10D}`, {}],
  ])("and %s is left to it", async ([, options, job]) => {
    const typed = `torchrun --nproc_per_node=2 ${options} x.py`;
    const { line, topology, said } = await planFor(typed, { job });
    expect(said.includes("set TRAINAGENT_NODE_RANK")).toBe(!job.PET_NNODES);
    expect([line, topology.elastic, topology.nodeCount.value]).toEqual([typed, true, 3]);
  });

  test.for([
    ["has a rank that its rendezvous ignores", `--node_rank=0 ${C10D}`, twoNodes],
    ["alone gives the rank", `--node_rank=1 ${C10D}`, {}],
    [
      "has a WORLD_SIZE that counts its processes",
      "--nproc_per_node=4",
      { ...twoNodes, WORLD_SIZE: 8 },
    ],
  ])("and %s is node 1 of 2", async ([, options, job]) => {
    const { topology } = await planFor(`torchrun --nnodes=2 ${options} x.py`, { job });
    expect(topology).toMatchObject({
      elastic: false,
      nodeRank: { value: 1 },
      nodeCount: { value: 2 },
    });
  });

  test.for([
    ["--standalone", elasticJob("c10d", "fit-worker-0:400")],
    ["--nnodes=1 --nproc_per_node=2", { ...twoNodes, RANK: 0 }],
  ])("is refused if each node would train alone: %s", async ([options, job]) => {
    await expect(planFor(`torchrun ${options} x.py`, { job })).rejects.toThrow(
      "node count is both 1",
    );
  });
});

describe("torchrun's endpoint", () => {
  test.for(["localhost:0", "127.0.0.1:0", "[::1]:0", "head:0"])(
    "%s gives way to the master",
    async (endpoint) => {
      const plan = await planFor(`torchrun --rdzv-backend c10d --rdzv-endpoint ${endpoint} x.py`, {
        env: inPod,
      });
      expect(plan.line).toContain("--rdzv_endpoint=head:29500");
      expect(plan.argv).not.toContain(endpoint);
      expect(plan.said).toContain(`head:29500 replaces ${endpoint}`);
    },
  );

  test("keeps port 0 on one node", async () => {
    const line = "torchrun --rdzv_backend c10d --rdzv_endpoint=localhost:0 x.py";
    expect((await planFor(line, { job: {} })).argv).toContain("--rdzv_endpoint=localhost:0");
  });

  test.for([
    ["torchrun --rdzv_backend c10d", "--rdzv_endpoint=localhost:4100"],
    ["torchrun", "--master_addr=127.0.0.1"],
    ["accelerate launch", "--main_process_ip=localhost"],
    ["deepspeed", "--master_addr=localhost"],
  ])("%s %s hides the job's master", async ([program, option]) => {
    const fix = "fix: remove that option, so that head (MASTER_ADDR) is used";
    const line = `${program} ${option} x.py`;
    expect((await planFor(line)).said).toContain(fix);
    await expect(planFor(line, { env: inPod })).rejects.toThrow(fix);
    expect((await planFor(line, { env: { MASTER_ADDR: "127.0.0.1" } })).said).not.toContain("fix:");
    expect((await planFor(`${program} x.py`, { env: inPod })).env.MASTER_ADDR).toBe("head");
  });

  const etcd = "--rdzv_backend etcd-v2 --rdzv_endpoint store:2379 x.py";

  test("of etcd is no node, and stays on the line", async () => {
    const { env, line, container } = await planFor(`torchrun --nnodes 2 ${etcd}`);
    expect(env).toMatchObject({ MASTER_ADDR: "head", MASTER_PORT: "29500" });
    expect(line).toBe(`torchrun --node_rank=1 --nproc_per_node=4 --nnodes 2 ${etcd}`);
    const typed = (await container.readContext()).command.line;
    expect(withMasterAddress(typed, { masterAddr: "192.0.2.7", masterPort: 1 })).toEqual(typed);
  });

  test("of etcd may come from its variable", async () => {
    const env = { PET_RDZV_BACKEND: "etcd", PET_RDZV_ENDPOINT: "store:2379" };
    const plan = await planFor("x.py", { env });
    expect(plan.env.MASTER_PORT).toBe("29500");
    expect(plan.line).not.toContain("rdzv_endpoint");
  });

  test("of etcd is all that an elastic job needs", async () => {
    expect((await planFor(`torchrun --nnodes 2:4 ${etcd}`, { job: {} })).env.MASTER_ADDR).toBe(
      "store",
    );
  });
});

describe("a command that is no launcher's line", () => {
  test("python with a script is one process on several devices", async () => {
    expect((await planFor("python3 -u x.py")).warnings).toMatch(
      /one process on a node with 4 devices[^]*with x.py itself, which starts 4/,
    );
    const followed = await planFor("x.py");
    expect([followed.warnings, followed.processesPerNode.value]).toEqual(["", 4]);
    expect((await planFor("python3 x.py", { gpus: 1 })).warnings).toBe("");
  });

  test("is not summed up as several processes", async () => {
    const cwd = folder({ ...nvidiaSmi(4), "bin/python": "#!/bin/sh\n", "x.py": "" });
    const env = { PATH: `${cwd}/bin:${SYSTEM_PATH}`, TRAINAGENT_ACCELERATOR: "auto" };
    const { stderr } = await runAgent(["--skip-check=all", "python", "x.py"], { cwd, env });
    expect(stderr).toContain("one command with NPROC_PER_NODE=4");
    expect(stderr).not.toContain("4 processes");
  });
});

describe("NAME=value before the command", () => {
  const line = "LEVEL=a=b CUDA_VISIBLE_DEVICES=2,3 torchrun x.py";

  test.for([[line.split(" ")], [["--command", line]]])(
    "%j is applied and completed",
    async ([args]) => {
      const plan = await planFor(args, { env: { LEVEL: "old" } });
      expect(plan.env.LEVEL).toBe("a=b");
      expect(plan.line).toMatch(/^torchrun --nnodes=2 .*--nproc_per_node=2 x.py$/);
    },
  );

  test("a setting keeps its shell only if it needs one", async () => {
    const text = "A=$B torchrun x.py";
    expect((await planFor(["--command", text])).argv).toEqual(["/bin/sh", "-c", text]);
    expect(await planFor(["--command", "A='1 2' ls"])).toMatchObject({
      argv: ["ls"],
      env: { A: "1 2" },
    });
  });

  test("a setting whose line contradicts the job is refused", async () => {
    await expect(planFor(["--command", "A=1 torchrun --standalone x.py"])).rejects.toThrow(
      "--standalone",
    );
  });

  test("wins over the env script in a real run", async () => {
    const cwd = folder({ "set.sh": "export A=script B=script" });
    const args = ["--env-script", "set.sh", "A=typed", "printenv", "A", "B"];
    expect((await runAgent(args, { cwd })).stdout).toBe("typed\nscript\n");
  });
});

describe("deepspeed", () => {
  test("--include localhost picks every node's devices", async () => {
    const line = "deepspeed --include localhost:1,2 x.py";
    expect((await planFor(line)).env).toMatchObject({ NNODES: "2", CUDA_VISIBLE_DEVICES: "1,2" });
    expect((await planFor(line, { job: { MASTER_ADDR: "head" } })).env.NNODES).toBe("1");
  });

  test("a hostfile is told to be empty or uneven", async () => {
    const withHosts = (h) => planFor("deepspeed -H ROOT/h x.py", { files: { h } });
    await expect(withHosts("# none\n")).rejects.toThrow(/is empty[^]*remove that option/);
    await expect(withHosts("a slots=4\nb slots=3")).rejects.toThrow(
      /same number of processes[^]*every host slots=3/,
    );
    expect((await withHosts("a slots=3\nb slots=3")).processesPerNode.value).toBe(3);
  });

  const files = { ".deepspeed_env": "# net\nNCCL_SOCKET_IFNAME=fab7\nA='x y'\nRANK=0\n" };

  test(".deepspeed_env reaches the workers and the checks", async () => {
    const { env, container } = await planFor("deepspeed x.py", { files });
    expect(env).toMatchObject({ NCCL_SOCKET_IFNAME: "fab7", A: "x y", RANK: "1" });
    expect(env.PYTHONPATH.split(":").at(-1)).toBe(process.cwd());
    expect((await container.input()).nccl.variables.get("NCCL_SOCKET_IFNAME").value).toBe("fab7");
  });

  test("the working folder's file wins over the home folder's, and DS_ENV_FILE names another", async () => {
    const cwd = folder({
      ".deepspeed_env": "A=here",
      other: "A=other",
      "home/.deepspeed_env": "A=home\nB=home",
    });
    const envWith = async (more) => {
      const env = { ...twoNodes, HOME: `${cwd}/home`, ...more };
      const args = ["print-config", "--json", "deepspeed", "x.py"];
      return JSON.parse((await runAgent(args, { cwd, env })).stdout).env;
    };
    expect(await envWith({})).toMatchObject({ A: "here", B: "home" });
    expect(await envWith({ DS_ENV_FILE: "other" })).toMatchObject({ A: "other" });
  });

  test.for([
    ["deepspeed x.py", { job: {} }],
    ["deepspeed x.py", { env: { DS_ENV_FILE: "/dev/null" } }],
    ["deepspeed --no_ssh x.py", {}],
    ["torchrun x.py", {}],
  ])("%s with %j does not read it", async ([line, container]) => {
    expect((await planFor(line, { files, ...container })).env).not.toHaveProperty("A");
  });

  test.for([
    ["A=new\nACCELERATE_USE_DEEPSPEED=true", {}, "whole environment"],
    ["A=new\nnot a variable", {}, "line 2"],
    ["A=$A:/lib", {}, "needs a shell"],
    ["A=new", { A: "old" }, "another value"],
  ])("%j only warns", async ([text, env, why]) => {
    const plan = await planFor("deepspeed x.py", { env, files: { ".deepspeed_env": text } });
    expect(plan.env.A).toBe(env.A);
    expect(plan.warnings).toContain(why);
  });
});

describe("accelerate", () => {
  test("a missing file can be left out", async () => {
    await expect(planFor("accelerate launch --config_file no.yaml x.py")).rejects.toThrow(
      "without --config_file, trainagent writes the file itself",
    );
    expect((await planFor("accelerate launch x.py")).files.accelerate.text).toContain(
      "num_processes: 8",
    );
  });

  test("a repeated key counts as PyYAML counts it", async () => {
    const { files } = await withTemplate("debug: true\nmixed_precision: bf16\ndebug: false");
    expect(load(files.accelerate.text).debug).toBe(false);
  });

  test("--num_processes counts all nodes", async () => {
    const warningsWith = async (count) =>
      (await planFor(`accelerate launch --num_processes ${count} x.py`)).warnings;
    expect(await warningsWith(4)).toMatch(/only 2 of its 4 devices\n.*make it 8$/);
    expect(await warningsWith(8)).toBe("");
  });

  const withSizes = (sizes) => {
    const keys = Object.entries(sizes).map(
      ([name, size]) => `parallelism_config_${name}_size: ${size}`,
    );
    return withTemplate(`distributed_type: FSDP\nparallelism_config: {${keys.join(", ")}}`);
  };

  test.for([
    [{ tp: 2 }, "dp_shard", 4],
    [{ dp_shard: 2, cp: 2 }, "dp_replicate", 2],
    [{ dp_shard: 16 }, "dp_shard", 8],
  ])("the sizes %j need %s to be %i", async ([sizes, name, size]) => {
    expect((await withSizes(sizes)).warnings).toMatch(
      new RegExp(`num_processes is 8[^]*_${name}_size in \\S+ to ${size}$`),
    );
    expect((await withSizes({ ...sizes, [name]: size })).warnings).toBe("");
  });

  test.for([{ tp: 1 }, { sp: 2 }])("the sizes %j fit any job", async (sizes) => {
    expect((await withSizes(sizes)).warnings).toBe("");
  });

  test("nossh runs as standard", async () => {
    const plan = await planFor(
      "accelerate launch --use_deepspeed --deepspeed_multinode_launcher nossh x.py",
    );
    expect(plan.line).not.toContain("nossh");
    expect(plan.files.accelerate.text).toContain("deepspeed_multinode_launcher: standard");
  });

  const withFilter = (keys, container?) =>
    withTemplate(
      `distributed_type: DEEPSPEED\nnum_machines: 2\nnum_processes: 8\ndeepspeed_config: {${keys}}`,
      container,
    );

  test.for([
    ["deepspeed_inclusion_filter: 'a:2,3@b:2,3'", "2,3"],
    ["deepspeed_inclusion_filter: 'node-1:0,3@node-0:1,2'", "0,3"],
    ["deepspeed_inclusion_filter: 'localhost:0,1'", "0,1"],
    [
      "deepspeed_exclusion_filter: 'localhost:0,2', deepspeed_inclusion_filter: 'localhost:0'",
      "1,3",
    ],
  ])("%s leaves %s", async ([keys, ids]) => {
    const { env, files, warnings } = await withFilter(keys);
    expect([env.CUDA_VISIBLE_DEVICES, warnings]).toEqual([ids, ""]);
    expect(load(files.accelerate.text).num_processes).toBe(4);
  });

  test("a filter follows the names of the template's hostfile", async () => {
    const hostfile = `${folder({ h: "a slots=4\nb slots=4" })}/h`;
    const keys = `deepspeed_hostfile: ${hostfile}, deepspeed_inclusion_filter: 'b:3@a:0'`;
    expect((await withFilter(keys)).env.CUDA_VISIBLE_DEVICES).toBe("3");
  });

  test.for([
    ["deepspeed_inclusion_filter: 'a:0@b:1'", {}, /not this job's nodes/],
    ["deepspeed_exclusion_filter: node-0", {}, /a whole node/],
    ["deepspeed_exclusion_filter: 'node-1:0'", {}, /same number of processes/],
    [
      "deepspeed_inclusion_filter: 'localhost:0'",
      { options: "--num_processes 8 " },
      /remove accelerate --num_processes/,
    ],
    ["deepspeed_inclusion_filter: 'localhost:0'", { job: { NNODES: 1 } }, /^$/],
    ["deepspeed_inclusion_filter: 'localhost:0', deepspeed_multinode_launcher: standard", {}, /^$/],
  ])("%s with %j is not followed", async ([keys, container, why]) => {
    const { processesPerNode, warnings } = await withFilter(keys, container);
    expect(processesPerNode.value).toBe(4);
    expect(warnings).toMatch(why);
  });
});

describe("a node without a known maker's devices", () => {
  const FSDP = "distributed_type: FSDP\nuse_cpu: false";

  test.for([
    [FSDP, { files: { "dev/cambricon_dev0": "" } }],
    [FSDP, { files: { "dev/dri/renderD128": "" } }],
    [FSDP, { env: { MUSA_VISIBLE_DEVICES: "0" } }],
    ["debug: false", { files: { "dev/accel/accel0": "" }, env: { HABANA_LOGS: "/log" } }],
  ])(
    "%j with %j is not held to the CPU, unless that is asked for",
    async ([text, { env, files }]) => {
      expect(
        (await withTemplate(text, { gpus: 0, env, files })).env.ACCELERATE_USE_CPU,
      ).toBeUndefined();
      const asked = { gpus: 0, files, env: { ...env, TRAINAGENT_ACCELERATOR: "cpu" } };
      expect((await withTemplate(text, asked)).env.ACCELERATE_USE_CPU).toBe("true");
    },
  );

  test("without any sign runs on CPUs, and says how to prevent that", async () => {
    const plan = await withTemplate(FSDP, { gpus: 0 });
    expect(plan.env.ACCELERATE_USE_CPU).toBe("true");
    expect(plan.warnings).toContain("set ACCELERATE_USE_CPU=false");
    const followed = await withTemplate(FSDP, { gpus: 0, env: { ACCELERATE_USE_CPU: "false" } });
    expect([followed.env.ACCELERATE_USE_CPU, followed.warnings]).toEqual(["false", ""]);
  });

  test("a display adapter does not take a plain job off the CPU", async () => {
    const plan = await withTemplate("debug: false", { gpus: 0, files: { "dev/dri/card0": "" } });
    expect(plan.env.ACCELERATE_USE_CPU).toBe("true");
  });
});

test.for([
  ["2.1.2+cu118", "1"],
  ["2.2.0a0", undefined],
  ["2.10.0", undefined],
])(
  "--launcher direct with PyTorch %s sets NCCL_ASYNC_ERROR_HANDLING to %s",
  async ([version, value]) => {
    const files = {
      "bin/python3.9": "#!/bin/sh\n",
      [`lib/python3.9/site-packages/torch-${version}.dist-info/METADATA`]: "",
    };
    const { env } = await planFor("--launcher direct x.py", {
      files,
      env: { PYTHON_EXEC: "python3.9" },
    });
    expect(env.NCCL_ASYNC_ERROR_HANDLING).toBe(value);
  },
);

describe("the agent's own files", () => {
  test.for([2, 4, 6])("WORLD_SIZE=%i may count nodes beside LOCAL_WORLD_SIZE=4", async (nodes) => {
    const container = { env: { WORLD_SIZE: nodes }, files: { e: "LOCAL_WORLD_SIZE=4" } };
    await expect(planFor("--dotenv ROOT/e x.py", container)).rejects.toThrow(
      `set --nodes ${nodes}`,
    );
    const followed = await planFor(`--nodes ${nodes} --dotenv ROOT/e x.py`, container);
    expect(followed.topology.nodeCount.value).toBe(nodes);
  });

  test.for([
    ["A=~/data", /a ~ that is not expanded; --env-script/],
    ["A=/lib:~ada/lib", /a ~ that is not expanded; --env-script/],
    ['A="~/data"', /write the whole path/],
    ["A=~=1.2\nB=x~/y", /^$/],
  ])("a ~ in %j", async ([e, expected]) => {
    expect((await planFor("--dotenv ROOT/e x.py", { files: { e } })).warnings).toMatch(expected);
  });

  test("--env-script expands the ~", async () => {
    const options = { cwd: folder({ e: "export A=~/data" }), env: { HOME: "/home/ada" } };
    expect((await runAgent(["--env-script=e", "printenv", "A"], options)).stdout).toBe(
      "/home/ada/data\n",
    );
  });

  test("a repeated setting is named", async () => {
    const files = { c: "grace: 1m\nhold: no\ngrace: 2m" };
    await expect(planFor("--config ROOT/c x.py", { files })).rejects.toThrow("keep one grace");
  });
});
