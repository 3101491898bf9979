// Finds a failure's family in the catalogue.
import { ASCEND } from "./catalogue/ascend.ts";
import { CHECKPOINTS } from "./catalogue/checkpoints.ts";
import { CRASHES } from "./catalogue/crashes.ts";
import { DATA } from "./catalogue/data.ts";
import { DEEPSPEED } from "./catalogue/deepspeed.ts";
import { DISTRIBUTED } from "./catalogue/distributed.ts";
import { DOWNLOADS } from "./catalogue/downloads.ts";
import { GPUS } from "./catalogue/gpus.ts";
import { HUGGING_FACE } from "./catalogue/hugging-face.ts";
import { INSTALLATION } from "./catalogue/installation.ts";
import { NCCL } from "./catalogue/nccl.ts";
import { PYTHON } from "./catalogue/python.ts";
import { PYTORCH } from "./catalogue/pytorch.ts";
import { RESOURCES } from "./catalogue/resources.ts";
import type { Signature } from "./catalogue/signature.ts";
import { STORAGE } from "./catalogue/storage.ts";

export type { Signature };

/**
 * The first entry that matches counts. A library wraps a fault of the system in its own error, so
 * the subjects go from the system up to the script.
 */
export const SUBJECTS: Record<string, readonly Signature[]> = {
  "Memory and limits": RESOURCES,
  Storage: STORAGE,
  "CUDA and ROCm": GPUS,
  Ascend: ASCEND,
  "NCCL and RDMA": NCCL,
  "Process groups": DISTRIBUTED,
  Downloads: DOWNLOADS,
  Installation: INSTALLATION,
  Checkpoints: CHECKPOINTS,
  Data: DATA,
  "DeepSpeed and Megatron": DEEPSPEED,
  "Hugging Face": HUGGING_FACE,
  PyTorch: PYTORCH,
  Crashes: CRASHES,
  Python: PYTHON,
};

export const SIGNATURES: readonly Signature[] = Object.values(SUBJECTS).flat();

/** Secondary failures come last, since their words also appear in true causes. */
const SPECIFIC = [
  ...SIGNATURES.filter(({ isGeneral, isSecondary }) => !isGeneral && !isSecondary),
  ...SIGNATURES.filter(({ isSecondary }) => isSecondary),
];
const GENERAL = SIGNATURES.filter(({ isGeneral }) => isGeneral);

export function findSignature(id: string | null): Signature | undefined {
  return SIGNATURES.find((each) => each.id === id);
}

type Lines = readonly string[];

export const matchSignature = (lines: Lines, frames: Lines = []): string | null =>
  match(SPECIFIC, lines, frames);
export const matchGeneral = (lines: Lines): string | null => match(GENERAL, lines, []);

/** For a process that a signal killed. `status` is minus the signal's number. */
export function signatureOfSignal(status: number | null): Signature | undefined {
  return SIGNATURES.find(({ signal }) => signal !== undefined && -signal === status);
}

function match(signatures: readonly Signature[], lines: Lines, frames: Lines): string | null {
  const has = (pattern: RegExp | undefined, among = lines): boolean =>
    pattern !== undefined && among.some((line) => pattern.test(line));
  const fits = ({ pattern, also = pattern, unless, raisedIn }: Signature): boolean =>
    (has(pattern) && has(also) && !has(unless)) ||
    (has(raisedIn?.error) && has(raisedIn?.frame, frames));
  return signatures.find(fits)?.id ?? null;
}
