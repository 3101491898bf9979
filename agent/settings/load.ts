import { withFix } from "../base/errors.ts";
import { info, warning, type Note } from "../base/log.ts";
import {
  byDefault,
  describe,
  resolveClaims,
  strongestFirst,
  type Claim,
  type Env,
  type Sourced,
} from "../base/sourced.ts";
import { badValue, unexpandedIn } from "./bad-value.ts";
import {
  DECLARATIONS,
  FAULT_TOLERANT,
  SETTING_KEYS,
  settingName,
  variableName,
  type SettingKey,
  type Settings,
} from "./declaration.ts";
import { Disk } from "./disk.ts";
import { parseEnvFile, type EnvFile } from "./env-file.ts";
import {
  configEntries,
  envFileEntries,
  environmentEntries,
  withoutPodFiles,
  type Entry,
} from "./layers.ts";
import { mistypedVariables, unexpandedVariables } from "./typo-warnings.ts";
import type { ValueType } from "./values.ts";

/** What the agent tells its child. They share the settings' prefix, but are not settings. */
export const EXPORTED = {
  attempt: "TRAINAGENT_ATTEMPT",
  hostfile: "TRAINAGENT_HOSTFILE",
  accelerateFile: "TRAINAGENT_ACCELERATE_FILE",
  socketKey: "TRAINAGENT_SOCKET_KEY",
  /** For --before-restart: the report of the attempt that failed. */
  report: "TRAINAGENT_REPORT",
  /** Tells the hook which programs and modules must ask for their line. */
  launchers: "TRAINAGENT_LAUNCHERS",
  /** Tells the hook that every Python may be asked for its stack, as after a hang. */
  allStacks: "TRAINAGENT_ALL_STACKS",
  /** Set by the hook in a worker, so that its children know that they are none. */
  worker: "TRAINAGENT_WORKER",
  /** PYTHONPATH as it was before the hook was added. */
  pythonPath: "TRAINAGENT_PYTHONPATH",
} as const;

/** The token is not a setting, since a flag would show it in `ps`. */
export const TOKEN_VARIABLE = "TRAINAGENT_TOKEN";

const OWN_VARIABLES = [
  ...SETTING_KEYS.map(variableName),
  ...Object.values(EXPORTED),
  TOKEN_VARIABLE,
];

export interface Loaded {
  settings: Settings;
  /** The container's variables and the env file's. */
  env: Env;
  /** The file and line of each variable that the env file gave. */
  places: Env;
  /** The env file, where it stands for a pod that is to be explained on another machine. */
  savedPod: EnvFile | undefined;
  notes: Note[];
  /** What is wrong with each setting that can't be used. The caller adds to them, and stops. */
  problems: Partial<Record<SettingKey, string>>;
}

interface LoadOptions {
  isDryRun?: boolean;
  /** Stricter types than the declared ones, from those who know the valid values. */
  types: Partial<Record<SettingKey, ValueType<unknown>>>;
}

/** The disk as it is read before the settings files, with the limit that a flag or a variable gives. */
export function firstDisk(flags: readonly Entry[], env: Env, cwd: string): Disk {
  const { settings } = resolveSettings([...flags, ...environmentEntries(env)], {}, []);
  return new Disk(cwd, settings.probeTimeout.value);
}

