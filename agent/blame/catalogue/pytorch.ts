// Autograd, DDP, FSDP, tensors and the compiler.
import type { Signature } from "./signature.ts";

export const PYTORCH: readonly Signature[] = [
  {
    id: "graph-changed",
    category: "code",
    pattern: /training graph has changed in this iteration/,
    sample: "RuntimeError: Your training graph has changed in this iteration",
    meaning:
      "this step used other parameters than the first one, as when a batch skips a branch, and static_graph forbids that",
    fix: "replace static_graph=True with find_unused_parameters=True, or let every batch use every branch",
  },
  {
    id: "unused-outputs",
    category: "code",
    pattern: /Since `find_unused_parameters=True` is enabled/,
    sample:
      "RuntimeError: Expected to have finished reduction in the prior iteration. Since `find_unused_parameters=True` is enabled, this",
    meaning:
      "DDP waits for gradients of an output that the loss does not use, or of a forward pass that had no backward pass",
    fix: "detach the outputs that the loss does not use, and run other forward passes under torch.no_grad()",
    isPermanent: true,
  },
  {
    id: "unused-parameters",
    category: "code",
    pattern:
      /Expected to have finished reduction in the prior iteration|parameters that were not used in producing the loss/,
    sample: "RuntimeError: Expected to have finished reduction in the prior iteration",
    meaning: "some parameters got no gradient, and DDP waits for all of them",
    fix: "freeze the unused parameters, or set find_unused_parameters=True",
    isPermanent: true,
  },
  {
    id: "ready-twice",
    category: "code",
    pattern: /mark a variable ready only once|marked as ready twice|has already been reduced/,
    sample: "RuntimeError: Expected to mark a variable ready only once.",
    meaning:
      "a parameter got its gradient twice in one step, usually under reentrant activation checkpointing",
    fix: "checkpoint with use_reentrant=False, and turn find_unused_parameters off",
    isPermanent: true,
  },
  {
    id: "no-gradient",
    category: "code",
    pattern:
      /does not require grad and does not have a grad_fn|optimizer got an empty parameter list|doesn't have any parameter that requires a gradient|No inf checks were recorded/,
    sample: "RuntimeError: element 0 of tensors does not require grad and does not have a grad_fn",
    meaning: "the loss depends on no parameter that is trained",
    fix: "check what is frozen or detached; with adapters and checkpointing, call enable_input_require_grads()",
    isPermanent: true,
  },
  {
    id: "in-place",
    category: "code",
    pattern:
      /modified by an inplace operation|used in an in-place operation|is being modified inplace/,
    sample: "RuntimeError: a tensor has been modified by an inplace operation",
    meaning: "a tensor that the backward pass needs was changed in place",
    fix: "find it with torch.autograd.set_detect_anomaly(True); with two forward passes under DDP, set broadcast_buffers=False",
    isPermanent: true,
  },
  {
    id: "backward-twice",
    category: "code",
    pattern: /backward through the graph a second time/,
    sample: "RuntimeError: Trying to backward through the graph a second time",
    meaning: "the backward pass reached a graph that an earlier one had freed",
    fix: "detach what you carry from step to step",
    isPermanent: true,
  },
  {
    id: "recompute-differs",
    category: "code",
    pattern:
      /Recomputed values for the following tensors|different number of tensors was saved during/,
    sample: "CheckpointError: Recomputed values for the following tensors have different metadata",
    meaning: "a checkpointed block did something else when it was run again for the backward pass",
    fix: "turn the model's cache off, and remove what varies from the block; under ZeRO-3, try use_reentrant=True",
  },
  {
    id: "fp16-gradients",
    category: "config",
    pattern:
      /Attempting to unscale FP16 gradients|_amp_foreach_non_finite_check_and_unscale\w*" not implemented/,
    sample: "ValueError: Attempting to unscale FP16 gradients.",
    meaning: "mixed precision needs the trained weights in fp32, but they are in half precision",
    fix: "keep the trained parameters in fp32, or train in bf16 without a gradient scaler",
    isPermanent: true,
  },
  {
    id: "fsdp-wrapping",
    category: "config",
    pattern:
      /Must flatten tensors (with uniform|on the same device)|Cannot flatten integer dtype|requires uniform `requires_grad`|FSDP expects uniform|Could not find the transformer layer class|mixed torch\.Tensor and DTensor/,
    sample: "ValueError: Cannot flatten integer dtype tensors",
    meaning:
      "FSDP can't shard the model as it is wrapped: its parameters differ in kind, or a layer is not found",
    fix: "give a unit's parameters one dtype, set use_orig_params=True, and check the wrap policy",
    isPermanent: true,
  },
  {
    id: "device-mismatch",
    category: "code",
    pattern:
      /Expected all tensors to be on the same device|should be either on cpu or on the same device|can't convert \S+ device type tensor to numpy|Input type \(torch\.(cuda\.)?(\w+)\) and weight type \(torch\.(cuda\.)?\2\)|Expected a '\w+' device type for generator|module must have its parameters and buffers on device/,
    sample: "RuntimeError: Expected all tensors to be on the same device, but found cuda:1 and cpu",
    meaning: "an operation got tensors that are on different devices, or on the wrong one",
    fix: "move the inputs and every module to the device of LOCAL_RANK, and load checkpoints with map_location",
    isPermanent: true,
  },
  {
    id: "meta-tensor",
    category: "code",
    pattern: /Cannot copy out of meta tensor/,
    sample: "NotImplementedError: Cannot copy out of meta tensor; no data!",
    meaning:
      "a weight was never given values: the checkpoint lacks it, or device_map has offloaded it",
    fix: "look above for weights that were not loaded; load without device_map, or use to_empty() and initialize them",
    isPermanent: true,
  },
  {
    id: "dtype-mismatch",
    category: "code",
    pattern:
      /[Ee]xpected (scalar type|dtype|m\w+ and m\w+ to have the same dtype)|must have the same dtype|Input type \(.*\) and (weight|bias) type|Found dtype \w+ but expected|not implemented for '\w+'|only support fp16 and bf16|to have the same dtype, but got|can't be cast to the desired output type|unsupported ScalarType|to have one of the following scalar types|dtypes match/,
    sample: "RuntimeError: expected scalar type Half but found Float",
    meaning: "an operation got a tensor of a type that it does not take",
    fix: "cast the inputs to the model's type, or run the step under autocast",
    isPermanent: true,
  },
  {
    id: "not-finite",
    category: "unknown",
    pattern:
      /\bloss(es)?\b.{0,12}\b(is|became|was|=) ?(infinite|nan|inf\b)|(found|detected) (NaN|Inf)\b|\bNaN (detected|found|loss)|(training has|model) diverged|returned nan values|contains? (either )?`?(inf|nan)\b|matrix contains invalid numeric entries|is non-finite|Unexpected result (nan|inf)|but found invalid values|cannot convert float NaN/i,
    sample: "FloatingPointError: Loss is nan, stopping training",
    meaning: "the loss, a gradient or an output is NaN or infinite",
    fix: "if it recurs at the same step, check that batch, the learning rate and fp16; if only on one machine, check its devices",
  },
  {
    id: "allocator-mismatch",
    category: "code",
    pattern: /Trying to free a pointer not allocated here/,
    sample: "what():  Trying to free a pointer not allocated here",
    meaning:
      "a pluggable allocator was asked to free memory that is not its own, as with vLLM's sleep mode at exit",
    fix: "see whether the training had already finished; turn sleep mode off, or upgrade the package that brings the allocator",
    isPermanent: true,
  },
  {
    id: "wrapped-attribute",
    category: "code",
    pattern: /'(Distributed)?DataParallel' object has no attribute/,
    sample: "AttributeError: 'DistributedDataParallel' object has no attribute 'config'",
    meaning: "the script asks DDP's wrapper for something of the model inside it",
    fix: "use model.module, or accelerator.unwrap_model(model)",
    isPermanent: true,
  },
  {
    id: "compile-failed",
    category: "code",
    pattern:
      /BackendCompilerFailed|InductorError|torch\._dynamo\.exc\.|CompilationError|CppCompileError|LoweringException/,
    sample: "torch._dynamo.exc.Unsupported: a call can't be traced",
    meaning: "torch.compile or Triton could not compile a part of the model",
    fix: "run with TORCH_COMPILE_DISABLE=1 to see whether the model itself works; check that Triton's version fits PyTorch's",
    isGeneral: true,
  },
];
