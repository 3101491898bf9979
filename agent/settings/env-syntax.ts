// The two ways in which a file lists variables: as people write them, and as `env` prints them.
import { parse } from "dotenv";
import { usageError } from "../base/errors.ts";

export interface Assignment {
  name: string;
  value: string;
  line: number;
  isQuoted?: boolean;
}

const QUOTED = /("(?:\\[^]|[^"\\])*"|'(?:\\'|[^'])*'|`[^`]*`)(?=[^\S\n]*(?:[#\n]|$))/;
/** One line, or several if its value is in quotes: `NAME=`, the quoted value, and the rest. */
const STATEMENT = new RegExp(
  `(?:([^\\n#=:]*[=:][^\\S\\n]*)(?:${QUOTED.source})?)?([^\\n]*)\\n?`,
  "g",
);
const SETS_NOTHING = /^(#|(---|(export|declare -x)( +\w+)?)?$)/;
const ESCAPES: Record<string, string> = { n: "\n", r: "\r" };

/** dotenv gets one statement at a time, since it tells neither line numbers nor what it skipped. */
export function readWritten(text: string, path: string): Assignment[] {
  const assignments: Assignment[] = [];
  let nextLine = 1;
  for (const [statement, head = "", quoted, rest = ""] of text.matchAll(STATEMENT)) {
    const line = nextLine;
    nextLine += statement.split("\n").length - 1;
    if (SETS_NOTHING.test(statement.trim())) continue;
    const fail = (problem: string, fix: string): Error =>
      usageError(`${path}, line ${line}: ${problem}`, fix);

    const start = head.replace("declare -x ", "export ");
    const [name] = Object.keys(parse(`${start}\n`));
    if (!name) throw fail("not a NAME=value line", "correct it, or use --env-script for a script");
    const value = parse(start + (quoted ?? ""))[name] ?? "";
    // As in a shell, and unlike in dotenv, `job#3` holds no comment, and `\"` is a quote.
    const bare = (head + rest).replace(/\s#.*/s, "").slice(head.length).trim();
    const unquoted = quoted?.startsWith('"') ? unescape(quoted.slice(1, -1)) : value;
    if (!quoted && /^["'`]/.test(bare))
      throw fail(`the value of ${name} does not end with its quote`, "quote the whole value");
    if (!quoted && /^\s*(export|declare) +[^\s=]/.test(head) && /\s\w+=/.test(bare))
      throw fail("several variables in one export", "give each its own line, or quote the value");
    assignments.push({ name, value: quoted ? unquoted : bare, line, isQuoted: !!quoted });
  }
  return assignments;
}

const unescape = (text: string): string =>
  text.replace(/\\(["\\$`nr])/g, (_, letter: string) => ESCAPES[letter] ?? letter);

/** `env` quotes nothing, so a line that is no assignment goes on with the value above it. */
export function readPrinted(text: string): Assignment[] {
  const assignments: Assignment[] = [];
  let blockEnd: RegExp | undefined;
  for (const [index, content] of text.trimEnd().split("\n").entries()) {
    const last = assignments.at(-1);
    const [, name, value = ""] = /^([A-Za-z_][\w.-]*(?:%%|\(\))?)=(.*)/s.exec(content) ?? [];
    if (name !== undefined && !blockEnd) assignments.push({ name, value, line: index + 1 });
    else if (last) last.value += `\n${content}`;
    // Inside a bash function or a certificate, even `A=b` is part of the value.
    if (blockEnd?.test(content)) blockEnd = undefined;
    else if (/^BASH_FUNC_\S+=\(\) \{/.test(content) && !content.endsWith("}")) blockEnd = /^\}/;
    else if (/-----BEGIN (?!.*-----END )/.test(content)) blockEnd ??= /-----END /;
  }
  return assignments;
}
