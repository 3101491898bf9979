// A peer that puts on node 0 all the load of a real one, at the least cost to itself: thousands of
// them share the machine with node 0, where real ones have a machine each.
import { range } from "../agent/base/text.ts";
import { deferred } from "../agent/base/waiting.ts";
import type { Cause } from "../agent/blame/cause.ts";
import { FIRST_REPORT } from "../agent/job/state/leader.ts";
import type { JobState, NodeReport } from "../agent/job/state/messages.ts";
import {
  makeHello,
  EMPTY_IDENTITY,
  type ServerMessage,
  type Go,
} from "../agent/peers/barrier/messages.ts";
import { dial } from "../agent/peers/dial.ts";
import { reconnectKey } from "../agent/peers/handshake.ts";
import { TRIAL_SPACING_MS } from "../agent/peers/links.ts";
import type { Link } from "../agent/peers/listener.ts";
import { send } from "../agent/peers/wire.ts";
import { decode } from "../agent/rpc/schemas.ts";

export const TOKEN = "token";

const facts = range(20).map((each) => [`fact ${each}`, "a value of the usual length"] as const);
const HELLO = makeHello(
  { ...EMPTY_IDENTITY, processesPerNode: 1, facts: Object.fromEntries(facts) },
  "",
);

export interface Peer {
  fail(): void;
  sendHeartbeat(): void;
  /** As node 0's last order has it. */
  cause: Promise<Cause | null>;
}

/** Resolves on node 0's go. `answer` gives the result of a request. */
export async function arrive(
  nodeRank: number,
  nodeCount: number,
  port: number,
  answer?: (method: string) => unknown,
): Promise<Peer> {
  const name = `worker-${nodeRank}`;
  const { signal } = new AbortController();
  const call = (port: number, key: string, greeting: object): Promise<Link | string> =>
    dial({ address: "127.0.0.1", port, key, greeting, signal, expectedPeers: nodeCount });
  const link = await call(port, TOKEN, { ...HELLO, name, instance: name, nodeRank, nodeCount });
  if (typeof link === "string") throw new Error(link);

  const [go, cause] = [deferred<Go>(), deferred<Cause | null>()];
  let report = FIRST_REPORT;
  const tell = (news: Partial<NodeReport>): void =>
    send(link.socket, (report = { ...report, ...news }));
  const stop = (own: Cause | null): void => {
    tell({ stage: "stopping", cause: own });
    setImmediate(tell, { stage: "ended" });
  };
  link.socket.on("message", (data) => {
    const message = decode(data as Buffer) as
      ServerMessage | JobState | { type: "request"; id: number; method: string };
    if (message.type === "request")
      send(link.socket, { type: "response", id: message.id, result: answer?.(message.method) });
    if (message.type === "end") throw new Error(message.text);
    if (message.type === "go") go.resolve(message);
    if (message.type !== "job-state") return;
    if (message.order === "stop" && report.stage === "training") stop(null);
    if (message.order !== "leave") return;
    tell({ stage: "leaving" });
    link.socket.once("close", () => cause.resolve(message.cause));
    link.connection.end();
  });

  const { reconnect } = await go.promise;
  const tryThePort = async (): Promise<void> => {
    if (!reconnect || report.stage === "leaving") return;
    const key = reconnectKey(TOKEN, reconnect.secret);
    const trial = await call(reconnect.port, key, { type: "trial", nodeRank });
    if (typeof trial !== "string") trial.socket.terminate();
  };
  setTimeout(() => void tryThePort(), nodeRank * TRIAL_SPACING_MS);
  tell({});
  const failure = { rank: nodeRank, status: 42, lines: [], signature: null };
  return {
    fail: () => stop({ kind: "failed", nodeRank, nodeName: name, ...failure }),
    sendHeartbeat: () => tell({}),
    cause: cause.promise,
  };
}
