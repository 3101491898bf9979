// DeepSpeed reads .deepspeed_env only when it starts the other nodes over ssh, so the agent does.
import { stat } from "node:fs/promises";
import path from "node:path";
import { asAgentError, withFix } from "../../base/errors.ts";
import { info, warning, type Note } from "../../base/log.ts";
import { variable, type Env } from "../../base/sourced.ts";
import type { Disk } from "../../settings/disk.ts";
import { DECIDES_THE_JOB, parseEnvFile } from "../../settings/env-file.ts";
import type { RemoteVariables } from "../launcher.ts";

/** DeepSpeed's inner launcher sets these for each worker, whatever the file says. */
const SET_BY_LAUNCHER = /^(LOCAL|CROSS)_(RANK|SIZE)$|_VISIBLE_DEVICES$/;

/** Undefined without such a file. The working folder's file wins over the home folder's. */
export async function readDeepspeedEnv(env: Env, disk: Disk): Promise<RemoteVariables | undefined> {
  const cwd = disk.resolve(".");
  const name = variable(env, "DS_ENV_FILE")?.value ?? ".deepspeed_env";
  const places = new Set([env.HOME ?? "/root", cwd].map((folder) => path.resolve(folder, name)));
  const read: RemoteVariables[] = [];
  for (const file of places)
    if ((await disk.ask(file, stat))?.isFile()) read.push(await readOne(file, env, disk));
  if (read.length === 0) return undefined;

  const added = read.reduce<Env>((all, each) => ({ ...all, ...each.env }), {});
  // DeepSpeed's ssh path also lets the workers import from the working folder.
  const pythonPath = [added.PYTHONPATH ?? env.PYTHONPATH, cwd].filter(Boolean).join(":");
  return { env: { ...added, PYTHONPATH: pythonPath }, notes: read.flatMap(({ notes }) => notes) };
}

/** A file that can't be used only warns, since the job may not need it. */
async function readOne(file: string, env: Env, disk: Disk): Promise<RemoteVariables> {
  const unused = (text: string): RemoteVariables => ({ env: {}, notes: [warning(text)] });
  let variables: Env;
  try {
    const text = await disk.readText({ value: file, source: "DeepSpeed's variables" });
    const read = parseEnvFile(text, file);
    // accelerate's ssh path appends the whole environment of each run to this file.
    if (read.isSaved || "ACCELERATE_USE_DEEPSPEED" in read.variables) {
      const problem = `${file} is not used, since it holds the whole environment of an earlier run`;
      return unused(withFix(problem, "keep only the lines that you wrote"));
    }
    variables = read.variables;
  } catch (error) {
    return unused(`${file} is not used: ${asAgentError(error).message}`);
  }

  const notes: Note[] = [];
  const used = Object.entries(variables).filter(([name, value]) => {
    if (DECIDES_THE_JOB.test(name) || SET_BY_LAUNCHER.test(name) || env[name] === value)
      return false;
    const needsShell = /[$`]|(^|:)~/.test(value);
    if (!env[name] && !needsShell) return true;
    const [why, fix] = needsShell
      ? ["it needs a shell", "export it in an --env-script instead"]
      : ["the environment has another value", "set it in the environment instead"];
    notes.push(warning(withFix(`${name} in ${file} is not used, since ${why}`, fix)));
    return false;
  });
  if (used.length > 0) {
    const names = used.map(([name]) => name).join(", ");
    notes.push(info(`the workers get ${names} from ${file}; DS_ENV_FILE=/dev/null turns that off`));
  }
  return { env: Object.fromEntries(used), notes };
}
