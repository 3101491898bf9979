// Finds what would stop a command from starting, so that no node waits for peers in vain.
import { AgentError, EXIT, withFix } from "../base/errors.ts";
import type { Env } from "../base/sourced.ts";
import { shellQuote } from "../base/text.ts";
import type { Command } from "../launchers/command.ts";
import { hasOption, isPython, isShell, pythonOperandIndex } from "../launchers/line.ts";
import type { Disk } from "../settings/disk.ts";
import {
  findProgram,
  hasWindowsLineEnds,
  inspectFile,
  interpreterOf,
  type FileFacts,
} from "./programs.ts";

const notFound = (problem: string, fix: string): AgentError =>
  new AgentError(withFix(problem, fix), EXIT.notFound);
const cannotRun = (problem: string, fix: string): AgentError =>
  new AgentError(withFix(problem, fix), EXIT.cannotRun);

type Fault = Promise<AgentError | undefined>;

export async function whyNotRunnable(
  { argv, line }: Pick<Command, "argv" | "line">,
  env: Env,
  disk: Disk,
): Fault {
  const [program] = line?.program ?? argv;
  const fault = program === undefined ? undefined : await programFault(program, env, disk);
  if (fault || hasOption(line, "module")) return fault;
  if (!line) return operandFault(argv, env, disk);
  const [script = ""] = line.script.filter((word) => word !== "--");
  return hasOption(line, "no_python") ? programFault(script, env, disk) : scriptFault(script, disk);
}

async function programFault(name: string, env: Env, disk: Disk): Fault {
  const program = await findProgram(name, env, disk);
  if (!program) return missingProgram(name, env, disk);
  if (program.isFolder) return cannotRun(`${name} is a folder`, "name the program in it");
  const interpreter = interpreterOf(program);
  if (!program.isExecutable) {
    const viaShell = `or run it as: ${interpreter ?? "sh"} ${shellQuote(name)}`;
    const fault = `${program.path} is not executable`;
    return cannotRun(fault, `chmod +x ${shellQuote(program.path)}, ${viaShell}`);
  }
  if (program.head?.startsWith("\ufeff#!")) {
    const problem = `${program.path} starts with a byte order mark, which hides its #! line`;
    return cannotRun(problem, "save it as UTF-8 without a BOM");
  }
  if (!program.head?.includes("\0") && hasWindowsLineEnds(program)) return lineEndFault(program);
  if (interpreter === undefined || (await findProgram(interpreter, env, disk))) return undefined;
  return cannotRun(
    `${program.path} needs ${interpreter}, which is not in this container`,
    "install it, or correct the file's #! line",
  );
}

async function missingProgram(name: string, env: Env, disk: Disk): Fault {
  if (/\s/.test(name)) {
    return notFound(
      `"${name}" is one word, and no program has that name`,
      "pass each argument separately",
    );
  }
  if (name.includes("/")) return missingFile(name, disk);
  const fix = (await disk.has(name))
    ? `write it as ./${name}`
    : "install it in the image, or put it on PATH with --env-script (PID 1 never reads .bashrc)";
  return notFound(`${name} is not on PATH (${env.PATH ?? "not set"})`, fix);
}

function missingFile(name: string, disk: Disk): AgentError {
  return notFound(
    `${name} does not exist (the working folder is ${disk.resolve(".")})`,
    "correct the path or the container's workingDir, or mount the file",
  );
}

async function scriptFault(name: string, disk: Disk): Fault {
  const script = await inspectFile(name, disk);
  if (!script) return missingFile(name, disk);
  const fix = `chmod +r ${shellQuote(name)}`;
  return script.head === undefined ? cannotRun(`${name} can't be read`, fix) : undefined;
}

/** The script in `bash run.sh` or `python train.py`. */
async function operandFault(argv: readonly string[], env: Env, disk: Disk): Fault {
  const [program = "", ...rest] = argv;
  if (isPython(program)) {
    const operand = argv[pythonOperandIndex(argv)] ?? "";
    return /^[^-].*\.py$/s.test(operand) ? scriptFault(operand, disk) : undefined;
  }
  // Only plain switches are looked through. After -c or -o, the next word is no file.
  const operand = rest.find((word) => !/^(-[aeflnuvx]+|--login)$/.test(word));
  if (!isShell(program) || operand === undefined || /^[-+]/.test(operand)) return undefined;
  const script = (await inspectFile(operand, disk)) ?? (await findProgram(operand, env, disk));
  if (script && hasWindowsLineEnds(script)) return lineEndFault(script);
  return scriptFault(script?.path ?? operand, disk);
}

function lineEndFault({ path }: FileFacts): AgentError {
  return cannotRun(`${path} has Windows (CRLF) line ends`, `sed -i 's/\\r$//' ${shellQuote(path)}`);
}
