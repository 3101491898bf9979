import { Channel } from "../../agent/peers/gather.ts";
import { Peers } from "../../agent/peers/peers.ts";
import { Endpoint } from "../../agent/rpc/requests.ts";

/** The real channels of a job, on links that are timers, so that a fake clock runs them. */
export function channelsOf(nodeCount) {
  const nodes = Array.from({ length: nodeCount }, (_, nodeRank) =>
    Object.assign(new Peers(), { nodeRank, nodeCount }),
  );
  const endpoints = nodes.map(() => new Map());
  const connect = (from, to) => {
    const send = (message) => setTimeout(() => endpoints[to].get(from).receive(message), 1);
    endpoints[from].set(to, new Endpoint(send, nodes[from].handlers));
  };
  for (const [rank, node] of nodes.entries()) {
    node.links = { request: (to, ...rest) => endpoints[rank].get(to).request(...rest) };
    if (rank > 0)
      for (const ends of [
        [0, rank],
        [rank, 0],
      ])
        connect(...ends);
  }
  return nodes.map((node) => new Channel(node));
}
