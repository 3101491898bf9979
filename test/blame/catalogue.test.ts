import { expect, test } from "vitest";
import { lastError } from "../../agent/blame/error-lines.ts";
import {
  findSignature,
  matchGeneral,
  matchSignature,
  SIGNATURES,
} from "../../agent/blame/signatures.ts";

const familyOf = (text) => matchSignature(text.split("\n")) ?? matchGeneral(text.split("\n"));
const withPattern = SIGNATURES.filter(({ pattern }) => pattern);

test.for(withPattern.map(({ id, sample }) => [id, sample]))(
  "the sample of %s is matched by it and no earlier entry, also as an exception",
  ([id, sample]) => {
    expect(familyOf(sample)).toBe(id);
    const stderr = `Traceback (most recent call last):\n  File "a.py", line 1, in f\n${sample}\n`;
    expect(lastError({ stdout: "", stderr }, 0).signature).toBe(id);
  },
);

test("no id is used twice, and those of release 0.1 are all there", () => {
  const ids = SIGNATURES.map(({ id }) => id);
  expect([...new Set(ids)]).toEqual(ids);
  const released = `out-of-memory device-memory shared-memory disk-full port-in-use nccl-interface
    memlock gid-index mixed-link-layers shared-device device-fault device-lost illegal-access
    fabric-manager image-mismatch hccl-arguments chip-busy cann-environment gloo-interface
    rdma-retries rendezvous-timeout hccl-connect-timeout hccl-timeout collective-timeout peer-gone
    loader-stopped`;
  expect(ids).toEqual(expect.arrayContaining(released.split(/\s+/)));
});

test.for([
  "step 40 | loss 0.31 | nan iterations: 0 | loss scale: 1024",
  "loss is information that the model lacks",
  "loading /data/EI00061/part-4.bin",
  "Saving model checkpoint to out/checkpoint-500",
  "find_unused_parameters=True was specified in DDP constructor",
  // An entry could only say these again.
  "ValueError: bad sample 17",
  "AssertionError",
  "KeyError: 'labels'",
  "TypeError: 'NoneType' object is not subscriptable",
  "RuntimeError: mat1 and mat2 shapes cannot be multiplied (4x8 and 6x2)",
  "ConnectionResetError: [Errno 104] Connection reset by peer",
  // These have an entry's words, but not its cause.
  "OSError: [Errno 98] Address already in use",
  "ValueError: num_channels must be divisible by num_groups",
  "pyarrow.lib.ArrowInvalid: offset overflow while concatenating arrays",
  "RuntimeError: Error(s) in loading state_dict for Net:\n\tWhile copying the parameter named a",
  "ncclSystemError: System call failed\nLast error: Could not read the topology file",
  "torch.distributed.DistNetworkError: Transport endpoint is not connected",
])("%j has no family", (line) => {
  expect(familyOf(line)).toBe(null);
});

test.for([
  ["Error building extension 'fast': [Errno 116] Stale file handle", "stale-file"],
  ["OSError: [Errno 5] Input/output error\nOSError: image file is truncated", "io-error"],
  ["503 Server Error\nOSError: We couldn't connect to 'https://hub.example'", "server-error"],
  ["ModuleNotFoundError: No module named 'transformers_modules.a'", "cache-race"],
  ["ImportError: /c/torch_extensions/adam.so: cannot open shared object file", "cache-race"],
  ["Call to ibv_create_qp failed with error Invalid argument", "rdma-call"],
  ["Call to ibv_reg_mr_iova2 failed with error Input/output error", "rdma-call"],
  ["ValueError: Unrecognized model in /models/tiny. Should have a `model_type` key", "model-path"],
  ["Connect to fe80::2%ib0<9> failed : Connection refused, in socketStartConnect", "nccl-connect"],
])("%j may pass, and is retried as %s", ([text, id]) => {
  expect(familyOf(text)).toBe(id);
  expect(findSignature(id).isPermanent).toBe(undefined);
});

test("a cause wins over an echo in one message", () => {
  expect(familyOf("Connection closed by peer\nCall to ibv_reg_mr failed")).toBe("memlock");
});

const NO_BF16 = "ValueError: Your setup doesn't support bf16/gpu.";
const UNPICKLED = "UnpicklingError: Weights only load failed.\nUnsupported operand";
const NPU = "RuntimeError: NPU function error:";
const timedOut = (number) =>
  `WorkNCCL(SeqNum=${number}, OpType=ALLGATHER) ran for 9 milliseconds before timing out.`;

test.for([
  [NO_BF16, "no-device"],
  [`${NO_BF16} You need Ampere+ GPU with cuda>=11.0.`, "old-gpu"],
  [`${UNPICKLED} 118`, "checkpoint-corrupt"],
  [`${UNPICKLED} 149`, "weights-only"],
  [timedOut(1), "first-collective-timeout"],
  [timedOut(12), "collective-timeout"],
  [`${NPU} SUSPECT REMOTE ERROR`, "npu-peer-suspect"],
  [`${NPU} SUSPECT REMOTE ERROR\nretCode=0x31, [vector core exception]`, "npu-kernel"],
  [`${NPU} UB LINK ERROR`, "device-fault"],
  [`${NPU} HCCL OP RETRY FAILED`, "hccl-transfer"],
  ["EH9999 [Init][Env]the compiler did not start", "cann-start"],
  ["Detected a disagreement on list length between rank0 and rank3", "zero-order"],
  ["Detected a disagreement on list contents between rank0 and rank3", "zero-order"],
  ["num_attention_heads (6) must be a multiple of the tensor parallel size", "parallel-sizes"],
  [
    "Expected to have finished reduction in the prior iteration: the training graph has changed in this iteration",
    "graph-changed",
  ],
  [
    "Error(s) in loading state_dict for Net:\n\tExpected all tensors to be on the same device",
    "device-mismatch",
  ],
])("the detail decides that %j is %s", ([text, id]) => {
  expect(familyOf(text)).toBe(id);
});

const LOAD = 'torch/serialization.py", line 9, in load';

test.for([
  ["EOFError", LOAD, "checkpoint-corrupt", null],
  ["OSError: [Errno 22] Invalid argument", LOAD, "checkpoint-corrupt", null],
  [
    "OSError: [Errno 28] No space left on device",
    'multiprocessing/synchronize.py", line 9, in __init__',
    "shared-memory",
    "disk-full",
  ],
  [
    "RuntimeError: stack expects each tensor to be equal size",
    'data.py", line 9, in collate',
    "batch-shapes",
    null,
  ],
])("%j below %j is %s, and elsewhere %s", ([error, frame, there, elsewhere]) => {
  const below = (frame) => {
    const stderr = `Traceback (most recent call last):\n  File "${frame}\n${error}\n`;
    return lastError({ stdout: "", stderr }, 0).signature;
  };
  expect([below(frame), below('a.py", line 1, in f')]).toEqual([there, elsewhere]);
});
