import { writeFileSync } from "node:fs";
import { ownArguments, ownEnvironment, toBytes } from "../base/bytes.ts";
import { asAgentError, EXIT, orUndefined, Stopped } from "../base/errors.ts";
import { Init } from "../job/init.ts";
import { writeTerminationLog } from "../job/reports/write.ts";
import type { Signals } from "../os/signals.ts";
import { Output } from "../output/output.ts";
import { withoutShims } from "../plan/environment.ts";
import { parseArguments } from "./arguments.ts";

const ONE_DAY_MS = 86_400_000;

/** Runs the command that the arguments name. The agent exits nowhere else. */
export async function main(signals: Signals): Promise<never> {
  const env = withoutShims(ownEnvironment());
  // Node 24 calls its process MainThread, which is what top and pgrep would show.
  orUndefined(() => writeFileSync("/proc/self/comm", "trainagent"));
  const output = new Output();
  const init = new Init(signals, output, env);
  // A fault in one of the agent's extras must not end a week of training.
  process.on("uncaughtException", (error) => output.log.warning(asAgentError(error).message));
  // Signal handlers alone do not keep Node running, and a holding agent has nothing else.
  setInterval(() => undefined, ONE_DAY_MS);

  try {
    const args = parseArguments(ownArguments());
    // The log's format is set first, so that an error in another setting is printed in it.
    const format = args.flags.find(({ key }) => key === "logFormat")?.value;
    if ((format ?? env.TRAINAGENT_LOG_FORMAT) === "json") output.format = "json";
    if (!args.output) return await init.exit(await args.handler({ ...args, env, cwd: "." }, init));
    void output.write("stdout", toBytes(`${args.output}\n`));
    return await init.exit(EXIT.success);
  } catch (error) {
    if (error instanceof Stopped) return init.exit(EXIT.stopped);
    const { message, exitCode } = asAgentError(error);
    output.log.error(message);
    if (process.pid === 1) writeTerminationLog(message);
    return init.exit(exitCode);
  }
}
