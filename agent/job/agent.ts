import { unlessAborted } from "../base/waiting.ts";
import { jobWide, Peers } from "../peers/peers.ts";
import type { Configuration } from "../prepare/context.ts";
import { Handlers } from "../rpc/requests.ts";
import { servePrivate, servePublic } from "../rpc/sockets.ts";
import { EXPORTED } from "../settings/load.ts";
import { RANKS, STACKS } from "../stalls/queries.ts";
import type { Init } from "./init.ts";
import { StatusStore } from "./status-store.ts";
import { STATUS } from "./status.ts";

/** What lasts as long as the agent, through all attempts. */
export interface Agent {
  init: Init;
  status: StatusStore;
  peers: Peers;
  /** What the command's own processes may ask, with `socketKey`. */
  commandHandlers: Handlers;
  /** A nested agent has the outer one's. */
  socketKey: string;
}

/** Opens the agent's sockets, unless it is nested in another. */
export function createAgent(init: Init, { outer, env }: Configuration): Agent {
  const status = new StatusStore();
  const commandHandlers = new Handlers();
  const peers = new Peers();
  const askRanks = peers.answer(
    RANKS,
    ({ withDevices }) => status.progress?.rows(withDevices) ?? [],
  );
  const askStacks = peers.answer(
    STACKS,
    () => status.progress?.stacks() ?? { ranks: [], stacks: [] },
  );
  const publicHandlers = new Handlers()
    .on(STATUS, () => status.read())
    .on(jobWide(RANKS), askRanks)
    .on(jobWide(STACKS), askStacks);
  if (!outer) servePublic(publicHandlers);
  const socketKey = outer ? (env[EXPORTED.socketKey] ?? "") : servePrivate(commandHandlers);
  return { init, status, peers, commandHandlers, socketKey };
}

/** Undefined if the agent is told to stop first. Probes have nothing to save, and are killed. */
export async function unlessStopped<T>(work: Promise<T>, init: Init): Promise<T | undefined> {
  const result = await unlessAborted(work, init.signals.stop);
  if (!init.signals.stop.aborted) return result;
  await init.killProbes();
  return undefined;
}
