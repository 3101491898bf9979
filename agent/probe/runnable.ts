// Finds what would stop a command from starting, so that no node waits for peers in vain.
import { AgentError, EXIT, withFix } from "../base/errors.ts";
import type { Env } from "../base/sourced.ts";
import { shellQuote } from "../base/text.ts";
import type { Command } from "../launchers/command.ts";
import { hasOption, isPython, isShell, pythonOperandIndex } from "../launchers/line.ts";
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

export function whyNotRunnable(
  { argv, line }: Pick<Command, "argv" | "line">,
  env: Env,
): AgentError | undefined {
  if (!line) return programFault(argv[0] ?? "", env) ?? operandFault(argv, env);

  const [script = ""] = line.script.filter((word) => word !== "--");
  const launcherFault = line.program[0] ? programFault(line.program[0], env) : undefined;
  if (launcherFault !== undefined || hasOption(line, "module")) return launcherFault;
  return hasOption(line, "no_python") ? programFault(script, env) : scriptFault(script);
}

function programFault(name: string, env: Env): AgentError | undefined {
  const program = findProgram(name, env);
  if (!program) return missingProgram(name, env);
  if (program.isFolder) return cannotRun(`${name} is a folder`, "name the program in it");
  const interpreter = interpreterOf(program);
  const textFault = program.head?.includes("\0") ? undefined : editorFault(program);
  if (!program.isExecutable) {
    const viaShell = `or run it as: ${interpreter ?? "sh"} ${shellQuote(name)}`;
    const fault = `${program.path} is not executable`;
    return cannotRun(fault, `chmod +x ${shellQuote(program.path)}, ${viaShell}`);
  }
  if (textFault) return textFault;
  if (interpreter === undefined || findProgram(interpreter, env)) return undefined;
  return cannotRun(
    `${program.path} needs ${interpreter}, which is not in this container`,
    "install it, or correct the file's #! line",
  );
}

function missingProgram(name: string, env: Env): AgentError {
  if (/\s/.test(name)) {
    return notFound(
      `"${name}" is one word, and no program has that name`,
      "pass each argument separately",
    );
  }
  if (name.includes("/")) return missingFile(name);
  const fix = inspectFile(name)
    ? `write it as ./${name}`
    : "install it in the image, or put it on PATH with --env-script (PID 1 never reads .bashrc)";
  return notFound(`${name} is not on PATH (${env.PATH ?? "not set"})`, fix);
}

function missingFile(name: string): AgentError {
  return notFound(
    `${name} does not exist (the working folder is ${process.cwd()})`,
    "correct the path or the container's workingDir, or mount the file",
  );
}

function scriptFault(name: string): AgentError | undefined {
  const script = inspectFile(name);
  if (!script) return missingFile(name);
  const fix = `chmod +r ${shellQuote(name)}`;
  return script.head === undefined ? cannotRun(`${name} can't be read`, fix) : undefined;
}

/** The script in `bash run.sh` or `python train.py`. */
function operandFault(argv: readonly string[], env: Env): AgentError | undefined {
  const [program = "", ...rest] = argv;
  if (isPython(program)) {
    const operand = argv[pythonOperandIndex(argv)];
    return operand?.endsWith(".py") && !operand.startsWith("-") ? scriptFault(operand) : undefined;
  }
  // Only plain switches are looked through. After -c or -o, the next word is no file.
  const operand = rest.find((word) => !/^(-[aeflnuvx]+|--login)$/.test(word));
  if (!isShell(program) || operand === undefined || /^[-+]/.test(operand)) return undefined;
  const script = inspectFile(operand) ?? findProgram(operand, env);
  return script ? (scriptFault(script.path) ?? lineEndFault(script)) : missingFile(operand);
}

function editorFault(script: FileFacts): AgentError | undefined {
  if (script.head?.startsWith("\ufeff#!")) {
    const problem = `${script.path} starts with a byte order mark, which hides its #! line`;
    return cannotRun(problem, "save it as UTF-8 without a BOM");
  }
  return lineEndFault(script);
}

function lineEndFault(script: FileFacts): AgentError | undefined {
  if (!hasWindowsLineEnds(script)) return undefined;
  const problem = `${script.path} has Windows (CRLF) line ends`;
  return cannotRun(problem, `sed -i 's/\\r$//' ${shellQuote(script.path)}`);
}
