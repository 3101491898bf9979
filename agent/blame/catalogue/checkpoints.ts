// Saving and loading models.
import type { Signature } from "./signature.ts";

export const CHECKPOINTS: readonly Signature[] = [
  {
    id: "checkpoint-corrupt",
    category: "storage",
    // The three operands are the first bytes of a Git LFS pointer, a web page and JSON.
    pattern:
      /PytorchStreamReader failed (reading|locating)|Error while deserializing header|MetadataIncompleteBuffer|HeaderTooLarge|invalid load key|unexpected EOF, expected \d+ more bytes|Invalid magic number; corrupt file|Unsupported operand (118|60|123)\b/,
    raisedIn: {
      frame: /torch\/serialization\.py", line \d+, in load$/,
      error: /^(EOFError|OSError: \[Errno 22\] Invalid argument)$/,
    },
    sample:
      "RuntimeError: PytorchStreamReader failed reading zip archive: failed finding central directory",
    meaning:
      "a checkpoint is cut short or is not what its name says, as after an interrupted save or download",
    fix: "resume from the one before, or download it again; a tiny file may be a Git LFS pointer",
    isPermanent: true,
  },
  {
    id: "weights-only",
    category: "config",
    pattern: /Weights only load failed|upgrade torch to at least v2\.6/,
    sample: "_pickle.UnpicklingError: Weights only load failed.",
    meaning:
      "torch.load refuses a file that holds more than tensors, or this PyTorch is too old to load it safely",
    fix: "for a file that you trust, use weights_only=False or add_safe_globals; otherwise use safetensors",
    isPermanent: true,
  },
  {
    id: "checkpoint-incomplete",
    category: "storage",
    pattern:
      /Can't find a valid checkpoint at|No valid checkpoint found in|No such file or directory: '[^']*(trainer_state\.json|_states\.pt|\.distcp|\/\.metadata|\/latest)'|len\(self\.ckpt_list\) > 0/,
    sample: "ValueError: Can't find a valid checkpoint at out/checkpoint-8",
    meaning: "the checkpoint to resume from is missing, or lacks some of its files on this node",
    fix: "resume from a whole checkpoint, on a volume that all nodes share",
  },
  {
    id: "checkpoint-world-size",
    category: "config",
    pattern:
      /automatic adjustment of ZeRO's optimizer state partitioning|checkpoint being loaded used a DP world size/i,
    sample: "ZeRORuntimeException: The checkpoint being loaded used a DP world size of 4",
    meaning: "the checkpoint was sharded for another number of ranks",
    fix: "resume with that number, or convert it to a universal checkpoint",
    isPermanent: true,
  },
  {
    id: "checkpoint-mismatch",
    category: "config",
    pattern:
      /(Missing|Unexpected) key\(s\) in state_dict|size mismatch for \S+: copying a param|Missing key in checkpoint state_dict|loaded state dict (contains a parameter group|has a different number)|Trying to set a tensor of shape|checkpoint contains only the model/,
    sample:
      'RuntimeError: Error(s) in loading state_dict for Net:\n\tMissing key(s) in state_dict: "a".',
    meaning: "the checkpoint does not fit the model or the optimizer that the script built",
    fix: "use the settings that it was saved with, or load only the weights that fit",
    isPermanent: true,
  },
  {
    id: "tied-weights",
    category: "code",
    pattern: /Some tensors share memory|contained shared tensors|save a non contiguous tensor/,
    sample: "RuntimeError: Some tensors share memory",
    meaning: "safetensors can't save tensors that share memory or are not contiguous",
    fix: "save with safetensors' save_model, make the tensors contiguous, or turn safe serialization off",
    isPermanent: true,
  },
];
