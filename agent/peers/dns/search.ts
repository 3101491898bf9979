// This module expands a name by the pod's search list, as its resolver would.
import { isIP } from "node:net";
import { HOSTS_FILE, listedAddress, RESOLVER_FILE, rowsOf } from "../../probe/container.ts";
import { rootFsAt } from "../../probe/rootfs.ts";

export interface Search {
  server: string;
  /** The domain of Services, such as `svc.cluster.local`. */
  zone: string;
  /** The full names that a Service, or a pod behind one, could have. */
  inside: string[];
  /** The full names that are not the cluster's. */
  outside: string[];
}

/** Gives undefined for an address, a name in /etc/hosts, and a name that can't be a cluster's. */
export function searchFor(name: string): Search | undefined {
  const host = name.toLowerCase();
  const rootFs = rootFsAt(undefined);
  if (isIP(host) || listedAddress(host, rootFs.read(HOSTS_FILE))) return undefined;
  const settings = rowsOf(rootFs.read(RESOLVER_FILE));
  const [, server] = settings.find(([key]) => key === "nameserver") ?? [];
  const [, ...list] = settings.findLast(([key]) => key === "search") ?? [];
  const domains = list.map(withoutFinalDot);
  const zone = domains.find((domain) => domain.startsWith("svc."));
  if (!server || !isIP(server) || !zone) return undefined;

  const isAbsolute = host.endsWith(".");
  const names = [...(isAbsolute ? [] : domains.map((d) => `${host}.${d}`)), withoutFinalDot(host)];
  const inside = names.filter((each) => [2, 3].includes(labelsBefore(zone, each)));
  const clusterDomain = zone.slice("svc".length);
  const outside = names.filter((each) => !each.endsWith(clusterDomain));
  const isFull = inside.includes(withoutFinalDot(host));
  return inside.length > 0 ? { server, zone, inside, outside: isFull ? [] : outside } : undefined;
}

/** Counts the labels before the zone: 2 for `service.namespace`, and 3 for `pod.service.namespace`. */
export function labelsBefore(zone: string, name: string): number {
  return name.endsWith(`.${zone}`) ? name.split(".").length - zone.split(".").length : 0;
}

const withoutFinalDot = (name: string): string => name.replace(/\.$/, "");
