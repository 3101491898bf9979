import { orUndefined, usageError } from "../base/errors.ts";
import { warning, type Note } from "../base/log.ts";
import type { Env } from "../base/sourced.ts";
import { readPrinted, readWritten, type Assignment } from "./env-syntax.ts";
import { notUtf8, UNDECODED } from "./text.ts";

export interface EnvFile {
  path: string;
  variables: Env;
  /** Where each variable is set, such as `RANK in job.env, line 3`. */
  places: Env;
  /** True if the file holds a container's whole environment, as `env` prints it. */
  isSaved: boolean;
  notes: Note[];
}

/** The variables that give a setting, a rank or a count. Only others may be set twice. */
export const DECIDES_THE_JOB =
  /^(TRAINAGENT|PET|MASTER)_|^RANK$|(NODE_RANK|(TASK|COMPLETION|WORKER|ROLE|NODE)_INDEX|NODES|WORLD_SIZE|HOSTS)$/;

/** A container's whole environment is recognised by variables that people seldom write. */
function isWholeEnvironment(text: string): boolean {
  const has = (name: string): boolean => `\n${text}`.includes(`\n${name}=`);
  return has("KUBERNETES_SERVICE_HOST") || (has("HOSTNAME") && has("PATH"));
}

/**
 * Values stay out of the notes and errors, since they may be secrets. With `mayBePrinted`, a whole
 * environment that is no valid env file is read as the output of `env`.
 */
export function parseEnvFile(text: string, path: string, mayBePrinted = false): EnvFile {
  const isSaved = isWholeEnvironment(text);
  const isPrinted = mayBePrinted && isSaved && !orUndefined(() => readWritten(text, path));
  const assignments = isPrinted ? readPrinted(text) : readWritten(text, path);
  const placeOf = ({ name, line }: Assignment): string => `${name} in ${path}, line ${line}`;

  const notes = assignments.length === 0 ? [warning(`${path} holds no variable`)] : [];
  if (isPrinted) notes.push(warning(`${path} is read as the output of env; a run would refuse it`));
  const byName = new Map<string, Assignment>();
  for (const each of assignments) {
    const { name, value } = each;
    if (value.includes(UNDECODED)) throw notUtf8(path, each.line);
    const earlier = byName.get(name);
    byName.set(name, each);
    if (earlier && earlier.value !== value) {
      const twice = `${placeOf(each)} differs from line ${earlier.line}`;
      if (DECIDES_THE_JOB.test(name)) throw usageError(twice, "keep one");
      notes.push(warning(`${twice}, and replaces it`));
    }
    const unexpanded = isPrinted ? undefined : whatIsUnexpanded(each);
    if (unexpanded) notes.push(warning(`${placeOf(each)} has ${unexpanded}`));
  }
  const table = (cell: (each: Assignment) => string): Env =>
    Object.fromEntries([...byName].map(([name, each]) => [name, cell(each)]));
  return {
    path,
    variables: table(({ value }) => value),
    places: table(placeOf),
    isSaved,
    notes,
  };
}

function whatIsUnexpanded({ value, isQuoted }: Assignment): string | undefined {
  if (/\$[({]|(^|[:/])\$[A-Z_]/.test(value))
    return "a $ that is not expanded; --env-script would do it";
  if (!/^~$|(^|:)~[\w-]*\//.test(value)) return undefined;
  // A shell, too, leaves a ~ in quotes as it is.
  return `a ~ that is not expanded; ${isQuoted ? "write the whole path" : "--env-script would do it"}`;
}
