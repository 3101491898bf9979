import type { RawData } from "ws";
import { joinEndpoint } from "../../base/text.ts";
import { pause } from "../../base/waiting.ts";
import { decode } from "../../rpc/schemas.ts";
import { dial, REFUSED } from "../dial.ts";
import type { MasterResolver } from "../dns/resolver.ts";
import type { Link } from "../listener.ts";
import {
  HEARTBEAT_MS,
  readServerMessage,
  type BarrierContext,
  type Go,
  type ServerMessage,
} from "./messages.ts";
import { describeLookupFailure, NO_RECORD } from "./missing.ts";

const SILENCE_MS = 4 * HEARTBEAT_MS;

type ConnectResult =
  | Exclude<ServerMessage, Go>
  | (Go & { link: Link })
  | { type: "unresolved" | "unreachable"; text: string };

/** Tries once to reach node 0. The try lasts until node 0's last message, or the link's end. */
export async function connectToLeader(
  context: BarrierContext,
  master: MasterResolver,
  onWaiting: (text: string) => void = () => undefined,
): Promise<ConnectResult> {
  // The name is looked up on every try, since a pod that was replaced has a new address.
  let addresses: string[];
  try {
    addresses = await master.find();
  } catch (error) {
    return { type: "unresolved", text: describeLookupFailure(error) };
  }
  let first: string | undefined;
  for (const address of addresses) {
    if (context.signal.aborted) break;
    const link = await dialUnlessMoved(address, context, master);
    if (typeof link !== "string")
      return awaitDecision(link, context, onWaiting).finally(() => master.noteSignOfLife());
    if (link.endsWith(REFUSED)) master.noteSignOfLife();
    first ??= link;
  }
  return first ? { type: "unreachable", text: first } : { type: "unresolved", text: NO_RECORD };
}

/** Dials, and gives up if node 0 gets a new address: a call to a dead pod takes seconds to fail. */
async function dialUnlessMoved(
  address: string,
  { masterPort: port, hello, token, signal }: BarrierContext,
  master: MasterResolver,
): Promise<Link | string> {
  const over = new AbortController();
  const hangUp = (): void => over.abort();
  const watch = async (): Promise<void> => {
    await pause(master.roundMs, over.signal);
    if (over.signal.aborted) return;
    const current = await master.find().catch((): string[] => []);
    return current.length > 0 && !current.includes(address) ? hangUp() : watch();
  };
  signal.addEventListener("abort", hangUp);
  void watch();
  const greeting = { ...hello, isDnsBehind: master.mayMislead(address) };
  const link = await dial({
    address,
    port,
    key: token,
    greeting,
    signal: over.signal,
    expectedPeers: hello.nodeCount,
  });
  signal.removeEventListener("abort", hangUp);
  hangUp();
  return link;
}

function awaitDecision(
  link: Link,
  { masterPort, signal }: BarrierContext,
  onWaiting: (text: string) => void,
): Promise<ConnectResult> {
  const { socket, address = "" } = link;
  return new Promise((resolve) => {
    const finish = (result: ConnectResult): void => {
      clearTimeout(timer);
      signal.removeEventListener("abort", onGone);
      socket.off("message", onMessage).off("close", onGone);
      if (result.type !== "go") socket.terminate();
      resolve(result);
    };
    const giveUp = (why: string): void =>
      finish({ type: "unreachable", text: `${joinEndpoint(address, masterPort)} ${why}` });
    const onGone = (): void => giveUp("was here, and left");
    const onMessage = (data: RawData): void => {
      const answer = readServerMessage(decode(data as Buffer));
      if (!answer) return giveUp("answers, but not as trainagent");
      if (answer.type === "go") return finish({ ...answer, link });
      if (answer.type !== "waiting") return finish(answer);
      timer.refresh();
      onWaiting(answer.text);
    };
    const timer = setTimeout(() => giveUp("was here, and went silent"), SILENCE_MS);
    signal.addEventListener("abort", onGone);
    socket.on("message", onMessage).on("close", onGone);
  });
}
