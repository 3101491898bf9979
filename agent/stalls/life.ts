// Whether a rank whose stack stands still is at work. A host that waits for NCCL spins, and its device
// shows full use, so neither load proves anything. What such a wait never does is return.
import type { Work } from "../os/work-meter.ts";
import type { HookReport } from "../ranks/protocol.ts";

export function isAtWork(
  work: Work,
  report: Pick<HookReport, "activity" | "loop" | "pending"> | undefined,
  isSilent: boolean,
): boolean {
  // A silent rank's report is old. And a loop beside a collective that hangs is a poll of it.
  const loop = isSilent || report?.pending ? null : report?.loop;
  const mayCompute = report?.activity === "compiling" || report?.activity === "delegating";
  return (
    work.usesDisk ||
    work.childComputes ||
    work.childWrites ||
    loop === "device" ||
    (loop === "host" && work.mainThreadComputes) ||
    (work.computes && mayCompute)
  );
}
