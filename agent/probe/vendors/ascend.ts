import { safe } from "../../base/safe.ts";
import { lines } from "../../base/text.ts";
import type { ToolRun } from "../tool.ts";
import {
  deviceAt,
  deviceFileSign,
  failedReading,
  filterDevices,
  shareOf,
  variableSign,
  type Device,
  type Reading,
  type Vendor,
} from "../vendor.ts";

// Each chip has two rows. Only the first has a word in its second cell: the other has a bus id or NA.
// The Ascend 950 gives the id a cell of its own, before the name.
const CHIP_ROW = /^\|\s*(\d+)(?:\s*\|\s*|\s+)([^|\s][^|]*)\|\s*(?!NA\b)([A-Za-z]+)\s*\|/;
const CHIP_ID = /^\|\s*(\d+)/;
/** The second row's last cell starts with AICore(%), and ends with the memory. */
const AI_CORE = /\|\s*(\d+)\s[^|]*\|$/;
const LAST_USAGE = /(\d+) *\/ *(\d+) *\|$/;
/** The card, the chip where cards have several, the process id, its name and its megabytes. */
const PROCESS_ROW = /^\|\s*(\d+)(?:\s+(\d+))?\s*\|\s*(\d+)\s*\|([^|]*)\|\s*(\d+)\s*\|/;
/** `UNKNOWN` is a chip that is absent or has not started. Chips with an `Alarm` often work. */
const UNUSABLE = /^(critical|unknown)$/i;
const OWN_FILE = /^davinci\d+$/;
const DRIVER = "/usr/local/Ascend/driver";

export const ascend: Vendor = {
  kind: "ascend",
  noun: "NPU",
  tool: "npu-smi",
  toolFolders: ["/usr/local/bin", `${DRIVER}/tools`],
  libraryFolders: [`${DRIVER}/lib64/common`, `${DRIVER}/lib64/driver`, `${DRIVER}/lib64`],
  collectives: "hccl",
  ownFile: OWN_FILE,
  deviceFiles: ["davinci_manager", "devmm_svm", "hisi_hdc"],
  deviceFilesFix:
    "request NPUs for the pod, or use docker run --device /dev/davinci_manager --device /dev/devmm_svm --device /dev/hisi_hdc",
  toolkit: {
    name: "CANN",
    scripts: ["/usr/local/Ascend/ascend-toolkit/set_env.sh", "/usr/local/Ascend/cann/set_env.sh"],
    variables: ["ASCEND_HOME_PATH", "ASCEND_TOOLKIT_HOME"],
  },
  variable: () => "ASCEND_RT_VISIBLE_DEVICES",

  sign: (container) =>
    deviceFileSign(container, OWN_FILE) ??
    variableSign(container, "ASCEND_VISIBLE_DEVICES", "ASCEND_RT_VISIBLE_DEVICES"),

  async read(run) {
    const info = (await run("npu-smi", "info")) ?? (await run("/usr/local/sbin/npu-smi", "info"));
    return info && readNpuSmi(info);
  },

  // CANN takes ascending ids only, and stops even at a space.
  visible: (devices, env) =>
    filterDevices(devices, env, "ASCEND_RT_VISIBLE_DEVICES", (entry, chosen) => {
      const device = deviceAt(devices, entry);
      return device && device.index > (chosen.at(-1)?.index ?? -1) ? device : undefined;
    }),
};

function readNpuSmi(run: ToolRun): Reading {
  const [chipTable = "", ...processTable] = run.output.split(/Process id/i);
  // On a chip without HBM the last column is its system's memory, a third full when idle.
  const hasHbm = chipTable.includes("HBM-Usage");
  const processes = lines(processTable.join(""));
  const chips = lines(chipTable).flatMap((line, place, rows) => {
    const [, card, model, health] = CHIP_ROW.exec(line) ?? [];
    if (health === undefined) return [];
    const [, used, total] = LAST_USAGE.exec(rows[place + 1] ?? "") ?? [];
    const memoryInUse = hasHbm ? shareOf(used, total) : undefined;
    const utilization = shareOf(AI_CORE.exec(rows[place + 1] ?? "")?.[1], "100");
    const holders = holdersOf(processes, card, CHIP_ID.exec(rows[place + 1] ?? "")?.[1]);
    return [{ card, health, device: { model: model?.trim(), memoryInUse, utilization, holders } }];
  });
  if (chips.length === 0 || run.failure) {
    const knownFix = /dcmi mod(el|ule) initializ/.test(run.output)
      ? "another container probably holds these NPUs: stop it, or ask for others"
      : undefined;
    return failedReading(run, knownFix, `mount the host's ${DRIVER} and the /dev/davinci* devices`);
  }
  return {
    driver: /\bVersion: *([\w.]+)/.exec(chipTable)?.[1],
    devices: chips.map(({ device }, index) => ({ index, ...device })),
    faults: chips.flatMap(({ card, health }, deviceIndex) => {
      const text = `NPU ${deviceIndex} (card ${card}) has the health ${health}`;
      return /^ok$/i.test(health) ? [] : [{ fatal: UNUSABLE.test(health), text, deviceIndex }];
    }),
  };
}

function holdersOf(
  rows: string[],
  card: string | undefined,
  chip: string | undefined,
): Device["holders"] {
  return rows.flatMap((row) => {
    const [, onCard, onChip = chip, pid, name = "", megabytes] = PROCESS_ROW.exec(row) ?? [];
    if (onCard !== card || onChip !== chip) return [];
    return [{ pid: Number(pid), name: safe(name.trim()), megabytes: Number(megabytes) }];
  });
}
