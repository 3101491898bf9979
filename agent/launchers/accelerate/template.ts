import path from "node:path";
import { YAML11_SCHEMA } from "js-yaml";
import { AgentError, usageError } from "../../base/errors.ts";
import type { Env, Sourced, Claim } from "../../base/sourced.ts";
import { badValue } from "../../settings/bad-value.ts";
import type { Disk } from "../../settings/disk.ts";
import { isMapping, splitList } from "../../settings/values.ts";
import { parseYaml } from "../../settings/yaml.ts";
import type { LauncherLine, StatedJob, Template } from "../launcher.ts";
import { hasOption, optionValue } from "../line.ts";
import { asMeant, quotePlaceholders } from "./template-spelling.ts";

export const TYPE_BY_SWITCH = {
  use_deepspeed: "DEEPSPEED",
  use_fsdp: "FSDP",
  use_megatron_lm: "MEGATRON_LM",
  multi_gpu: "MULTI_GPU",
  cpu: "MULTI_CPU",
};

const PLACEHOLDER_ADDRESS = /[$%@*?<{]|^[A-Z]+$|^[A-Z\d]+_[A-Z\d_]*$|^_|^[xX]+(\.[xX]+)*$/;

/** The line's file, or else the setting's, or else the one that accelerate itself would read. */
export async function findTemplate(
  line: LauncherLine | undefined,
  setting: Claim<string> | undefined,
  env: Env,
  disk: Disk,
): Promise<Template | undefined> {
  const typed = optionValue(line, "config_file");
  // A default does not conflict with the line: that is how a script's launch inherits the setting.
  const isNamedTwice = typed && setting && setting.precedence !== "default";
  if (isNamedTwice && disk.resolve(typed.value) !== disk.resolve(setting.value)) {
    throw usageError(
      `${typed.source} is ${typed.value}, but ${setting.source} is ${setting.value}`,
      "name the template once",
    );
  }
  // The line works without a file, which few would guess.
  if (typed && !(await disk.has(typed.value))) {
    throw usageError(
      `cannot read ${typed.value} (${typed.source}): no such file or folder`,
      "correct the path, or mount the file into the container; without --config_file, trainagent writes the file itself",
    );
  }
  const file = typed ?? setting ?? (line && (await defaultTemplateFile(env, disk)));
  return file?.value ? parseTemplate(await disk.readText(file), file) : undefined;
}

function parseTemplate(text: string, file: Sourced<string>): Template {
  const path = file.value;
  const written = parseYaml(quotePlaceholders(text), path, YAML11_SCHEMA, { lastKeyWins: true });
  const template = { ...written, path, keys: asMeant(written.keys) };
  if (Object.keys(template.keys).length === 0) {
    throw usageError(`${path} (${file.source}) is empty`, "check that it is the right file");
  }
  // Only these two keys are validated, since the agent acts on them. accelerate checks the others.
  const { distributed_type: type, gpu_ids: ids } = template.keys;
  if (typeof type === "string" && !/^[A-Z_]+$/.test(type)) {
    const given = stated(template, "distributed_type", type);
    throw new AgentError(badValue(given, "one of accelerate's types, such as MULTI_GPU"));
  }
  if (typeof ids === "string" && !/^[\w\s,/[\]-]*$/.test(ids)) {
    throw new AgentError(badValue(stated(template, "gpu_ids", ids), "all, or ids such as 0,1"));
  }
  return template;
}

/** The file that `accelerate config` saves, which accelerate reads when its line names none. */
async function defaultTemplateFile(env: Env, disk: Disk): Promise<Sourced<string> | undefined> {
  const cache = env.XDG_CACHE_HOME ?? path.join(env.HOME ?? "/root", ".cache");
  const file = path.join(env.HF_HOME ?? `${cache}/huggingface`, "accelerate/default_config.yaml");
  return (await disk.has(file)) ? { value: file, source: "accelerate's default file" } : undefined;
}

/** Reads a key that holds a number. Anything else there is a placeholder, and is replaced. */
export function templateNumber(template: Template, key: string): Sourced<string> | undefined {
  const value = String(template.keys[key]).trim();
  return /^\d+$/.test(value) ? stated(template, key, value) : undefined;
}

/** A key of one of the template's sections, or the line's option of the same name, which wins. */
export function sectionValue(
  line: LauncherLine | undefined,
  template: Template | undefined,
  section: string,
  key: string,
): Sourced<string> | undefined {
  const keys = template?.keys[section];
  const value = isMapping(keys) ? keys[key] : undefined;
  const isGiven = typeof value === "number" || (typeof value === "string" && value !== "");
  return (
    optionValue(line, key) ??
    (isGiven ? { value: String(value), source: `${key} in ${template?.path}` } : undefined)
  );
}

function stated({ path, placeOf }: Template, key: string, value: string): Sourced<string> {
  return { value, source: path, at: placeOf(key) };
}

export function templateAddress(template: Template): Sourced<string> | undefined {
  const address = template.keys.main_process_ip;
  const isAddress =
    typeof address === "string" && address !== "" && !PLACEHOLDER_ADDRESS.test(address);
  return isAddress ? stated(template, "main_process_ip", address) : undefined;
}

export function templateStatements(template: Template): StatedJob {
  const positive = (key: string): Sourced<string> | undefined => {
    const found = templateNumber(template, key);
    return Number(found?.value) > 0 ? found : undefined;
  };
  const machines = positive("num_machines");
  const nodeCount = Number(machines?.value) > 1 ? machines : undefined;

  return {
    nodeCount,
    masterAddr: nodeCount && templateAddress(template),
    masterPort: positive("main_process_port"),
    totalProcesses: positive("num_processes"),
  };
}

/** The kind of accelerate job that the user asked for. A switch on the line beats the template. */
export function distributedType(
  line: LauncherLine | undefined,
  template: Template | undefined,
): Sourced<string> | undefined {
  const [name, value] =
    Object.entries(TYPE_BY_SWITCH).find(([each]) => hasOption(line, each)) ?? [];
  if (value !== undefined) return { value, source: `accelerate --${name}` };
  const type = template?.keys.distributed_type;
  return template && typeof type === "string" ? { value: type, source: template.path } : undefined;
}

export function gpuIds(ids: Sourced<unknown> | undefined): Sourced<string[]> | undefined {
  if (typeof ids?.value !== "string" || /^(all)?$/i.test(ids.value.trim())) return undefined;
  return { value: splitList(ids.value.replace(/[[\]]/g, "")), source: ids.source };
}
