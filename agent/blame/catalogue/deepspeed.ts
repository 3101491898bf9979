// DeepSpeed, and Megatron's ways of splitting a model.
import type { Signature } from "./signature.ts";

export const DEEPSPEED: readonly Signature[] = [
  {
    id: "loss-scale",
    category: "config",
    pattern: /loss scale already at minimum|Minimum loss scale reached/i,
    sample: "Exception: Current loss scale already at minimum",
    meaning: "fp16 gradients overflowed at every loss scale",
    fix: "train in bf16, or lower the learning rate; check the data and the weights for NaN",
    isPermanent: true,
  },
  {
    id: "batch-size-settings",
    category: "config",
    pattern:
      /Check batch related parameters|DeepSpeed config values that mismatch|train_batch_size or train_micro_batch_size_per_gpu needs to be/,
    sample: "AssertionError: Check batch related parameters. 64 != 4 * 2 * 4",
    meaning:
      "DeepSpeed's settings contradict each other, the script's arguments or the number of ranks",
    fix: 'make train_batch_size the micro batch times the accumulation steps times the ranks, or use "auto" under the Trainer',
    isPermanent: true,
  },
  {
    id: "zero-settings",
    category: "config",
    pattern:
      /DeepSpeed Zero-3 is not compatible with|using ZeRO-Offload with a client provided optimizer|using an untested ZeRO Optimizer|no_sync context manager is incompatible with|validation errors? for DeepSpeed|cannot specify an optimizer in the config file and in the code|fp16 and bf16 modes cannot be simultaneously|bfloat16 and fp16 modes cannot be simultaneously/,
    sample: "ValueError: DeepSpeed Zero-3 is not compatible with passing a `device_map`.",
    meaning: "DeepSpeed refuses a setting, or its combination with the script's",
    fix: "change the setting that the message names, or the ZeRO stage",
    isPermanent: true,
  },
  {
    id: "zero-order",
    category: "code",
    pattern:
      /disagreement (on list \w+ )?between rank\d+ and rank\d+|'status': '(NOT_AVAILABLE|INFLIGHT)'|still have inflight params|Cannot partition a param in flight|tracing error at step/,
    sample: "RuntimeError: disagreement between rank0 and rank2",
    meaning:
      "ZeRO-3 lost track of the parameters: the modules ran in another order on some rank or step",
    fix: "run the same modules on every rank, and mark branching ones with set_z3_leaf_modules",
  },
  {
    id: "sharded-weight",
    category: "code",
    pattern:
      /'weight' must be 2-D|weight should have at least three dimensions|mat2 must be a matrix, got 1-D/,
    sample: "RuntimeError: 'weight' must be 2-D",
    meaning:
      "a weight was used while it was flat or empty, as it is under FSDP or ZeRO-3 outside the wrapped forward pass",
    fix: "call the wrapped model itself, or gather the parameters first",
    isPermanent: true,
  },
  {
    id: "parallel-sizes",
    category: "config",
    pattern:
      /(world.size|global.batch.size|num_\w*(layers|heads|query_groups|experts)|number of layers).{0,40}(is not|must be|should be) (divisible by|a multiple of)|Invalid parallel dims|Mesh should not be bigger than/i,
    sample: "RuntimeError: world_size (6) is not divisible by 4",
    meaning: "the parallel sizes don't divide the number of ranks, the batch or the model",
    fix: "choose tensor, pipeline and batch sizes that divide them",
    isPermanent: true,
  },
];
