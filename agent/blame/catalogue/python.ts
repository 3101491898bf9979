// The script's own failures: what the type of an exception says, where nothing more is known of it.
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
    id: "undefined-name",
    category: "code",
    pattern: /^(Name|UnboundLocal)Error: /,
    sample: "NameError: name 'cfg' is not defined",
    meaning: "the code uses a name that has no value on this path",
    fix: "define or import it; an optional import may have failed quietly",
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
    id: "none-value",
    category: "code",
    pattern: /^(Attribute|Type)Error: .*\bNoneType\b/,
    sample: "TypeError: 'NoneType' object is not subscriptable",
    meaning:
      "a value is None where the code needs an object: a setting is unset, or a read gave nothing",
    fix: "follow that value back from the quoted line",
  },
  {
    id: "missing-attribute",
    category: "code",
    pattern: /^AttributeError: /,
    sample: "AttributeError: 'Config' object has no attribute 'depth'",
    meaning:
      "an object lacks an attribute that the code uses, often because the packages' versions don't fit",
    fix: "check the object's type at the quoted line, and the version of the package that defines it",
  },
  {
    id: "missing-key",
    category: "code",
    pattern: /^KeyError: (?!.?Caught)/,
    sample: "KeyError: 'labels'",
    meaning: "a sample, a checkpoint or a table of settings lacks the key that is named",
    fix: "compare that key with those that are there at the quoted line",
  },
  {
    id: "index-error",
    category: "code",
    pattern: /^IndexError: (?!Caught)/,
    sample: "IndexError: tuple index out of range",
    meaning: "the code read past the end of a list or a tensor, which may be empty",
    fix: "check its length at the quoted line, and the input that it came from",
  },
  {
    id: "wrong-type",
    category: "code",
    pattern: /^TypeError: (?!Caught)|values to unpack \(expected/,
    sample: "TypeError: unsupported operand type(s) for +: 'int' and 'str'",
    meaning: "a value is not of the type or the form that the code expects",
    fix: "check the values at the quoted line; a number in a settings file may have been read as text",
  },
  {
    id: "division-by-zero",
    category: "code",
    pattern: /^ZeroDivisionError: /,
    sample: "ZeroDivisionError: division by zero",
    meaning:
      "the code divided by zero, often by the length of an empty loader or by a count of steps",
    fix: "check that this rank has data, and the intervals in the settings",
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
  {
    id: "recursion",
    category: "code",
    pattern: /^RecursionError: /,
    sample: "RecursionError: maximum recursion depth exceeded",
    meaning: "a function calls itself without end",
    fix: "see which frames repeat in the whole traceback",
  },
  {
    id: "not-implemented",
    category: "code",
    pattern: /^NotImplementedError\b/,
    sample: "NotImplementedError",
    meaning: "the code does not support this combination of model, device and settings",
    fix: "see which case the quoted line refuses, and change that setting or upgrade the package",
  },
  {
    id: "loader-raised",
    category: "data",
    pattern: /Caught \w+ in DataLoader worker process/,
    sample: "ValueError: Caught ValueError in DataLoader worker process 2.",
    meaning: "the dataset's code raised an exception while it read a sample",
    fix: "see the original traceback; num_workers=0 makes it easier to debug",
  },
  {
    id: "assertion",
    category: "unknown",
    pattern: /^AssertionError\b/,
    sample: "AssertionError: depth must be even",
    meaning: "a condition that the script or a library demands does not hold",
    fix: "the last frame shows the condition: check the settings or the data that go into it",
  },
]);
