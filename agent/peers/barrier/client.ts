import { pause, unlessAborted, within } from "../../base/waiting.ts";
import type { Symptom } from "../../checks/barrier-hints.ts";
import { RETRY_MS } from "../dial.ts";
import { MasterResolver } from "../dns/resolver.ts";
import { FollowerLinks, type Links } from "../links.ts";
import { connectToLeader } from "./call.ts";
import { timedOut } from "./decisions.ts";
import type { End, Go, BarrierContext } from "./messages.ts";
import { WaitLog } from "./wait-log.ts";

const FIRST_RETRY_MS = 15;
const LOOKUP_RETRY_MS = 500;

export interface BarrierLinks {
  links: Links;
  names: string[];
  /** Where node 0 was met, as this node's own link shows it. */
  masterIp: string | undefined;
}

export type BarrierResult = End | (Go & BarrierLinks);

/** The barrier on every node but node 0: call node 0 until it decides. */
export async function runBarrierClient(
  context: BarrierContext,
): Promise<BarrierResult | undefined> {
  const { masterAddr, hello, token, handlers, signal, timeoutMs } = context;
  const aboutMaster = (text: string): string => `missing: node 0 (${masterAddr}): ${text}`;
  const waitLog = new WaitLog(context, aboutMaster("no answer yet"));
  if (hello.failure !== null) waitLog.stop();
  const master = new MasterResolver(masterAddr, hello.nodeCount);
  let symptom: Symptom = "unanswered";
  const startedAt = performance.now();
  const waited = (): number => Math.round(performance.now() - startedAt);

  const keepConnecting = async (): Promise<BarrierResult | undefined> => {
    while (!signal.aborted) {
      const asWaited = { ...context, hello: { ...hello, waitedMs: waited() } };
      const result = await connectToLeader(asWaited, master, (text) => {
        symptom = "absent";
        waitLog.update(text);
      });
      if (result.type === "end") return result;
      if (result.type === "go") {
        const { link, reconnect, leaderName } = result;
        const links = new FollowerLinks(link, hello.nodeRank, reconnect, token, handlers);
        return { ...result, links, names: [leaderName], masterIp: link.address };
      }
      symptom = result.type === "unresolved" ? "unresolved" : "unanswered";
      // A node that is turned away keeps trying, since a stale DNS record can lead to another job.
      waitLog.update(aboutMaster(result.text));
      // The first tries come quickly, since at a restart node 0 is only moments behind.
      const retryMs = Math.min(RETRY_MS, FIRST_RETRY_MS + waited() / 8);
      await pause(result.type === "unreachable" ? retryMs : LOOKUP_RETRY_MS, signal);
    }
    return undefined;
  };
  const heard = await within(timeoutMs, unlessAborted(keepConnecting(), signal));
  waitLog.stop();
  if (signal.aborted && !heard) return undefined;
  const decision = heard ?? timedOut(context, waitLog.latest, symptom);
  waitLog.logDecision(decision);
  return decision;
}
