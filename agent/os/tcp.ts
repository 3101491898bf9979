// How many bytes each TCP connection has carried. /proc counts a socket's bytes for no process, so
// this asks the kernel's sock_diag, as `ss -i` does. That needs no privilege.
import { closeSync, readSync, writeSync } from "node:fs";
import { endianness } from "node:os";
import { orUndefined } from "../base/errors.ts";
import type { Libc } from "./libc.ts";

const [AF_INET, AF_INET6, IPPROTO_TCP] = [2, 10, 6];
const [SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST, NLM_F_DUMP] = [20, 0x1, 0x300];
const INET_DIAG_INFO = 2;
/** Established, and closed in one direction: FIN_WAIT1, FIN_WAIT2 and CLOSE_WAIT. */
const STATES = (1 << 1) | (1 << 4) | (1 << 5) | (1 << 8);
/** Offsets from the start of a netlink message. */
const REQUEST = { type: 4, flags: 6, family: 16, protocol: 17, wants: 18, states: 20, end: 72 };
const ANSWER = { type: 4, inode: 84, attributes: 88 };
/** Offsets in `tcp_info`. */
const INFO = { bytesAcked: 120, bytesReceived: 128, end: 136 };
const DATAGRAM_BYTES = 32_768;

/** Sent and received, by the socket's inode, in this network namespace. Empty if none are told. */
export function readTcpBytes(libc: Libc | undefined): Map<number, number> {
  const bytes = new Map<number, number>();
  const socket = endianness() === "LE" ? libc?.openSocketDiagnostics() : undefined;
  if (socket === undefined) return bytes;
  for (const family of [AF_INET, AF_INET6]) {
    orUndefined(() => {
      writeSync(socket, requestFor(family));
      for (const answer of answersOn(socket))
        bytes.set(answer.readUInt32LE(ANSWER.inode), bytesIn(answer));
    });
  }
  closeSync(socket);
  return bytes;
}

function requestFor(family: number): Buffer {
  const request = Buffer.alloc(REQUEST.end);
  request.writeUInt32LE(REQUEST.end);
  request.writeUInt16LE(SOCK_DIAG_BY_FAMILY, REQUEST.type);
  request.writeUInt16LE(NLM_F_REQUEST | NLM_F_DUMP, REQUEST.flags);
  request[REQUEST.family] = family;
  request[REQUEST.protocol] = IPPROTO_TCP;
  request[REQUEST.wants] = 1 << (INET_DIAG_INFO - 1);
  request.writeUInt32LE(STATES, REQUEST.states);
  return request;
}

/** The kernel makes each datagram during the read before it, so there is nothing to wait for. */
function* answersOn(socket: number): Generator<Buffer> {
  const buffer = Buffer.allocUnsafe(DATAGRAM_BYTES);
  for (;;) {
    for (const message of recordsIn(buffer.subarray(0, readSync(socket, buffer)), 4)) {
      // The list ends with a message of another type, and so does an error.
      if (message.readUInt16LE(ANSWER.type) !== SOCK_DIAG_BY_FAMILY) return;
      yield message;
    }
  }
}

function bytesIn(answer: Buffer): number {
  const attributes = [...recordsIn(answer.subarray(ANSWER.attributes), 2)];
  const info = attributes.find((each) => each.readUInt16LE(2) === INET_DIAG_INFO)?.subarray(4);
  if (!info || info.length < INFO.end) return 0;
  return Number(info.readBigUInt64LE(INFO.bytesAcked) + info.readBigUInt64LE(INFO.bytesReceived));
}

/** Messages and attributes both begin with their length, and are aligned to four bytes. */
function* recordsIn(data: Buffer, lengthBytes: number): Generator<Buffer> {
  for (let at = 0; at + 4 <= data.length;) {
    const length = Math.max(4, data.readUIntLE(at, lengthBytes));
    yield data.subarray(at, at + length);
    at += (length + 3) & ~3;
  }
}
