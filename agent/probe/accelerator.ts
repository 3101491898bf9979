import type { Sourced } from "../base/sourced.ts";
import type { Container } from "./container.ts";
import { DEFAULT_PATH } from "./programs.ts";
import { toolRunner, type RunTool } from "./tool.ts";
import type { FailedReading, GoodReading, Reading, Vendor, VendorKind } from "./vendor.ts";
import { ascend } from "./vendors/ascend.ts";
import { nvidia } from "./vendors/nvidia.ts";
import { amd, hygon } from "./vendors/rocm.ts";

export const VENDORS: Record<VendorKind, Vendor> = { nvidia, ascend, hygon, amd };

/** The node's devices, before any visibility variable. */
export type Inventory =
  { kind: "cpu"; source: string } | { kind: VendorKind; source: string; reading: Reading };

export function vendorOf({ kind }: Inventory): Vendor | undefined {
  return kind === "cpu" ? undefined : VENDORS[kind];
}

/** Undefined on CPU, and when the vendor's tool failed. */
export function goodReading(inventory: Inventory): GoodReading | undefined {
  return inventory.kind !== "cpu" && "devices" in inventory.reading ? inventory.reading : undefined;
}

/**
 * Runs the vendors' tools with their usual folders after the user's own. A tool is looked for there
 * only if the container shows such devices, since images for CPU jobs carry the tools too.
 */
export function vendorToolRunner(container: Container, timeoutMs: number): RunTool {
  const { env } = container;
  const vendors = Object.values(VENDORS);
  const tools = vendors.flatMap((vendor) => (vendor.sign(container) ? vendor.toolFolders : []));
  const libraries = vendors.flatMap(({ libraryFolders }) => libraryFolders);
  const folders = {
    PATH: [env.PATH ?? DEFAULT_PATH, ...tools].join(":"),
    LD_LIBRARY_PATH: [env.LD_LIBRARY_PATH, ...libraries].filter(Boolean).join(":"),
  };
  return toolRunner({ ...env, ...folders }, timeoutMs);
}

const CPU_FIX = "for a job on CPUs, set --accelerator cpu";

export async function probeAccelerator(
  wanted: Sourced<VendorKind | "auto" | "cpu">,
  container: Container,
  run: RunTool,
): Promise<Inventory> {
  if (wanted.value === "cpu") return { kind: "cpu", source: wanted.source };
  const vendors = wanted.value === "auto" ? Object.values(VENDORS) : [VENDORS[wanted.value]];
  const readings = await Promise.all(vendors.map((vendor) => vendor.read(run, container)));
  const answers = vendors.flatMap(({ kind, tool }, place) => {
    const reading = readings[place];
    return reading ? [{ kind, source: tool, reading }] : [];
  });
  // An image may carry several vendors' tools. The one that finds devices is right.
  const answer =
    answers.find(({ reading }) => "devices" in reading) ??
    answers.find(({ kind }) => hasDeviceFiles(VENDORS[kind], container)) ??
    answers[0];
  if (answer) {
    const { kind, reading } = answer;
    return "devices" in reading ? answer : withoutTool(VENDORS[kind], reading, container);
  }

  const asked = wanted.value === "auto" ? undefined : `${wanted.source} is ${wanted.value}`;
  // NVIDIA goes last, since the other vendors' users set CUDA_VISIBLE_DEVICES too.
  for (const vendor of [...vendors.slice(1), ...vendors.slice(0, 1)]) {
    const sign = asked ?? vendor.sign(container);
    if (sign === undefined) continue;
    const failure = `${vendor.tool} is not on PATH, but ${vendor.noun}s are expected (${sign})`;
    const fix = `give the container its ${vendor.noun}s and ${vendor.tool}; ${CPU_FIX}`;
    return { kind: vendor.kind, source: sign, reading: { failure, fix } };
  }
  return { kind: "cpu", source: "no sign of a device" };
}

/** The inventory of a node whose tool listed no device. The device files may still show some. */
function withoutTool(vendor: Vendor, reading: FailedReading, container: Container): Inventory {
  const { kind, tool, ownFile } = vendor;
  if (!reading.isInconclusive || !hasDeviceFiles(vendor, container)) {
    // Without a sign of a device, the tool may only have come with the image.
    const fix = vendor.sign(container) ? reading.fix : `${reading.fix}; ${CPU_FIX}`;
    return { kind, source: tool, reading: { failure: reading.failure, fix } };
  }
  if (!ownFile) return { kind, source: tool, reading };
  const files = container.deviceFiles.filter((name) => ownFile.test(name));
  const devices = files.map((_, index) => ({ index }));
  return { kind, source: "the device files", reading: { devices, faults: [], instead: reading } };
}

function hasDeviceFiles(vendor: Vendor, container: Container): boolean {
  return vendor.sign({ ...container, env: {} }) !== undefined;
}
