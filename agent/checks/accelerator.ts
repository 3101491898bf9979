// Checks of the node's GPUs, NPUs or DCUs.
import { isSetting, variable } from "../base/sourced.ts";
import { formatRanges, plural } from "../base/text.ts";
import { goodReading, vendorOf, VENDORS } from "../probe/accelerator.ts";
import type { Device, Fault } from "../probe/vendor.ts";
import { advise, fail, ok, warn, type CheckFunction } from "./check.ts";

// Drivers take some memory for themselves: an idle Ascend 910B shows 3 of 32 GB.
const MAX_IDLE_MEMORY_SHARE = 0.15;
const MAX_HOLDERS_SHOWN = 4;

export const checkDevices: CheckFunction = ({ accelerator: { inventory }, command, settings }) => {
  if (inventory.kind === "cpu") {
    const type = command.preferences.needsDevices;
    const wantsDevices = type && inventory.source !== type.source;
    return wantsDevices && settings.accelerator.value !== "cpu"
      ? fail(
          `${type.source} asks for ${type.value}, but this node has no device`,
          "request devices for the container; for a job on CPUs, set --accelerator cpu",
        )
      : ok(`CPU only (${inventory.source})`);
  }
  const { reading } = inventory;
  const { noun } = VENDORS[inventory.kind];
  if ("failure" in reading) {
    if (!reading.isInconclusive) return fail(reading.failure, reading.fix);
    return warn(
      `the ${noun}s' number and health are not known, since ${reading.failure}`,
      `set --processes-per-node; if the job can't use them, ${reading.fix}`,
    );
  }
  const count = plural(reading.devices.length, noun);
  if (reading.instead) {
    return warn(
      `/dev has ${count}, whose health is not known, since ${reading.instead.failure}`,
      `if that number is wrong, set --processes-per-node; if the job can't use them, ${reading.instead.fix}`,
    );
  }
  const models = [...new Set(reading.devices.flatMap(({ model }) => model ?? []))].join(", ");
  return ok(count + (models && `: ${models}`));
};

export const checkHealth: CheckFunction = ({ accelerator: { inventory, visible } }) => {
  const { faults, instead } = goodReading(inventory) ?? {};
  if (!faults || instead) return undefined;
  if (faults.length === 0) return ok(`${inventory.source} reports no fault`);

  const isUsed = ({ deviceIndex }: Fault): boolean =>
    deviceIndex === undefined ||
    (visible?.devices.some(({ index }) => index === deviceIndex) ?? true);
  const message = faults
    .map((fault) => (isUsed(fault) ? fault.text : `${fault.text} (not used by this job)`))
    .join("; ");
  return faults.some((fault) => fault.fatal && isUsed(fault))
    ? fail(message, "reset the device or reboot the host, or move the job to another host")
    : warn(message, "have the host looked at; the job may still run");
};

/** A vendor's tool can list devices that a process can't open. */
export const checkDeviceFiles: CheckFunction = ({
  accelerator: { inventory },
  container: { deviceFiles },
  lockedDeviceFiles,
}) => {
  const vendor = vendorOf(inventory);
  // Under WSL, /dev/dxg stands for them all.
  if (!vendor || !goodReading(inventory) || deviceFiles.includes("dxg")) return undefined;
  const why = `the runtime needs that to use the ${vendor.noun}s`;
  const missing = vendor.deviceFiles.filter((name) => !deviceFiles.includes(name));
  if (missing.length > 0)
    return warn(`the container lacks ${showDeviceFiles(missing)}; ${why}`, vendor.deviceFilesFix);
  if (lockedDeviceFiles.length === 0) return ok(showDeviceFiles(vendor.deviceFiles));
  return warn(
    `this user may not open ${showDeviceFiles(lockedDeviceFiles)}; ${why}`,
    "add the file's group with `securityContext: {supplementalGroups: [GID]}`, or docker run --group-add GID",
  );
};

/** This check only warns, since the user's script may source the toolkit itself. */
export const checkToolkit: CheckFunction = ({
  accelerator: { inventory },
  container: { env },
  toolkitScript,
}) => {
  const toolkit = vendorOf(inventory)?.toolkit;
  if (!toolkit) return undefined;
  const { name, variables, scripts } = toolkit;
  const sign = variables.find((each) => variable(env, each));
  if (sign !== undefined) return ok(`${name}'s environment is loaded (${sign})`);
  return warn(
    `${name}'s environment is not loaded (no ${variables[0]}), so PyTorch may not find its libraries; PID 1 never reads .bashrc`,
    toolkitScript
      ? `add --env-script ${toolkitScript}`
      : `install ${name} in the image, and add --env-script with its script, usually ${scripts[0]}`,
  );
};

