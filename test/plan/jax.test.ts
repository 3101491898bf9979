import { expect, test } from "vitest";
import { inContainer, twoNodes } from "../support/container.ts";
import { nvidiaSmi } from "../support/tools.ts";

const SCRIPT = "python train.py";
const NONE = [undefined, undefined, undefined];

test.for([
  [SCRIPT, {}, ["head:29500", "2", "1"]],
  [SCRIPT, { MASTER_ADDR: "fd00::1" }, ["[fd00::1]:29500", "2", "1"]],
  [SCRIPT, { JAX_COORDINATOR_ADDRESS: "own:1", JAX_PROCESS_ID: 0 }, ["own:1", "2", "0"]],
  [SCRIPT, { JAX_COORDINATOR_PORT: 1234 }, [undefined, "2", "1"]],
  [SCRIPT, { TPU_WORKER_HOSTNAMES: "a,b" }, [undefined, "2", "1"]],
  [SCRIPT, { RANK: 0, WORLD_SIZE: 1 }, NONE],
  ["torchrun train.py", {}, NONE],
])("%s with %j gives JAX %j", async ([line, own, expected]) => {
  const { env } = await inContainer(line.split(" "), { env: { ...twoNodes, ...own } }).plan();
  expect([env.JAX_COORDINATOR_ADDRESS, env.JAX_NUM_PROCESSES, env.JAX_PROCESS_ID]).toEqual(
    expected,
  );
});

test.for([
  [{ SLURM_STEP_NODELIST: "a,b" }, "0,1,2,3"],
  [{ OMPI_MCA_orte_hnp_uri: "1.0", CUDA_VISIBLE_DEVICES: "2,3" }, "0,1"],
  [{ SLURM_STEP_NODELIST: "a,b", JAX_LOCAL_DEVICE_IDS: "1" }, "1"],
  [{}, undefined],
])("with %j, JAX's devices are %s", async ([own, ids]) => {
  const container = { env: { ...twoNodes, ...own }, files: nvidiaSmi(4) };
  const { env } = await inContainer(SCRIPT.split(" "), container).plan();
  expect(env.JAX_LOCAL_DEVICE_IDS).toBe(ids);
});