export async function loadSettings(
  flags: readonly Entry[],
  container: Env,
  disk: Disk,
  { isDryRun, types }: LoadOptions,
): Promise<Loaded> {
  const notes: Note[] = [];
  const entries = [...flags, ...environmentEntries(container)];
  const fileFor = (key: SettingKey): Sourced<string> | undefined => {
    const [entry] = strongestFirst(entries.filter((each) => each.key === key));
    return entry && !unexpandedIn(entry.value)
      ? { ...entry, value: String(entry.value) }
      : undefined;
  };

  // Each of the two files may name the other, so whichever is known first is read first.
  const knownConfig = fileFor("config");
  if (knownConfig) entries.push(...(await configEntries(knownConfig, disk)));
  const dotenv = fileFor("dotenv");
  const envFile = dotenv && parseEnvFile(await disk.readText(dotenv), dotenv.value, isDryRun);
  const savedPod = isDryRun && envFile?.isSaved ? envFile : undefined;
  const fromEnvFile = envFile ? envFileEntries(envFile) : [];
  entries.push(...(savedPod ? await withoutPodFiles(fromEnvFile, disk, notes) : fromEnvFile));
  const config = fileFor("config");
  if (config && !knownConfig) entries.push(...(await configEntries(config, disk)));
  if (config && !entries.some(({ precedence }) => precedence === "config")) {
    notes.push(warning(`${config.value} (${config.source}) holds no setting`));
  }

  // Whichever machine explains a pod, its own name is not the pod's.
  const own = Object.entries(container).filter(([name]) => !(savedPod && name === "HOSTNAME"));
  const { env, places } = addEnvFile(Object.fromEntries(own), envFile, notes);
  notes.push(...mistypedVariables(env, OWN_VARIABLES));
  notes.push(...unexpandedVariables(savedPod ? env : container));
  return { ...resolveSettings(entries, types, notes), env, places, savedPod, notes };
}

function addEnvFile(
  container: Env,
  file: EnvFile | undefined,
  notes: Note[],
): Pick<Loaded, "env" | "places"> {
  if (!file) return { env: container, places: {} };
  const added = (table: Env): Env =>
    Object.fromEntries(Object.entries(table).filter(([name]) => !container[name]));
  const unused = Object.keys(file.variables).filter(
    (name) => container[name] && container[name] !== file.variables[name],
  );
  for (const note of file.notes) notes.push(note);
  if (unused.length > 0) {
    notes.push(
      info(
        `${unused.join(", ")} in ${file.path} ${unused.length > 1 ? "are" : "is"} not used: the environment wins`,
      ),
    );
  }
  return { env: { ...container, ...added(file.variables) }, places: added(file.places) };
}

function resolveSettings(
  entries: readonly Entry[],
  types: LoadOptions["types"],
  notes: Note[],
): Pick<Loaded, "settings" | "problems"> {
  const problems: Loaded["problems"] = {};
  const resolve = (key: SettingKey, preset?: Claim<unknown>): Claim<unknown> | undefined => {
    const type = types[key] ?? DECLARATIONS[key].type;
    const presetText = preset?.value ? FAULT_TOLERANT[key] : undefined;
    const text = presetText ?? DECLARATIONS[key].default;
    const source = presetText && preset?.source;
    const fallback = text === undefined ? undefined : byDefault(type.parse(text), source);
    const parse = ({ value }: Claim<string | string[]>): unknown => {
      if (unexpandedIn(value) && !type.mayHoldDollar) return undefined;
      return Array.isArray(value) ? type.parseList?.(value) : type.parse(value);
    };
    const own = entries.filter((entry) => entry.key === key);
    const { winner, value, overruled } = resolveClaims(own, parse);
    if (!winner) return fallback;
    if (value === undefined) {
      problems[key] = badValue(winner, type.expected);
      return fallback;
    }
    for (const loser of overruled) {
      const [won, lost] = [winner, loser].map((each) =>
        key === "command" ? each.source : describe(each),
      );
      if (loser.precedence === winner.precedence) {
        problems[key] = withFix(
          `${settingName(key)} is given twice: ${won} and ${lost}`,
          "keep one",
        );
      } else {
        notes.push(info(`${settingName(key)}: ${won} wins over ${lost}`));
      }
    }
    return { value, source: winner.source, at: winner.at, precedence: winner.precedence };
  };
  const preset = resolve("faultTolerant");
  const settings = Object.fromEntries(
    SETTING_KEYS.map((key) => [key, key === "faultTolerant" ? preset : resolve(key, preset)]),
  ) as Settings;
  return { settings, problems };
}
