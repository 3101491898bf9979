import type { Evidence } from "../../blame/blame.ts";
import type { NodeIdentity } from "../../blame/cause.ts";
import type { Policy } from "../../peers/barrier/messages.ts";

/** A link that the other end closes without a goodbye, and that is not back by then, is a dead agent. */
export const RECONNECT_WINDOW_MS = 10_000;
/** A reset may come from a middlebox, and the other end may need three heartbeats to notice it. */
const RESET_WINDOW_MS = 60_000;
/** A collective that is seen this long after a link has closed was entered after it. */
const SAMPLE_LAG_MS = 3000;
const MAX_HEARTBEAT_MS = 5000;
const MIN_HEARTBEAT_MS = 50;
const MISSED_HEARTBEATS = 3;

/** Heartbeats come often enough for the time-out to see several. */
export function heartbeatMs({ peerTimeoutMs }: Policy): number {
  return Math.max(MIN_HEARTBEAT_MS, Math.min(MAX_HEARTBEAT_MS, peerTimeoutMs / 4));
}

/** What one end knows of the other, from when it last heard it and whether the link has closed. */
export class LinkHealth {
  private closedAt: number | undefined;
  private windowMs = RECONNECT_WINDOW_MS;
  /** When this node's workers last entered a collective of the job, which needs the other node too. */
  private collectiveAt = -Infinity;
  /** True from the warning that the link is down until the link is back. */
  private isReportedDown = false;
  /** True if it was quiet already before the job had another reason to end. */
  private wasQuietFirst = false;

  constructor(
    private readonly policy: Policy,
    private heardAt: number,
  ) {}

  /**
   * The other node as a cause. Without `isLost` it may yet come back. So may one that went silent
   * only after a failure: that is no longer waited for, but its silence has caused nothing.
   */
  evidence(node: NodeIdentity, isLost: boolean): Evidence {
    const link = this.closedAt === undefined ? "silent" : "closed";
    const isSure = isLost && (link === "closed" || this.wasQuietFirst);
    return {
      cause: { kind: "lost", ...node, link },
      at: this.closedAt ?? this.heardAt,
      weight: isSure ? undefined : "unconfirmed",
    };
  }

  /** True if the link had been reported as down. */
  noteMessage(now: number): boolean {
    const wasDown = this.isReportedDown;
    this.heardAt = now;
    this.closedAt = undefined;
    this.isReportedDown = this.wasQuietFirst = false;
    return wasDown;
  }

  close(now: number, isReset = false): void {
    if (this.closedAt !== undefined) return;
    this.closedAt = now;
    this.windowMs = isReset ? RESET_WINDOW_MS : RECONNECT_WINDOW_MS;
  }

  noteCollective(at: number): void {
    this.collectiveAt = at;
  }

  isQuiet(now: number): boolean {
    const isOverdue = now - this.heardAt > MISSED_HEARTBEATS * heartbeatMs(this.policy);
    return isOverdue || this.closedAt !== undefined;
  }

  /** True once for each spell of quiet. */
  hasJustGoneDown(now: number): boolean {
    if (this.isReportedDown || !this.isQuiet(now)) return false;
    return (this.isReportedDown = true);
  }

  /** Silence gets the whole peer time-out only while there is healthy training to protect. */
  isLost(now: number, isJobEnding: boolean): boolean {
    this.wasQuietFirst ||= !isJobEnding && this.isQuiet(now);
    const endingTimeoutMs = isJobEnding ? MISSED_HEARTBEATS * MAX_HEARTBEAT_MS : Infinity;
    const { closedAt = now } = this;
    // While the collectives advance the other node lives, whatever has become of this link.
    const collectiveAt = isJobEnding ? -Infinity : this.collectiveAt;
    const silentMs = now - Math.max(this.heardAt, collectiveAt);
    const hasOutlivedLink = collectiveAt > closedAt + SAMPLE_LAG_MS;
    return (
      silentMs >= Math.min(this.policy.peerTimeoutMs, endingTimeoutMs) ||
      (now - closedAt >= this.windowMs && !hasOutlivedLink)
    );
  }
}
