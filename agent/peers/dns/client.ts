// This client replaces Node's, which can't query an unassigned type and drops additional records.
import { randomInt } from "node:crypto";
import { createSocket } from "node:dgram";
import { isIPv6 } from "node:net";
import type { Answer, Packet, RecordType } from "dns-packet";
import { orUndefined } from "../../base/errors.ts";
import { deferred, within } from "../../base/waiting.ts";

const DNS_PORT = 53;
const RESEND_MS = 400;
const REPLY_MS = 1000;
const MAX_REPLY_BYTES = 4096;
const RESPONSE_CODE_BITS = 0xf;
const OUTCOMES: Record<number, Reply["outcome"]> = { 0: "exists", 3: "missing" };

export interface Reply {
  outcome: "exists" | "missing" | "failed";
  records: Answer[];
}

export async function query(server: string, name: string, type: RecordType): Promise<Reply> {
  const codec = await import("dns-packet");
  const id = randomInt(2 ** 16);
  const received = deferred<Packet | undefined>();
  const socket = createSocket(isIPv6(server) ? "udp6" : "udp4");
  const message = codec.encode({
    id,
    flags: codec.RECURSION_DESIRED,
    questions: [{ name, type }],
    additionals: [{ type: "OPT", name: ".", udpPayloadSize: MAX_REPLY_BYTES } as Answer],
  });
  let resending: NodeJS.Timeout | undefined;
  socket.on("connect", () => {
    socket.send(message);
    resending = setInterval(() => socket.send(message), RESEND_MS);
  });
  socket.on("error", () => received.resolve(undefined));
  socket.on("message", (data) => received.resolve(orUndefined(() => codec.decode(data))));
  socket.connect(DNS_PORT, server);
  const reply = await within(REPLY_MS, received.promise);
  clearInterval(resending);
  socket.close();

  if (reply?.id !== id) return { outcome: "failed", records: [] };
  const { flags = 0, answers = [], additionals = [] } = reply;
  return {
    outcome: OUTCOMES[flags & RESPONSE_CODE_BITS] ?? "failed",
    records: [...answers, ...additionals],
  };
}
