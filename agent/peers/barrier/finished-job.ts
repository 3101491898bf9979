// After a job with --hold has succeeded, its nodes tell any pod that restarts not to train again.
import { aborted, deferred, pause } from "../../base/waiting.ts";
import { RETRY_MS } from "../dial.ts";
import { MasterResolver } from "../dns/resolver.ts";
import { listen } from "../listener.ts";
import { sendLast } from "../wire.ts";
import { connectToLeader } from "./call.ts";
import { finishedBefore, whyOtherJob } from "./decisions.ts";
import { barrierContext, type BarrierOptions } from "./join.ts";
import { readHello, type BarrierContext } from "./messages.ts";

const CALL_EVERY_MS = 2000;
const MAX_CALLS_A_SECOND = 20;

/** Tells restarted pods that the job has finished, until `signal` aborts. */
export function announceFinished(options: BarrierOptions): Promise<void> {
  const context = barrierContext(options);
  return context.hello.nodeRank === 0 ? answerClients(context) : notifyNewLeaders(context);
}

async function answerClients({ hello, masterPort, token, signal }: BarrierContext): Promise<void> {
  const isPortWanted = deferred<undefined>();
  while (!signal.aborted) {
    const listener = await listen(masterPort, {
      key: token,
      expectedPeers: hello.nodeCount,
      read: readHello,
      admit(peer, { socket }) {
        const text = whyOtherJob(hello, peer);
        sendLast(socket, text ? { type: "turned-away", text } : finishedBefore(hello));
        // The port is given up, because someone has started another job by hand in this pod.
        if (text && peer.nodeRank === 0) isPortWanted.resolve(undefined);
      },
    }).catch(() => undefined);
    if (listener) {
      await Promise.race([isPortWanted.promise, aborted(signal)]);
      return listener.close();
    }
    await pause(RETRY_MS, signal);
  }
}

/** Calls node 0 now and then, because one that restarts calls nobody. One call is enough. */
async function notifyNewLeaders(context: BarrierContext): Promise<void> {
  const { hello, signal } = context;
  const master = new MasterResolver(context.masterAddr, hello.nodeCount);
  const everyMs = Math.max(CALL_EVERY_MS, (1000 * hello.nodeCount) / MAX_CALLS_A_SECOND);
  await pause((everyMs * hello.nodeRank) / hello.nodeCount, signal);
  while (!signal.aborted) {
    await connectToLeader(context, master);
    await pause(everyMs, signal);
  }
}
