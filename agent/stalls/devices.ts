import { within } from "../base/waiting.ts";
import type { Accelerator } from "../plan/accelerator.ts";
import type { NodeContext } from "../prepare/context.ts";
import { vendorOf, vendorToolRunner } from "../probe/accelerator.ts";
import type { Device } from "../probe/vendor.ts";

/** Anyone in the pod's network may ask, so a vendor's tool is run no more often than this. */
const FRESH_MS = 2000;
/** A slow tool's answer is used for the next question. */
const WAIT_MS = 1500;

/** Reads the use and memory of this node's devices again, for `trainagent top`. */
export class DeviceMeter {
  private devices: Device[] = [];
  private reading: Promise<void> | undefined;
  private readAt = -Infinity;

  constructor(
    private readonly context: NodeContext,
    private readonly accelerator: Accelerator,
  ) {}

  /** The job's devices, in the order of the local ranks. */
  async read(): Promise<Device[]> {
    if (performance.now() - this.readAt >= FRESH_MS) this.reading ??= this.runTool();
    if (this.reading) await within(WAIT_MS, this.reading);
    return this.devices;
  }

  private async runTool(): Promise<void> {
    const { container, settings } = this.context;
    const { inventory, visible } = this.accelerator;
    const run = vendorToolRunner(container, settings.probeTimeout.value);
    const reading = await vendorOf(inventory)?.read(run, container);
    const all = reading && "devices" in reading ? reading.devices : [];
    this.devices = (visible?.devices ?? []).map(
      ({ index }) => all.find((each) => each.index === index) ?? { index },
    );
    this.readAt = performance.now();
    this.reading = undefined;
  }
}
