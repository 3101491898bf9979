import { loadAll, YAMLException, type Schema } from "js-yaml";
import { usageError } from "../base/errors.ts";
import { MAX_FILE_BYTES, notUtf8, UNDECODED } from "./text.ts";
import { isMapping } from "./values.ts";

const MAX_ALIASES = 100;
const BEFORE_VALUE = /^[^\S\n]*(-|[\w-]+[^\S\n]*:)?[^\S\n]*/gm;

export interface YamlFile {
  keys: Record<string, unknown>;
  /** `nodes in job.yaml, line 3`. */
  placeOf: (key: string) => string;
}

/** With `lastKeyWins`, a key may be repeated, as in a file that is meant for PyYAML. */
export function parseYaml(
  written: string,
  path: string,
  schema: Schema,
  { lastKeyWins = false } = {},
): YamlFile {
  // Text that was copied from a web page has no-break spaces, which YAML takes for letters.
  const text = written.replace(BEFORE_VALUE, (start) => start.replace(/[\u00a0\u3000]/g, " "));
  const lines = text.split("\n");
  const lineWhere = (isMatch: (line: string) => boolean): string => {
    const index = lines.findIndex(isMatch);
    return index < 0 ? path : `${path}, line ${index + 1}`;
  };
  const documents = loadDocuments(text, path, schema, lastKeyWins).filter(
    (each) => each !== null && each !== "",
  );
  const [keys = {}, ...others] = documents;
  if (!isMapping(keys)) {
    throw usageError(
      `${lineWhere((line) => !/^\s*(#|---|$)/.test(line))}: not one YAML mapping`,
      "write one `key: value` on each line, with an ASCII colon and a space after it",
    );
  }
  if (others.length > 0) {
    throw usageError(`${path} holds ${documents.length} YAML documents`, "keep one");
  }
  if (isHugeWhenExpanded(keys)) {
    throw usageError(`${path} has aliases that expand to more than 1 MB`, "write the values out");
  }
  if (JSON.stringify(keys).includes(UNDECODED)) {
    const index = lines.findIndex((line) => line.replace(/(^|\s)#.*/, "").includes(UNDECODED));
    throw notUtf8(
      path,
      1 + (index < 0 ? lines.findIndex((line) => line.includes(UNDECODED)) : index),
    );
  }
  return { keys, placeOf: (key) => `${key} in ${lineWhere((line) => keyOf(line) === key)}` };
}

function keyOf(line: string): string | undefined {
  return /^\s*["']?([^\s"':]+)/.exec(line)?.[1];
}

function loadDocuments(
  text: string,
  path: string,
  schema: Schema,
  lastKeyWins: boolean,
): unknown[] {
  try {
    return loadAll(text, { schema, maxAliases: MAX_ALIASES, json: lastKeyWins });
  } catch (error) {
    if (!(error instanceof YAMLException)) throw error;
    const line = error.mark ? `, line ${error.mark.line + 1}` : "";
    const isRepeated = error.mark && error.reason === "duplicated mapping key";
    const key = isRepeated && keyOf(text.slice(error.mark?.position));
    throw usageError(
      `${path}${line}: ${error.reason}`,
      key ? `keep one ${key}` : "correct the YAML",
    );
  }
}

/** Nine lists of nine aliases each already make 9^9 values, and an alias may hold itself. */
function isHugeWhenExpanded(document: unknown): boolean {
  const pending = [document];
  let size = 0;
  while (pending.length > 0 && size <= MAX_FILE_BYTES) {
    const node = pending.pop();
    if (typeof node === "string") size += node.length;
    if (typeof node !== "object" || node === null) continue;
    for (const child of Object.values(node)) {
      pending.push(child);
      size += 1;
    }
  }
  return size > MAX_FILE_BYTES;
}
