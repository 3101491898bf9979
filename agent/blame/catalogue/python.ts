// The script's own failures. A KeyError and its like have no entry: the traceback says all that is known.
import { general, type Signature } from "./signature.ts";

export const PYTHON: readonly Signature[] = general([
  {
    id: "fail-pattern",
    category: "unknown",
    meaning: "the output shows what --fail-pattern was set to catch",
    fix: "if the loss has diverged, resume from an earlier checkpoint, and check the learning rate and the data",
  },
  {
    id: "settings-invalid",
    category: "config",
    pattern:
      /^(omegaconf|hydra)\.errors\.(?!Instantiation)|^yaml\.\w+\.\w+Error|MisconfigurationException|^Could not override '/,
    sample: "omegaconf.errors.ConfigAttributeError: Key 'lr' is not in struct",
    meaning: "the script's settings are malformed, or are refused by its framework",
    fix: "correct the setting that the message names",
    isPermanent: true,
  },
  {
    id: "syntax-error",
    category: "code",
    pattern: /^(Syntax|Indentation|Tab)Error: (?!not a \w+ file|broken PNG)/,
    sample: "SyntaxError: invalid syntax",
    meaning: "a source file is not valid for this version of Python",
    fix: "correct the quoted line, or use the Python version that the code was written for",
    isPermanent: true,
  },
  {
    id: "wrong-call",
    category: "code",
    pattern:
      /^TypeError: .*(unexpected keyword argument|required (positional|keyword-only) argument|positional arguments? but|multiple values for)/,
    sample: "TypeError: step() got an unexpected keyword argument 'epoch'",
    meaning:
      "a function was called with arguments that it does not take, often because a package's version has changed",
    fix: "correct the call, or install the version that the code was written for",
    isPermanent: true,
  },
  {
    id: "not-picklable",
    category: "code",
    pattern:
      /(Can't|cannot) (pickle|get local object)|is not JSON serializable|finished its bootstrapping phase/,
    sample: "TypeError: cannot pickle '_thread.lock' object",
    meaning: "an object or the main module can't be passed to another process or written to a file",
    fix: 'pass plain data and top-level functions, and guard the script with `if __name__ == "__main__"`',
  },
  {
    id: "iterator-empty",
    category: "data",
    pattern: /^StopIteration\b/,
    sample: "StopIteration",
    meaning:
      "an iterator had nothing left, often a data loader that is shorter than the number of steps",
    fix: "start the loader again when it ends, and check that every rank has data",
  },
]);
