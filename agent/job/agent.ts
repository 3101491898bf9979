import { Stopped } from "../base/errors.ts";
import { unlessAborted } from "../base/waiting.ts";
import { Ledger } from "../checkpoints/ledger.ts";
import { keepHeapSmall } from "../os/heap.ts";
import { isOwnPeer } from "../os/peer.ts";
import { Channel, jobWide } from "../peers/gather.ts";
import { Peers } from "../peers/peers.ts";
import { allowedFiles, placesForClients } from "../prepare/open-files.ts";
import { Clients } from "../rpc/clients.ts";
import { Handlers } from "../rpc/requests.ts";
import { servePublic } from "../rpc/sockets.ts";
import { RANKS, STACKS } from "../stalls/queries.ts";
import type { Init } from "./init.ts";
import { StatusStore } from "./status-store.ts";
import { STATUS } from "./status.ts";

/** What lasts as long as the agent, through all attempts. */
export interface Agent {
  init: Init;
  status: StatusStore;
  peers: Peers;
  clients: Clients;
  ledger: Ledger;
}

/** Opens the public socket. Its questions belong to no attempt, so a job that holds can be asked. */
export function createAgent(init: Init): Agent {
  const peers = new Peers();
  const channel = new Channel(peers);
  const ledger = new Ledger(channel, init.output.log);
  const status = new StatusStore(ledger);
  const askRanks = channel.answer(
    RANKS,
    ({ withDevices }) => status.progress?.rows(withDevices) ?? [],
  );
  const askStacks = channel.answer(
    STACKS,
    () => status.progress?.sampler.freshSamples() ?? { ranks: [], stacks: [] },
  );
  keepHeapSmall();
  const files = allowedFiles();
  const clients = new Clients({
    places: () => placesForClients(files, channel.isLeader ? peers.nodeCount : 1),
    isOwn: (descriptor) => isOwnPeer(descriptor, init.libc),
  });
  servePublic(
    new Handlers()
      .on(STATUS, () => status.read())
      .on(jobWide(RANKS), askRanks)
      .on(jobWide(STACKS), askStacks),
    clients,
  );
  return { init, status, peers, clients, ledger };
}

/** Throws if the agent is told to stop first. Probes have nothing to save, and are killed. */
export async function unlessStopped<T>(work: Promise<T>, init: Init): Promise<T> {
  await unlessAborted(work, init.signals.stop);
  if (!init.signals.stop.aborted) return work;
  await init.killProbes();
  throw new Stopped();
}
