// Each CoreDNS replica caches an answer for up to 30 s, under the query's name and type.
// These queries use cache entries that other programs don't fill.
import { isIPv4 } from "node:net";
import type { RecordType } from "dns-packet";
import { query, type Reply } from "./client.ts";
import { labelsBefore, type Search } from "./search.ts";

const UNASSIGNED_TYPES = { first: 1024, count: 30_000 };
const NEW_TYPE_EVERY_MS = 250;
/** Every node sends a PTR query for every pod, so only small jobs do. */
const MAX_REVERSE_LOOKUPS = 64;

export interface DnsAnswer {
  addresses: string[];
  /** The answer leaves its replica's cache at this time, on the clock of `performance.now`. */
  expiresAt: number;
}

export const NO_ANSWER: DnsAnswer = { addresses: [], expiresAt: -Infinity };

/**
 * Queries an unassigned record type, so that a cached NXDOMAIN hides the name from no program.
 * The type comes from the clock, so all nodes share a cache entry instead of filling the cache.
 */
export async function queryExistence({ server }: Search, name: string): Promise<Reply["outcome"]> {
  const tick = Math.floor(Date.now() / NEW_TYPE_EVERY_MS);
  const type = UNASSIGNED_TYPES.first + (tick % UNASSIGNED_TYPES.count);
  return (await query(server, name, `UNKNOWN_${type}` as RecordType)).outcome;
}

/** Queries AAAA only for a name without A, since two replicas' answers may be of different pods. */
export async function queryAddresses({ server }: Search, name: string): Promise<DnsAnswer> {
  const reply = await query(server, name, "A");
  const answer = toAnswer(reply);
  if (answer.addresses.length > 0 || reply.outcome !== "exists") return answer;
  return toAnswer(await query(server, name, "AAAA"));
}

/** Takes the address from an SRV reply, which carries it if the Service lists a port. */
export async function queryBySrv({ server }: Search, name: string): Promise<DnsAnswer> {
  return toAnswer(await query(server, name, "SRV"));
}

/** Picks, from the addresses of the pod's Service, the one whose PTR record names the pod. */
export async function queryByPtr(search: Search, pod: string): Promise<DnsAnswer> {
  if (labelsBefore(search.zone, pod) !== 3) return NO_ANSWER;
  const service = await queryAddresses(search, pod.slice(pod.indexOf(".") + 1));
  const candidates = service.addresses.length > MAX_REVERSE_LOOKUPS ? [] : service.addresses;
  const matches = candidates.filter(isIPv4).map(async (address) => {
    const name = `${address.split(".").reverse().join(".")}.in-addr.arpa`;
    const { records } = await query(search.server, name, "PTR");
    return records.some((record) => record.type === "PTR" && record.data === pod) ? [address] : [];
  });
  return { ...service, addresses: (await Promise.all(matches)).flat() };
}

function toAnswer({ records }: Reply): DnsAnswer {
  const type = records.some((record) => record.type === "A") ? "A" : "AAAA";
  const found = records.flatMap((record) => (record.type === type ? [record] : []));
  const expiresAt = performance.now() + 1000 * (found[0]?.ttl ?? 0);
  return { addresses: found.map(({ data }) => data).sort(), expiresAt };
}
