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
  "ValueError: bad sample 17",
])("%j has no family", (line) => {
  expect(familyOf(line)).toBe(null);
});

test.for([
  ["Error building extension 'fast': [Errno 116] Stale file handle", "stale-file"],
  ["OSError: [Errno 5] Input/output error\nOSError: image file is truncated", "io-error"],
  ["503 Server Error\nOSError: We couldn't connect to 'https://hub.example'", "server-error"],
  ["ModuleNotFoundError: No module named 'transformers_modules.a'", "cache-race"],
  ["ImportError: /c/torch_extensions/adam.so: cannot open shared object file", "cache-race"],
  ["ConnectionResetError: [Errno 104] Connection reset by peer", "connection-broke"],
  ["Connect to fe80::2%ib0<9> failed : Connection refused, in socketStartConnect", "nccl-connect"],
])("%j may pass, and is retried as %s", ([text, id]) => {
  expect(familyOf(text)).toBe(id);
  expect(findSignature(id).isPermanent).toBe(undefined);
});

test("a cause wins over an echo in one message", () => {
  expect(familyOf("Connection closed by peer\nCall to ibv_reg_mr failed")).toBe("memlock");
});
