// Whether a failure comes from a file that an earlier stop left half written.
import path from "node:path";
import { safe } from "../base/safe.ts";

/** What readers of checkpoints say of a file that ends early. Most of them don't say which file. */
const TRUNCATED =
  /PytorchStreamReader failed|SafetensorError|UnpicklingError|EOFError|BadZipFile|JSONDecodeError|unexpected EOF|torch\/serialization\.py/;
/** A folder that holds one checkpoint, so that a missing file in it is part of the same damage. */
const ONE_CHECKPOINT =
  /(checkpoint|ckpt|step|epoch|iter)[a-z]*[-_=]?\d|^(checkpoint|ckpt|last|latest)$/i;

export interface TornFiles {
  paths: string[];
  /** True if the error names them. Otherwise it only is the kind that such a file causes. */
  isNamed: boolean;
}

export function findTornFiles(
  errorLines: readonly string[],
  unfinished: readonly string[],
): TornFiles | undefined {
  const text = errorLines.join("\n");
  const words = text
    .split(/[\s"'`()[\],:;]+/)
    .map((word) => path.normalize(word).replace(/^(\.\.\/)+|[/.]+$/g, ""))
    .filter((word) => /[/.\d]/.test(word) && !word.endsWith(".py"));
  const isNamed = (file: string): boolean => {
    const parts = file.split("/");
    const last = parts.findLastIndex(
      (part, at) => at < parts.length - 1 && ONE_CHECKPOINT.test(part),
    );
    const isOwnFolder = ONE_CHECKPOINT.test(parts.at(-1) ?? "");
    const unit = last < 0 || isOwnFolder ? file : parts.slice(0, last + 1).join("/");
    const endsWith = (whole: string, word: string): boolean =>
      whole === word || whole.endsWith(`/${word}`);
    const isInUnit = (word: string): boolean =>
      endsWith(unit, word) || (/[^/]\/./.test(word) && isInUnit(path.dirname(word)));
    return text.includes(file) || words.some((word) => endsWith(file, word) || isInUnit(word));
  };
  const named = unfinished.filter(isNamed);
  if (named.length > 0) return { paths: named, isNamed: true };
  return unfinished.length > 0 && TRUNCATED.test(text)
    ? { paths: [...unfinished], isNamed: false }
    : undefined;
}

export function describeTornFiles({ paths, isNamed }: TornFiles): string {
  const [first = ""] = paths;
  const which = safe(first, 1000) + (paths.length > 1 ? ` and ${paths.length - 1} more` : "");
  return (
    `this attempt ${isNamed ? "failed" : "may have failed"} on a checkpoint that an earlier stop left half written: ${which}\n` +
    "  fix: move that checkpoint aside, so that the script resumes from the one before; --before-restart can do that"
  );
}
