// The settings that each source gives: the environment, the env file and the config file.
import { FAILSAFE_SCHEMA } from "js-yaml";
import { AgentError, withFix } from "../base/errors.ts";
import { warning, type Note } from "../base/log.ts";
import { variable, type Claim, type Env, type Sourced } from "../base/sourced.ts";
import {
  findSetting,
  SETTING_KEYS,
  settingName,
  variableName,
  type SettingKey,
} from "./declaration.ts";
import type { Disk } from "./disk.ts";
import type { EnvFile } from "./env-file.ts";
import { didYouMean, nearestName } from "./nearest.ts";
import { parseYaml } from "./yaml.ts";

const MAX_PROBLEMS_SHOWN = 20;
const NAMES_A_FILE: SettingKey[] = ["config", "envScript", "accelerateConfig"];

/** A setting as one source wrote it, not yet parsed. */
export interface Entry extends Claim<string | string[]> {
  key: SettingKey;
}

export function environmentEntries(env: Env): Entry[] {
  return SETTING_KEYS.flatMap((key) => {
    const found = variable(env, variableName(key));
    return found ? [{ ...found, key, precedence: "environment" }] : [];
  });
}

export function envFileEntries({ path, variables, places }: EnvFile): Entry[] {
  return environmentEntries(variables).map((entry) => ({
    ...entry,
    source: `${entry.source} in ${path}`,
    at: places[entry.source],
    precedence: "dotenv",
  }));
}

export async function configEntries(file: Sourced<string>, disk: Disk): Promise<Entry[]> {
  // The failsafe schema keeps every scalar as text, so a command's `007` stays `007`.
  const { keys, placeOf } = parseYaml(await disk.readText(file), file.value, FAILSAFE_SCHEMA);
  const known = SETTING_KEYS.filter((key) => key !== "config");
  const entries: Entry[] = [];
  const problems: string[] = [];
  for (const [name, given] of Object.entries(keys)) {
    const key = findSetting(name);
    const at = placeOf(name);
    const value = typeof given === "string" ? given.trim() : given;
    if (!key || key === "config") {
      const hint = didYouMean(nearestName(name, known.map(settingName)));
      problems.push(withFix(`${at} is not a setting${hint}`, "use a name from trainagent --help"));
    } else if (!isFlat(value)) {
      problems.push(withFix(`${at} is nested`, "give it one value, or a flat list"));
    } else if (Array.isArray(value) || !/^(|~|null)$/i.test(value)) {
      entries.push({ key, value, source: `${name} in ${file.value}`, at, precedence: "config" });
    }
    if (problems.length === MAX_PROBLEMS_SHOWN) break;
  }
  if (problems.length > 0) throw new AgentError(problems.join("\n"));
  return entries;
}

function isFlat(value: unknown): value is string | string[] {
  return [value].flat().every((item) => typeof item === "string");
}

/** Drops the settings of a pod's saved environment that name files which only the pod has. */
export async function withoutPodFiles(
  entries: Entry[],
  disk: Disk,
  notes: Note[],
): Promise<Entry[]> {
  const kept: Entry[] = [];
  for (const entry of entries) {
    const { key, value, source } = entry;
    const advice = `copy it from the pod, and name the copy with --${settingName(key)}`;
    if (!NAMES_A_FILE.includes(key) || (await disk.has(String(value)))) kept.push(entry);
    else
      notes.push(warning(`${String(value)} (${source}) is not here, and is left out; ${advice}`));
  }
  return kept;
}
