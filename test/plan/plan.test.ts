import { load } from "js-yaml";
import { describe, expect, test } from "vitest";
import { inContainer, twoNodes } from "../support/container.ts";
import { HEALTHY_ROW, npuSmi, nvidiaSmi, smiTable } from "../support/tools.ts";

const planFor = (line, { env, files } = {}) =>
  inContainer(line.split(" "), {
    env: { ...twoNodes, ...env },
    files: { ...nvidiaSmi(8), ...files },
  }).plan();
const commandFor = async (line, container?) => (await planFor(line, container)).argv.join(" ");

describe("torchrun", () => {
  const place = "--nnodes=2 --node_rank=1";
  const master = "--master_addr=head --master_port=29500";

  test.for([
    ["--launcher torchrun x.py -m 1", `torchrun ${place} ${master} --nproc_per_node=8 x.py -m 1`],
    [
      "torchrun --nproc-per-node 2 -m pkg.train",
      `torchrun ${place} ${master} --nproc-per-node 2 -m pkg.train`,
    ],
    [
      "python3 -u -m torch.distributed.run --newer-switch x.py",
      `python3 -u -m torch.distributed.run ${place} ${master} --nproc_per_node=8 --newer-switch x.py`,
    ],
    [
      "torchrun --rdzv_backend c10d x.py",
      `torchrun ${place} --rdzv_endpoint=head:29500 --nproc_per_node=8 --rdzv_backend c10d x.py`,
    ],
    [
      "torchrun --nnodes 1:4 --rdzv_backend=c10d --rdzv_endpoint=head x.py",
      "torchrun --nproc_per_node=8 --nnodes 1:4 --rdzv_backend=c10d --rdzv_endpoint=head x.py",
    ],
    [
      "torchrun --nnodes=2:2 x.py",
      `torchrun --node_rank=1 ${master} --nproc_per_node=8 --nnodes=2:2 x.py`,
    ],
    ["torchrun --nproc_per_node=gpu x.py", `torchrun ${place} ${master} --nproc_per_node=gpu x.py`],
    [
      "--processes-per-node 2 torchrun --nproc_per_node=gpu x.py",
      `torchrun ${place} ${master} --nproc_per_node=2 x.py`,
    ],
    [
      "python -mtorch.distributed.run x.py",
      `python -mtorch.distributed.run ${place} ${master} --nproc_per_node=8 x.py`,
    ],
    ["torchrun --help", "torchrun --help"],
  ])("%s", async ([line, expected]) => {
    expect(await commandFor(line)).toBe(expected);
  });
});

describe("the child's environment", () => {
  test("has the job and torchrun's twins", async () => {
    const job = {
      NNODES: "2",
      NODE_RANK: "1",
      NPROC_PER_NODE: "8",
      MASTER_ADDR: "head",
      MASTER_PORT: "29500",
    };
    const twins = Object.fromEntries(
      Object.entries(job).map(([name, value]) => [`PET_${name}`, value]),
    );
    expect((await planFor("./run.sh", { env: { PYTHONUNBUFFERED: 0 } })).env).toMatchObject({
      ...job,
      ...twins,
      PYTHONUNBUFFERED: "1",
      TRAINAGENT_ATTEMPT: "0",
      TRAINAGENT_HOSTFILE: "/work/hostfile",
      TRAINAGENT_ACCELERATE_FILE: "/work/vjacc.yaml",
    });
  });

  test("of an elastic job keeps its range, and has no world yet", async () => {
    const env = { PET_NNODES: "2:4", PET_RDZV_BACKEND: "c10d", PET_RDZV_ENDPOINT: "head:400" };
    const plan = await inContainer(["./run.sh"], { env }).plan();
    expect(plan.env).toMatchObject({ ...env, NNODES: "2:4", MASTER_ADDR: "head" });
    expect(plan.env).not.toHaveProperty("WORLD_SIZE");
  });

  test("has RANK and WORLD_SIZE only for a once-per-node command, where the platform set neither", async () => {
    const envOf = async (command, env) =>
      (
        await inContainer(["--nodes", "2", "--node-rank", "1", "--master-addr", "head", command], {
          env,
        }).plan()
      ).env;
    expect(await envOf("./run.sh", {})).toMatchObject({ RANK: "1", WORLD_SIZE: "2" });
    expect(await envOf("x.py", {})).not.toHaveProperty("RANK");
    expect(await envOf("./run.sh", { WORLD_SIZE: 16 })).toMatchObject({ WORLD_SIZE: "16" });
  });
});

