import { split } from "shlex";
import { orUndefined } from "../base/errors.ts";

const QUOTED = /\\[^]|'[^']*'|"(?:[^"\\]|\\[^])*"/g;
const QUOTED_OR_SPACE = new RegExp(`${QUOTED.source}|\\s`, "g");
const SHELL_SYNTAX = /[|&;<>()$`*?~#\n]/;

/**
 * Splits a command line as a shell would. A line that needs a real shell (pipes, variables, several
 * lines) is handed to one whole. Undefined if a quote is left open.
 */
export function shellSplit(line: string): string[] | undefined {
  if (needsShell(line)) return ["/bin/sh", "-c", line];
  // A line that was copied from a web page has no-break spaces between its words.
  const spaced = line.replace(QUOTED_OR_SPACE, (piece) => (piece.trim() ? piece : " "));
  return orUndefined(() => split(spaced));
}

export function needsShell(line: string): boolean {
  const expands = (quoted: string): boolean => quoted.startsWith('"') && /[$`]/.test(quoted);
  return SHELL_SYNTAX.test(line.replace(QUOTED, (quoted) => (expands(quoted) ? quoted : "")));
}
