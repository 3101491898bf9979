import { legacyHookDecode } from "@exodus/bytes/encoding-lite.js";
import { usageError } from "../base/errors.ts";
import { shellQuote } from "../base/text.ts";

export const MAX_FILE_BYTES = 1_000_000;

/** Stands for each byte that is not UTF-8. It is harmless in a comment, and refused in a value. */
export const UNDECODED = "\ufffd";

/** The WHATWG's "decode": UTF-8, unless a BOM says otherwise. */
export function decodeText(bytes: Buffer): string {
  return legacyHookDecode(bytes).replace(/\r\n?/g, "\n");
}

export function notUtf8(path: string, line: number): Error {
  return usageError(
    `${path}, line ${line}: a value is not UTF-8`,
    `convert the file from its own encoding, such as GBK or LATIN1: iconv -f GBK -t UTF-8 ${shellQuote(path)}`,
  );
}