describe("vjacc.yaml", () => {
  async function written(
    text,
    { line = "accelerate launch --config_file ROOT/t.yaml x.py", env, files } = {},
  ) {
    const plan = await planFor(line, { env, files: { "t.yaml": text, ...files } });
    return { ...plan, keys: load(plan.files.accelerate.text) };
  }
  const place = {
    machine_rank: 1,
    num_machines: 2,
    num_processes: 16,
    main_process_ip: "head",
    main_process_port: 29500,
    rdzv_backend: "static",
  };

  test("keeps every other key, and logs what it replaces", async () => {
    const { keys, notes, argv } = await written(
      "distributed_type: FSDP\nmachine_rank: 0\nfsdp_config: {fsdp_version: 2}\ntpu_env: []",
    );
    expect(keys).toEqual({
      ...place,
      distributed_type: "FSDP",
      fsdp_config: { fsdp_version: 2 },
      tpu_env: [],
    });
    expect(notes.map(({ text }) => text)).toEqual([
      expect.stringMatching(/^machine_rank: 1 replaces 0 of /),
    ]);
    expect(argv).toEqual(["accelerate", "launch", "--config_file", "/work/vjacc.yaml", "x.py"]);
  });

  test("reads a bare no as accelerate means it, and replaces placeholders", async () => {
    const text =
      "\ufeff---\r\ndistributed_type: multi_gpu\r\nmixed_precision: no\r\nuse_cpu: no\r\nmachine_rank: ${RANK}\r\n";
    const { keys, files } = await written(text);
    expect(keys).toEqual({
      ...place,
      distributed_type: "MULTI_GPU",
      mixed_precision: "no",
      use_cpu: false,
    });
    expect(files.accelerate.text).toContain("mixed_precision: 'no'");
  });

  test("keeps DeepSpeed from using ssh", async () => {
    const { keys } = await written(
      "distributed_type: DEEPSPEED\ndeepspeed_config: {zero_stage: 3, deepspeed_multinode_launcher: pdsh}",
    );
    expect(keys.deepspeed_config).toEqual({
      zero_stage: 3,
      deepspeed_multinode_launcher: "standard",
    });
    const fromLine = await written("", { line: "accelerate launch --use_deepspeed x.py" });
    expect(fromLine.keys.deepspeed_config).toEqual({ deepspeed_multinode_launcher: "standard" });
  });

  test("without a template fits the node's devices", async () => {
    const line = "--launcher accelerate x.py";
    expect((await written("", { line })).keys).toMatchObject({
      ...place,
      distributed_type: "MULTI_GPU",
      use_cpu: false,
    });
    const onAscend = await written("", {
      line: `--accelerator ascend ${line}`,
      files: npuSmi(["OK", "OK"]),
    });
    expect(onAscend.keys).toMatchObject({ distributed_type: "MULTI_NPU", num_processes: 4 });
  });

  test("starts from accelerate's own default file, as accelerate would", async () => {
    const files = { ".cache/huggingface/accelerate/default_config.yaml": "distributed_type: FSDP" };
    expect(
      (await written("", { line: "accelerate launch x.py", files })).keys.distributed_type,
    ).toBe("FSDP");
  });

  test("makes --cpu one job", async () => {
    const { keys, env, argv } = await written("", { line: "accelerate launch --cpu x.py" });
    expect(keys).toMatchObject({ distributed_type: "MULTI_GPU", num_processes: 2 });
    expect(env.ACCELERATE_USE_CPU).toBe("true");
    expect(argv).not.toContain("--cpu");
  });

  test.for(["'NO'", "NO"])("refuses distributed_type: %s on several nodes", async (word) => {
    await expect(written(`distributed_type: ${word}`)).rejects.toThrow("would train alone");
  });

  test("honours gpu_ids", async () => {
    expect((await written("distributed_type: MULTI_GPU\ngpu_ids: ALL")).keys.gpu_ids).toBe("all");
    const { keys, processesPerNode } = await written("distributed_type: MULTI_GPU\ngpu_ids: 4,5");
    expect([keys.gpu_ids, keys.num_processes, processesPerNode.value]).toEqual(["4,5", 4, 2]);
  });

  test("gives way to a choice of fewer devices", async () => {
    const text = "distributed_type: MULTI_GPU\nnum_machines: 2\nnum_processes: 16";
    expect((await written(text, { env: { CUDA_VISIBLE_DEVICES: "4,5" } })).keys.num_processes).toBe(
      4,
    );
  });

  test("can't be named twice", async () => {
    const line = "--accelerate-config ROOT/t.yaml accelerate launch --config_file other.yaml x.py";
    await expect(written("", { line })).rejects.toThrow("name the template once");
  });
});