export const checkVisibility: CheckFunction = ({ accelerator: { inventory, visible } }) => {
  if (!visible || inventory.kind === "cpu" || "failure" in inventory.reading) return undefined;
  const { chosenBy, unread, devices } = visible;
  if (!chosenBy) return ok("no variable hides a device");

  const total = inventory.reading.devices.length;
  const all = plural(total, VENDORS[inventory.kind].noun);
  const seen = `${chosenBy.source}="${chosenBy.value}" leaves ${devices.length} of ${all}`;
  const fix = `list the container's ids (0 to ${total - 1}) once each, ascending and without spaces`;
  if (devices.length === 0) return fail(seen, `${fix}; for a job on CPUs, set --accelerator cpu`);
  return unread ? warn(`${seen}: the runtime stops reading at "${unread}"`, fix) : ok(seen);
};

export const checkProcessCount: CheckFunction = ({ accelerator: { visible }, job, command }) => {
  if (!job || !visible?.devices.length) return undefined;
  const { value, source } = job.processesPerNode;
  const seen = `${plural(value, "process")} (${source}) on ${plural(visible.devices.length, "device")}`;
  const stated = job.topology.processesPerNode;
  const spare = visible.devices.length - value;
  // Kubeflow counts only resources that have "gpu" in their name, and else says 1.
  if (spare > 0 && stated?.precedence === "platform" && stated.source === "PET_NPROC_PER_NODE") {
    const fix = `to use them all, set --processes-per-node ${visible.devices.length}`;
    return advise(`${seen}, so ${plural(spare, "device")} will be idle`, fix);
  }
  if (spare >= 0) return ok(seen);

  // The platform's count reaches a command of the user's only as a variable, which it may not read.
  const isOnlyOffered = command.argv.length > 0 && !command.line && stated && !isSetting(stated);
  return (isOnlyOffered ? warn : fail)(
    `${seen}; a worker without a device of its own will crash`,
    `request ${value} devices, or set --processes-per-node ${visible.devices.length}`,
  );
};

export const checkMemory: CheckFunction = ({ accelerator: { inventory, visible }, doctor }) => {
  const vendor = vendorOf(inventory);
  if (!vendor || !visible) return undefined;
  const { devices } = visible;
  const seen = [showBusy(devices, vendor.noun), showHolders(devices, vendor.noun)]
    .filter(Boolean)
    .join(", and ");
  if (!seen) {
    const isMeasured = devices.some(({ memoryInUse }) => memoryInUse !== undefined);
    return isMeasured ? ok("the devices' memory is free") : undefined;
  }
  if (doctor) return ok(`${seen}, which is normal beside a running job`);
  // The last attempt's workers may still be ending.
  return advise(
    `${seen} before the launch; unless it is freed, the job may run out`,
    `look for leftover processes with ${vendor.tool} on the host, or ask for devices that are not shared`,
  );
};

function showBusy(devices: Device[], noun: string): string {
  const busy = devices.filter(({ memoryInUse = 0 }) => memoryInUse > MAX_IDLE_MEMORY_SHARE);
  if (busy.length === 0) return "";
  const most = Math.round(100 * Math.max(...busy.map(({ memoryInUse = 0 }) => memoryInUse)));
  const indexes = formatRanges(busy.map(({ index }) => index));
  return `up to ${most}% of the memory of ${noun} ${indexes} is in use`;
}

function showHolders(devices: Device[], noun: string): string {
  const all = devices.flatMap(({ index, holders = [] }) =>
    holders.map(
      ({ pid, name, megabytes }) =>
        `process ${pid}${name && ` (${name})`} holds ${megabytes} MB of ${noun} ${index}`,
    ),
  );
  const more = all.length - MAX_HOLDERS_SHOWN;
  return all.slice(0, MAX_HOLDERS_SHOWN).join(", ") + (more > 0 ? ` (and ${more} more)` : "");
}

function showDeviceFiles(names: string[]): string {
  return names.map((name) => `/dev/${name}`).join(", ");
}
