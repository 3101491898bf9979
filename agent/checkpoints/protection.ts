// The one line of --fault-tolerant. A setting beside it may have changed any part.
import { formatDuration } from "../base/text.ts";
import type { Settings } from "../settings/declaration.ts";
import type { Framework } from "./messages.ts";

const NAMES: Record<Framework, string> = {
  transformers: "Trainer of transformers",
  lightning: "Trainer of Lightning",
  accelerate: "accelerate loop",
};

/** `canAgree` is false where the agents are not linked. */
export function describeProtection(
  framework: Framework,
  { faultTolerant, saveOnStop, saveEvery, autoResume, maxRestarts, stallTimeout }: Settings,
  canAgree: boolean,
): string {
  const parts = [
    saveOnStop.value && canAgree && "a save on a stop",
    saveEvery.value === "auto"
      ? "extra saves in about 2% of the time"
      : saveEvery.value !== Infinity && `an extra save every ${formatDuration(saveEvery.value)}`,
    autoResume.value && "resuming from the newest whole checkpoint",
    maxRestarts.value > 0 && `${maxRestarts.value} restart${maxRestarts.value > 1 ? "s" : ""}`,
    stallTimeout.value !== Infinity &&
      `a limit of ${formatDuration(stallTimeout.value)} on a stall`,
  ];
  const list = parts.filter(Boolean).join(", ") || "nothing";
  return `${faultTolerant.source} protects this ${NAMES[framework]} by: ${list}`;
}
