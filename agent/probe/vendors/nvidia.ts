import { safe } from "../../base/safe.ts";
import { lines } from "../../base/text.ts";
import { describeFailure, type ToolRun } from "../tool.ts";
import {
  deviceAt,
  deviceFileSign,
  failedReading,
  filterDevices,
  shareOf,
  variableSign,
  type Device,
  type Fault,
  type Reading,
  type Vendor,
} from "../vendor.ts";

// One unknown field fails the whole query, so these are all older than driver 470.
const FIELDS = [
  "index",
  "uuid",
  "name",
  "temperature.gpu",
  "utilization.gpu",
  "mig.mode.current",
  "ecc.errors.uncorrected.volatile.total",
  "retired_pages.pending",
  "compute_mode",
  "memory.used",
  "memory.total",
  "driver_version",
] as const;
type Row = Partial<Record<(typeof FIELDS)[number], string>>;

// Where GKE mounts it. Only images built on CUDA's have that folder on PATH.
const MOUNTED_TOOL = "/usr/local/nvidia/bin/nvidia-smi";
const OWN_FILE = /^nvidia\d+$/;
const CORRUPT_INFOROM = 14;
/** These exit codes concern the query: a field is unknown, unsupported, forbidden or not in NVML. */
const QUERY_REFUSED = [2, 3, 4, 13];
const LOST_GPU = /unable to determine the device handle|gpu is lost/i;

const FIXES: [RegExp, string][] = [
  [
    /version mismatch/i,
    "reboot the host after its driver upgrade; keep the driver out of the image",
  ],
  [/NVML: Unknown Error/i, "the container has lost its GPUs: start a new one"],
  [/No devices were found/i, "request GPUs for the container (nvidia.com/gpu, or --gpus all)"],
  [LOST_GPU, "reboot or drain the host"],
];

export const nvidia: Vendor = {
  kind: "nvidia",
  noun: "GPU",
  tool: "nvidia-smi",
  toolFolders: [],
  libraryFolders: ["/usr/local/nvidia/lib64"],
  collectives: "nccl",
  ownFile: OWN_FILE,
  deviceFiles: ["nvidiactl", "nvidia-uvm"],
  deviceFilesFix:
    "request nvidia.com/gpu, or use docker run --gpus all; if /dev/nvidia-uvm is missing on the host, run nvidia-modprobe -u -c 0 there",
  variable: () => "CUDA_VISIBLE_DEVICES",

  sign: (container) =>
    deviceFileSign(container, OWN_FILE) ??
    variableSign(container, "NVIDIA_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"),

  async read(run) {
    const smi = async (...args: string[]): Promise<ToolRun | undefined> =>
      (await run("nvidia-smi", ...args)) ?? run(MOUNTED_TOOL, ...args);
    // The query has the health. The list has MIG instances, and still answers when a GPU is lost.
    const [query, list] = await Promise.all([
      smi(`--query-gpu=${FIELDS.join(",")}`, "--format=csv,noheader,nounits"),
      smi("-L"),
    ]);
    return query && list && readNvidiaSmi(query, list);
  },

  visible: (devices, env) =>
    filterDevices(devices, env, "CUDA_VISIBLE_DEVICES", (untrimmed, chosen) => {
      const entry = untrimmed.trim();
      const isNamed = ({ uuid = "", aliases = [] }: Device): boolean =>
        [uuid, ...aliases].some((name) => name.startsWith(entry));
      if (!/^(GPU|MIG)-/.test(entry)) return deviceAt(devices, entry);
      const device = devices.find(isNamed);
      // CUDA shows a process only one instance of a GPU.
      return device && entry.startsWith("MIG-") && chosen.includes(device) ? undefined : device;
    }),
};

function readNvidiaSmi(query: ToolRun, list: ToolRun): Reading {
  const rows = lines(query.output)
    .map(readRow)
    .filter(({ index = "", uuid }) => /^\d+$/.test(index) && uuid !== undefined);
  const listed = listedDevices(list.output);
  const queried = rows.map(({ index, uuid, name }) => ({
    index: Number(index),
    uuid,
    model: name,
  }));
  const devices: Device[] = listed.length >= queried.length ? listed : queried;
  if (devices.length === 0) {
    const fix = FIXES.find(([pattern]) => pattern.test(query.output))?.[1];
    return failedReading(query, fix, "check the host's NVIDIA driver");
  }

  const lost = lines(`${query.output}\n${list.output}`).find((line) => LOST_GPU.test(line));
  const faults = rows.flatMap(rowFaults);
  if (lost) faults.push({ fatal: true, text: safe(lost) });
  else if (query.exitCode === CORRUPT_INFOROM)
    faults.push({ fatal: false, text: "corrupt infoROM" });
  else if (query.failure) {
    const fatal = !QUERY_REFUSED.some((code) => code === query.exitCode);
    faults.push({ fatal, text: describeFailure(query) });
  }
  for (const device of devices) {
    const row = rows.find(({ index }) => Number(index) === device.index);
    device.memoryInUse = shareOf(row?.["memory.used"], row?.["memory.total"]);
    device.utilization = shareOf(row?.["utilization.gpu"], "100");
  }
  return { devices, faults, driver: /^[\d.]+$/.exec(rows[0]?.driver_version ?? "")?.[0] };
}

function readRow(line: string): Row {
  const cells = line.split(",");
  return Object.fromEntries(FIELDS.map((field, place) => [field, cells[place]?.trim()]));
}

function listedDevices(output: string): Device[] {
  const devices: Device[] = [];
  for (const line of lines(output)) {
    const [, index, model, uuid] = /^GPU (\d+): (.*) \(UUID: (\S+)\)/.exec(line) ?? [];
    if (index !== undefined) devices.push({ index: Number(index), model, uuid, aliases: [] });
    const instance = /^MIG .*\(UUID: (\S+)\)/.exec(line)?.[1];
    if (instance !== undefined) devices.at(-1)?.aliases?.push(instance);
  }
  return devices;
}

function rowFaults(row: Row): Fault[] {
  const { index, "ecc.errors.uncorrected.volatile.total": eccErrors } = row;
  const has = (pattern: RegExp): boolean => pattern.test(Object.values(row).join());
  const findings: [seen: boolean, fatal: boolean, text: string][] = [
    [has(/requires reset/i), true, "requires a reset"],
    [row.compute_mode === "Prohibited", true, "is in the compute mode Prohibited"],
    [has(/Unknown Error|ERR!/), false, "has a sensor that reports an error"],
    [Number(eccErrors) > 0, false, `has ${eccErrors} uncorrected ECC errors`],
    [row["retired_pages.pending"] === "Yes", false, "has memory pages waiting to be retired"],
    [row["mig.mode.current"] === "Enabled", false, "is in MIG mode, which NCCL does not support"],
  ];
  return findings.flatMap(([seen, fatal, text]) =>
    seen ? { fatal, text: `GPU ${index} ${text}`, deviceIndex: Number(index) } : [],
  );
}