describe("deepspeed", () => {
  const installed = (version) => ({
    "bin/deepspeed": "#!/bin/sh\n",
    "bin/python": `#!/bin/sh\necho version ${version}`,
  });
  const meeting = "--node_rank=1 --master_addr=head --master_port=29500";
  async function worldOf(line, container) {
    const { argv } = await planFor(line, container);
    const encoded = argv
      .find((word) => word.startsWith("--world_info="))
      .slice("--world_info=".length);
    return JSON.parse(Buffer.from(encoded, "base64url").toString());
  }

  test.for(["0.14.5", "0.14.10", "0.19.6+das1"])(
    "%s gets the hostfile and --no_ssh",
    async (version) => {
      const { argv, files } = await planFor("deepspeed --no_local_rank x.py", {
        files: installed(version),
      });
      expect(argv.join(" ")).toBe(
        `deepspeed --hostfile=/work/hostfile --no_ssh ${meeting} --no_local_rank x.py`,
      );
      expect(files.hostfile.text).toBe("node-0 slots=8\nnode-1 slots=8\n");
    },
  );

  test.for(["0.14.4", "0.9.2"])("%s is started through its inner launcher", async (version) => {
    const line = await commandFor("deepspeed --num_gpus 2 --module pkg", {
      files: installed(version),
    });
    expect(line).toMatch(
      new RegExp(
        `/bin/python -u -m deepspeed.launcher.launch --world_info=\\S+ ${meeting} --module pkg$`,
      ),
    );
  });

  test.for([
    ["deepspeed x.py", { CUDA_VISIBLE_DEVICES: "4,5" }, [4, 5]],
    ["deepspeed --num_gpus 1 x.py", { CUDA_VISIBLE_DEVICES: "5,4" }, [5]],
    ["deepspeed x.py", { CUDA_VISIBLE_DEVICES: "GPU-3abc" }, ["GPU-3abc"]],
    ["deepspeed --include node-1:2,3@node-0:0,1 x.py", {}, [2, 3]],
    ["deepspeed --exclude localhost:0,1,2,3,4,5 x.py", {}, [6, 7]],
  ])("%s with %j uses the devices %j", async ([line, env, ids]) => {
    expect(await worldOf(line, { env, files: installed("0.19.6") })).toEqual({
      "node-0": ids,
      "node-1": ids,
    });
  });

  test("passes on HIP's ids, which count within ROCR's", async () => {
    const files = {
      ...installed("0.19.6"),
      ...smiTable("hy-smi", "DCU", Array(4).fill(HEALTHY_ROW)),
    };
    const env = { ROCR_VISIBLE_DEVICES: "2,3", HIP_VISIBLE_DEVICES: "1" };
    expect((await worldOf("--accelerator hygon deepspeed x.py", { env, files }))["node-1"]).toEqual(
      [1],
    );
  });

  test("a choice on the line replaces HIP's variable, which would win over CUDA's", async () => {
    const files = smiTable("hy-smi", "DCU", Array(4).fill(HEALTHY_ROW));
    const line = "--accelerator hygon accelerate launch --gpu_ids 3 x.py";
    const plan = await planFor(line, { env: { HIP_VISIBLE_DEVICES: "0,1,2,3" }, files });
    expect([plan.processesPerNode.value, plan.env.HIP_VISIBLE_DEVICES]).toEqual([1, "3"]);
  });

  test("a filter follows the names of the user's hostfile, and refuses others", async () => {
    const files = { h: "a slots=8\nb slots=8\n" };
    const world = await worldOf("deepspeed -H ROOT/h --include b:2,3@a:0,1 x.py", { files });
    expect(Object.values(world)[1]).toEqual([2, 3]);
    await expect(planFor("deepspeed --exclude typo:0 x.py")).rejects.toThrow("names typo");
  });

  test("a hostfile that is missing is refused, unless the agent writes it", async () => {
    await expect(planFor("deepspeed --hostfile ROOT/h x.py")).rejects.toThrow("would train alone");
    const { files } = await planFor("--hostfile-path ROOT/h deepspeed --hostfile ROOT/h x.py");
    expect(files.hostfile.path).toMatch(/\/h$/);
  });

  test("the user's own hostfile stays, and must fit the job", async () => {
    const line = "deepspeed -H ROOT/h x.py";
    const fitting = await planFor(line, { files: { h: "# ours\r\na slots=2\r\nb slots=2\r\n" } });
    expect([
      fitting.processesPerNode.value,
      fitting.argv.filter((word) => /hostfile|^-H/.test(word)),
    ]).toEqual([2, ["-H"]]);
    await expect(planFor(line, { files: { h: "a slots=2\n" } })).rejects.toThrow(
      "the node count is both 1",
    );
  });
});
