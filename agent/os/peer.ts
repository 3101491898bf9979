import type { Libc } from "./libc.ts";
import { isDescendant } from "./proc.ts";

/**
 * Whether a Unix socket's other end is root, this user, or a process of the job that has become
 * another user, as under gosu. Undefined where the kernel can't be asked.
 */
export function isOwnPeer(descriptor: number, libc: Libc | undefined): boolean | undefined {
  const peer = libc?.peerOf(descriptor);
  return peer && (peer.uid === 0 || peer.uid === process.geteuid?.() || isDescendant(peer.pid));
}
