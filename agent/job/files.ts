import path from "node:path";
import type { Log } from "../base/log.ts";
import { within } from "../base/waiting.ts";
import { PROGRAM_NAMES } from "../launchers/index.ts";
import type { PlannedFile } from "../launchers/launcher.ts";
import type { Plan } from "../plan/plan.ts";
import type { NodeContext } from "../prepare/context.ts";
import { writeAtomically, writeHook } from "../prepare/work-folder.ts";
import { pythonBehind } from "../probe/installation.ts";
import { findProgram } from "../probe/programs.ts";
import { SHIM_FOLDER } from "../python/files.ts";
import { shimText } from "../python/shim.ts";

/** Writes the files of a plan, and writes them again for a launch that comes after a cleaner. */
export class PlanFiles {
  private restoring: Promise<null> | undefined;

  constructor(
    private readonly planned: Plan,
    private readonly context: NodeContext,
    private readonly log: Log,
  ) {}

  async write(): Promise<null> {
    const { files, hookFolder, intercepts } = this.planned;
    for (const file of Object.values(files)) await writeAtomically(file);
    if (hookFolder)
      await writeHook(hookFolder, intercepts ? await this.shims(hookFolder) : [], this.log);
    return null;
  }

  /** A launch goes on without the files if their volume does not answer. */
  async restore(): Promise<void> {
    this.restoring ??= this.write()
      .catch(() => null)
      .finally(() => (this.restoring = undefined));
    await within(this.context.disk.limitMs, this.restoring);
  }

  /** One for each launcher that is installed. */
  private async shims(hookFolder: string): Promise<PlannedFile[]> {
    const { env, disk } = this.context;
    const shims = [];
    for (const name of PROGRAM_NAMES) {
      const launcher = await findProgram(name, env, disk);
      const interpreter = launcher?.isExecutable && (await pythonBehind(name, env, disk));
      const python = interpreter ? await findProgram(interpreter, env, disk) : undefined;
      if (!launcher || !python?.isExecutable) continue;
      const file = path.join(hookFolder, SHIM_FOLDER, name);
      const text = shimText({ file, launcher: launcher.path, python: python.path });
      if (text) shims.push({ path: file, text });
    }
    return shims;
  }
}
