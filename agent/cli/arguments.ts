import yargs, { type Argv, type Options } from "yargs";
import manifest from "../../package.json" with { type: "json" };
import { usageError } from "../base/errors.ts";
import {
  DECLARATIONS,
  findSetting,
  GROUPS,
  settingName,
  type Declaration,
} from "../settings/declaration.ts";
import type { Entry } from "../settings/layers.ts";
import { didYouMean, nearestName } from "../settings/nearest.ts";
import { toggle } from "../settings/values.ts";
import { COMMANDS, RUN, type Command } from "./commands.ts";
import type { Arguments } from "./options.ts";

interface Parsed extends Arguments {
  handler: Command["handler"];
  /** The help or the version, if one was asked for. It is printed, and no command runs. */
  output: string;
}

const EPILOGUE = `The options end at the first word that is not one. The rest reaches the command unchanged.
Each setting is a flag (--node-rank), a variable (TRAINAGENT_NODE_RANK) and a key of the --config file (node-rank), in that order of strength. "$0 help" lists them all.`;

/** The options of all commands. */
const OPTIONS = new Map<string, Options>([
  ...Object.entries(settingOptions()),
  ...Object.values(COMMANDS).flatMap(({ options = {} }) => Object.entries(options)),
  ["help", { type: "boolean" }],
  ["version", { type: "boolean" }],
]);

export function parseArguments(all: readonly string[]): Parsed {
  const { subcommand, options, argv } = split(all);
  refuseForeignOptions(options, subcommand ?? "run");
  const parser = yargs()
    .scriptName("trainagent")
    .parserConfiguration({
      "camel-case-expansion": false,
      "dot-notation": false,
    })
    .detectLocale(false)
    .version(manifest.version)
    .alias("help", "h")
    .wrap(100)
    .fail((message) => {
      const problem = message.replaceAll('"', "").replace(/\s+/g, " ");
      throw usageError(problem, `see trainagent help ${subcommand ?? "run"}`);
    });
  let { handler } = RUN;
  for (const [name, command] of Object.entries(COMMANDS)) {
    parser.command({
      command: command === RUN ? [name, "$0"] : name,
      describe: command.describe,
      builder: (inner) => declare(inner, command),
      handler: () => void (handler = command.handler),
    });
  }
  let output = "";
  const words = subcommand ? [subcommand, ...options] : options;
  const parsed = parser.parseSync(words, {}, (_error, _parsed, text) => void (output = text));
  const flags = Object.entries(parsed).flatMap(([name, given]): Entry[] => {
    const key = findSetting(name);
    if (key === undefined) return [];
    const values = [given].flat().map(String);
    const joined = DECLARATIONS[key].type.repeatable ? [values.join(",")] : values;
    const source = `--${name}`;
    return joined.map((value) => ({ key, value: value.trim(), source, precedence: "flag" }));
  });
  return { ...parsed, subcommand: subcommand ?? "run", handler, output, flags, argv };
}

function declare(parser: Argv, { usage, describe, options, groups, examples }: Command): Argv {
  return parser
    .usage(`$0 ${usage}\n\n${describe}.`)
    .options({ ...options, ...settingOptions(groups) })
    .example(examples ?? [])
    .epilogue(EPILOGUE);
}

function settingOptions(shownGroups = Object.keys(GROUPS)): Record<string, Options> {
  const options: Record<string, Options> = {};
  for (const [group, members] of Object.entries(GROUPS)) {
    for (const [key, setting] of Object.entries<Declaration<unknown>>(members)) {
      options[settingName(key)] = {
        group: `${group.replace(/^./, (letter) => letter.toUpperCase())}:`,
        describe: setting.help,
        hidden: !shownGroups.includes(group),
        ...(setting.type === toggle
          ? { type: "boolean" }
          : { type: "string", defaultDescription: setting.default }),
      };
    }
  }
  return options;
}

/**
 * Finds where the user's command starts. yargs' halt-at-non-option can't: it also halts at `doctor`,
 * and takes the `true` of `--hold true` for a value.
 */
function split(all: readonly string[]): { subcommand?: string; options: string[]; argv: string[] } {
  const rest = [...all];
  const options: string[] = [];
  let subcommand: string | undefined;
  for (let word = rest.shift(); word !== undefined && word !== "--"; word = rest.shift()) {
    if (word === "-h" || (word === "help" && !subcommand)) options.push("--help");
    else if (word.startsWith("-")) options.push(respell(word, rest));
    else if (!subcommand && Object.hasOwn(COMMANDS, word)) subcommand = word;
    else return { subcommand, options, argv: [word, ...rest] };
  }
  return { subcommand, options, argv: rest };
}

/**
 * Rewrites any spelling of an option as `--name=value`, since yargs would read `--hold=yes` as off
 * and `-hold` as four options. A separate value is taken from `rest`.
 */
function respell(word: string, rest: string[]): string {
  const [, typed = "", attached] = /^--([^=]*)(?:=(.*))?$/s.exec(word) ?? [];
  const negated = findSetting(/^--no-([^=]+)$/.exec(word)?.[1] ?? "");
  if (negated && DECLARATIONS[negated].type === toggle) return `--${settingName(negated)}=false`;
  const key = findSetting(typed);
  const name = key ? settingName(key) : typed;
  const option = OPTIONS.get(name);
  if (option?.type === "boolean") {
    const isOn = toggle.parse(attached ?? "true");
    if (isOn !== undefined) return `--${name}=${String(isOn)}`;
    throw usageError(`--${name} is "${attached}"`, `make it ${toggle.expected}`);
  }
  if (!option) {
    const [unknown = word] = word.split("=");
    const meant = nearestName(unknown, [...OPTIONS.keys()]);
    throw usageError(
      `${unknown} is not an option of trainagent${didYouMean(meant && `--${meant}`)}`,
      "see trainagent --help; the options of a launcher or a script go after its name",
    );
  }
  const value = attached ?? (rest[0]?.startsWith("--") ? undefined : rest.shift());
  if (!value?.trim()) throw usageError(`--${name} has no value`, `write --${name} VALUE`);
  return `--${name}=${value}`;
}

function refuseForeignOptions(options: string[], subcommand: string): void {
  for (const option of options) {
    const [name = ""] = option.slice("--".length).split("=");
    const owners = Object.keys(COMMANDS).filter((each) => COMMANDS[each]?.options?.[name]);
    if (owners.length === 0 || owners.includes(subcommand)) continue;
    const list = owners.join(", ").replace(/, (?!.*,)/, " or ");
    throw usageError(`--${name} has no meaning for ${subcommand}`, `use it with ${list}`);
  }
}
