import type { Log } from "../base/log.ts";
import { within } from "../base/waiting.ts";
import { PROGRAM_NAMES } from "../launchers/index.ts";
import type { Plan } from "../plan/plan.ts";
import type { NodeContext } from "../prepare/context.ts";
import { writeAtomically, writeHook } from "../prepare/work-folder.ts";
import { installed } from "../probe/programs.ts";

/** A shell remembers where it found a shim, and fails if a cleaner has removed that since. */
const RESTORE_MS = 10_000;
const LAST_WRITE_MS = 2000;

/** Writes the files of a plan, and writes them again if something cleans the work folder. */
export class PlanFiles {
  private restoring: Promise<null> | undefined;
  private timer: NodeJS.Timeout | undefined;

  constructor(
    private readonly planned: Plan,
    private readonly context: NodeContext,
    private readonly log: Log,
  ) {}

  async write(): Promise<null> {
    const { planned, context } = this;
    for (const file of Object.values(planned.files)) await writeAtomically(file);
    const shims = await installed(
      planned.intercepts ? PROGRAM_NAMES : [],
      context.env,
      context.disk,
    );
    if (planned.hookFolder) await writeHook(planned.hookFolder, shims, this.log);
    return null;
  }

  keep(): void {
    if (this.planned.intercepts) this.timer = setInterval(() => void this.restore(), RESTORE_MS);
  }

  async release(): Promise<void> {
    clearInterval(this.timer);
    if (this.restoring) await within(LAST_WRITE_MS, this.restoring);
  }

  restore(): Promise<null> {
    return (this.restoring ??= this.write()
      .catch(() => null)
      .finally(() => (this.restoring = undefined)));
  }
}
