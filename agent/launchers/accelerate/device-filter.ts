import type { Sourced } from "../../base/sourced.ts";
import type { Disk } from "../../settings/disk.ts";
import { readHostfile } from "../deepspeed/hostfile.ts";
import type { DeviceFilter, LauncherLine, Template } from "../launcher.ts";
import { distributedType, sectionValue } from "./template.ts";

/** The filter that accelerate would hand to the `deepspeed` command. Exclusion wins, as it does there. */
export async function findDeviceFilter(
  line: LauncherLine | undefined,
  template: Template | undefined,
  disk: Disk,
): Promise<DeviceFilter | undefined> {
  const given = (name: string): Sourced<string> | undefined =>
    sectionValue(line, template, "deepspeed_config", `deepspeed_${name}`);
  // With `standard`, accelerate itself reads no filter.
  if (distributedType(line, template)?.value !== "DEEPSPEED") return undefined;
  if (given("multinode_launcher")?.value === "standard") return undefined;

  const exclusion = given("exclusion_filter");
  const filter = exclusion ?? given("inclusion_filter");
  if (!filter) return undefined;
  const hostfile = await readHostfile(given("hostfile"), disk).catch(() => undefined);
  return { ...filter, excludes: exclusion !== undefined, hosts: hostfile?.hosts?.value };
}
