// The agent's commands. yargs gets each one's help and options from here, and main its handler.
import type { Options } from "yargs";
import { toBytes } from "../base/bytes.ts";
import { EXIT, usageError } from "../base/errors.ts";
import { logNotes } from "../base/log.ts";
import { unlessStopped } from "../job/agent.ts";
import type { Init } from "../job/init.ts";
import { run } from "../job/run.ts";
import {
  applyEnvScript,
  readConfiguration,
  type Configuration,
  type Invocation,
} from "../prepare/context.ts";
import { doctor } from "./doctor.ts";
import { FORMATS, type Arguments } from "./options.ts";
import { printConfig } from "./print-config.ts";
import { report } from "./report.ts";
import { stacks } from "./stacks.ts";
import { status } from "./status.ts";
import { top } from "./top.ts";

type Handler<T> = (args: Arguments & Invocation, init: Init) => Promise<T>;

export interface Command {
  describe: string;
  usage: string;
  options?: Record<string, Options>;
  /** The groups of settings that its help lists, if not all. Every command accepts them all. */
  groups?: string[];
  examples?: [line: string, what: string][];
  /** The handler resolves to the exit code. */
  handler: Handler<number>;
}

const json: Options = { type: "boolean", describe: "Print JSON" };

export const RUN: Command = {
  describe: "Start this node's part of a multi-node training job",
  usage: "[run] [OPTIONS] [--] COMMAND [ARGS...]",
  examples: [
    ["$0 train.py --lr 1e-05", "Train with a worker for each device of all nodes"],
    ["$0 accelerate launch train.py", "Fill in accelerate's file for this node"],
    ["$0 --hold deepspeed train.py", "Train in a StatefulSet, and only once"],
    ["$0 --dotenv job.env ./run.sh", "Run a script once on each node"],
    ["$0 --fault-tolerant train.py", "Save, and after a failure start again and resume"],
    ["$0 help doctor", "Show a command's own options"],
  ],
  handler: run,
};

export const COMMANDS: Record<string, Command> = {
  run: RUN,
  "print-config": {
    describe: "Show what would run, and why",
    usage: "print-config [OPTIONS] [--json | --format FORMAT] [[--] COMMAND...]",
    options: {
      json,
      format: {
        describe: "Print only the variables, or one file",
        choices: FORMATS,
        conflicts: "json",
        // A repeated option becomes a list, which is refused once it is joined.
        coerce: String,
      },
    },
    groups: ["topology", "launch", "inspection"],
    handler: printing(async (args, init) => {
      const configuration = await configure({ ...args, isDryRun: true }, init);
      return { text: await printConfig(configuration, args.env, args, init.output.log) };
    }),
  },
  doctor: {
    describe: "Check the devices, NCCL and /dev/shm",
    usage: "doctor [OPTIONS] [--json] [--strict] [--cluster]",
    options: {
      json,
      cluster: { type: "boolean", describe: "In every pod: find a broken or slow node" },
    },
    groups: ["checks"],
    handler: withoutCommand(
      printing(async (args, init) => doctor(await configure(args, init), args, init)),
    ),
  },
  status: {
    describe: "Show what the agent in this container is doing",
    usage: "status [--json]",
    options: { json },
    groups: [],
    handler: withoutCommand(printing(async (args) => ({ text: await status(args, args.env) }))),
  },
  stacks: {
    describe: "Show every rank's Python stack, while the job goes on",
    usage: "stacks [--json]",
    options: { json },
    groups: [],
    handler: withoutCommand(printing(async (args) => ({ text: await stacks(args, args.env) }))),
  },
  top: {
    describe: "Show a live table of the job's ranks",
    usage: "top [--once]",
    options: { once: { type: "boolean", describe: "Print the table once" } },
    groups: [],
    handler: withoutCommand(top),
  },
  report: {
    describe: "Tell a finished job's story from its --log-dir",
    usage: "report [--json] DIR",
    options: { json },
    groups: [],
    handler: printing(async (args, { output }) => ({ text: await report(args, output.log) })),
  },
};

function withoutCommand(handler: Handler<number>): Handler<number> {
  return (args, init) => {
    const [word] = args.argv;
    if (word === undefined) return handler(args, init);
    throw usageError(`${args.subcommand} takes no command, but got "${word}"`, "remove it");
  };
}

/** Makes the handler of a command that prints one text, unless a signal stops it first. */
function printing(answer: Handler<{ text: string; exitCode?: number }>): Handler<number> {
  return async (args, init) => {
    const result = await unlessStopped(answer(args, init), init);
    void init.output.write("stdout", toBytes(result.text));
    return result.exitCode ?? EXIT.success;
  };
}

async function configure(invocation: Invocation, { output }: Init): Promise<Configuration> {
  const configuration = await applyEnvScript(await readConfiguration(invocation), invocation);
  output.quiet = configuration.settings.quiet.value;
  output.format = configuration.settings.logFormat.value;
  if (!invocation.isDryRun) logNotes(output.log, configuration.notes);
  return configuration;
}
