// Some errors don't say their cause, but the disk or the devices may know it.
import { within } from "../base/waiting.ts";
import { showSize } from "../checks/check.ts";
import type { Plan } from "../plan/plan.ts";
import type { NodeContext } from "../prepare/context.ts";
import { goodReading, vendorOf, vendorToolRunner } from "../probe/accelerator.ts";
import { findFullFolder, writableMounts } from "../probe/full-disk.ts";
import { rootFsAt } from "../probe/rootfs.ts";
import type { Failure } from "./cause.ts";
import { MAX_LINES, quote, TOLD_FILE } from "./quote.ts";
import { findSignature } from "./signatures.ts";

/** The other nodes wait for the answer, and a faulty device may hang its vendor's tool. */
const ASK_MS = 5000;

export async function askSystem<T extends Failure>(
  failure: T,
  context: NodeContext,
  plan: Plan,
): Promise<T> {
  const { ask } = findSignature(failure.signature) ?? {};
  if (ask !== "disk" && ask !== "devices") return failure;
  const asked = ask === "disk" ? askDisk(failure, context) : askDevices(context, plan);
  const answer = await within(ASK_MS, asked);
  if (!answer) return failure;
  const { signature, isGuess, finding } = answer;
  const lines = [...failure.lines.slice(0, MAX_LINES - 1), quote(`trainagent: ${finding}`)];
  return { ...failure, signature, isGuess, lines };
}

type Answer = Pick<Failure, "signature" | "isGuess"> & { finding: string };

async function askDisk(failure: Failure, context: NodeContext): Promise<Answer | undefined> {
  const file = failure.lines.flatMap((line) => TOLD_FILE.exec(line)?.[1] ?? []).at(-1);
  const mounts = (): string[] => writableMounts(rootFsAt(context.settings.root));
  const full = await findFullFolder(file ? [file] : mounts(), ASK_MS);
  if (!full) return undefined;
  const room = full.isOutOfInodes ? "no inode" : showSize(full.freeBytes ?? 0);
  // Without the file's name, the full volume may be another than the one that was written to.
  const isGuess = file === undefined ? true : failure.isGuess;
  return {
    signature: "disk-full",
    isGuess,
    finding: `the volume of ${full.path} has ${room} left`,
  };
}

async function askDevices(context: NodeContext, plan: Plan): Promise<Answer | undefined> {
  const { container } = context;
  const { inventory, visible } = plan.accelerator;
  if (inventory.kind === "cpu") return undefined;
  const reading = await vendorOf(inventory)?.read(vendorToolRunner(container, ASK_MS), container);
  if (!reading) return undefined;
  if (!("devices" in reading)) {
    // A tool that listed the devices at the start and fails now is evidence, but no proof.
    const before = goodReading(inventory);
    return before && !before.instead && !reading.isInconclusive
      ? { signature: "device-lost", isGuess: true, finding: reading.failure }
      : undefined;
  }
  const isUsed = (index: number | undefined): boolean =>
    index === undefined || (visible?.devices.some((each) => each.index === index) ?? true);
  const faults = reading.faults.flatMap(({ fatal, deviceIndex, text }) =>
    fatal && isUsed(deviceIndex) ? text : [],
  );
  if (faults.length === 0) return undefined;
  return {
    signature: "device-fault",
    finding: `${inventory.source} reports: ${faults.join("; ")}`,
  };
}
