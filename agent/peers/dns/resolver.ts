import { lookup } from "node:dns/promises";
import { errorCode } from "../../base/errors.ts";
import { range } from "../../base/text.ts";
import { within } from "../../base/waiting.ts";
import { NO_ANSWER, queryAddresses, queryByPtr, queryBySrv, queryExistence } from "./queries.ts";
import type { DnsAnswer } from "./queries.ts";
import { searchFor, type Search } from "./search.ts";

const ROUND_MS = { least: 250, perNode: 2, most: 2000 };
/** Each query goes to a random replica, so a job sends this many to see every replica's cache. */
const SAMPLES_PER_JOB = 20;
/** A silent address is rechecked only after this long, since a record outlives its pod a little. */
const SILENCE_MS = 3000;
const TTL_PRECISION_MS = 1000;
/** The wait for an external look-up is limited, since an isolated cluster is slow to fail it. */
const EXTERNAL_MS = 1000;
/** A missing name counts as missing through an outage this long: a system look-up would hide it. */
const OUTAGE_MS = 10_000;

/** Looks a name up once, without leaving NXDOMAIN in the cluster's cache. */
export const lookUpOnce = (host: string): Promise<string[]> => new MasterResolver(host, 1).find();

/**
 * Resolves a name past the caches of a cluster's DNS. It queries the address only while the name
 * exists, and bypasses the cache only if the answer may be stale, since a bypass is cached in turn.
 */
export class MasterResolver {
  /** The time between look-ups grows with the job, to limit the load on the server. */
  readonly roundMs: number;
  private readonly samples: number;
  private round: { startedAt: number; addresses: Promise<string[]> } | undefined;
  private newest = NO_ANSWER;
  private readonly seen = new Set<string>();
  private wasHidden = false;
  private awaitsName = true;
  private missingAt = -Infinity;
  private recheckAt = Infinity;
  private isServerTrusted = false;
  private isExternal = false;
  private externalLookup: Promise<void> | undefined;

  constructor(
    private readonly host: string,
    nodeCount: number,
  ) {
    const { least, perNode, most } = ROUND_MS;
    this.roundMs = Math.min(Math.max(least, perNode * nodeCount), most);
    this.samples = nodeCount > 1 ? Math.ceil(SAMPLES_PER_JOB / (nodeCount - 1)) : 1;
  }

  /** Gives no addresses if there is no such name, and throws any other failure. */
  find(): Promise<string[]> {
    const now = performance.now();
    if (this.round && now - this.round.startedAt < this.roundMs) return this.round.addresses;
    const search = this.isExternal ? undefined : searchFor(this.host);
    if (!search) return systemLookup(this.host);
    this.round = { startedAt: now, addresses: this.findInCluster(search) };
    return this.round.addresses;
  }

  /** Postpones the recheck, because the address has answered, if only to refuse a connection. */
  noteSignOfLife(): void {
    this.recheckAt = performance.now() + SILENCE_MS;
  }

  /** Tells whether a program that looks the name up might get nothing, or another address. */
  mayMislead(address: string): boolean {
    return this.wasHidden || [...this.seen].some((each) => each !== address);
  }

  private async findInCluster(search: Search): Promise<string[]> {
    const outcomes = await Promise.all(search.inside.map((name) => queryExistence(search, name)));
    const index = outcomes.findIndex((outcome) => outcome !== "missing");
    const name = search.inside[index];
    if (!name && (await this.canTrust(search))) {
      this.awaitsName = true;
      this.missingAt = performance.now();
      await this.checkIfExternal(search);
      if (!this.isExternal) return [];
    }
    const isLikelyMissing = this.awaitsName && performance.now() < this.missingAt + OUTAGE_MS;
    if (outcomes[index] === "failed" && isLikelyMissing) return [];
    if (!name || outcomes[index] === "failed") return systemLookup(this.host);
    await this.refresh(search, name);
    return this.newest.addresses.length > 0 ? this.newest.addresses : systemLookup(this.host);
  }

  private async refresh(search: Search, name: string): Promise<void> {
    const hasJustAppeared = this.awaitsName;
    const isSilent = performance.now() > this.recheckAt;
    this.awaitsName = false;
    if (isSilent) this.recheckAt = Infinity;

    const previous = this.newest.addresses;
    const hasMoved = (): boolean => this.newest.addresses.some((one) => !previous.includes(one));
    const samples = range(hasJustAppeared ? this.samples : 1);
    for (const answer of await Promise.all(samples.map(() => queryAddresses(search, name)))) {
      this.wasHidden ||= answer.addresses.length === 0;
      this.record(answer);
    }
    for (const bypassCache of hasJustAppeared || isSilent ? [queryBySrv, queryByPtr] : []) {
      if (!hasMoved()) this.record(await bypassCache(search, name));
    }
    if (hasMoved()) this.noteSignOfLife();
  }

  /** Keeps the answer that expires last. All replicas use one TTL, so it was also cached last. */
  private record(answer: DnsAnswer): void {
    if (answer.addresses.length === 0) return;
    // A new address wins where the expiry times are too close to tell.
    const isNew = answer.addresses.some((address) => !this.seen.has(address));
    const marginMs = isNew ? -TTL_PRECISION_MS : TTL_PRECISION_MS;
    if (answer.expiresAt > this.newest.expiresAt + marginMs) this.newest = answer;
    for (const address of answer.addresses) this.seen.add(address);
  }

  /** Tests the server on a name that always exists, since some deny every unknown record type. */
  private async canTrust(search: Search): Promise<boolean> {
    const name = `kubernetes.default.${search.zone}`;
    return (this.isServerTrusted ||= (await queryExistence(search, name)) === "exists");
  }

  private async checkIfExternal({ outside }: Search): Promise<void> {
    if (this.externalLookup) return;
    this.externalLookup = anyResolves(outside).then((isExternal) => {
      this.isExternal = isExternal;
      this.externalLookup = undefined;
    });
    await within(EXTERNAL_MS, this.externalLookup);
  }
}

/** Looks a name up as any program does. A missing name gives no addresses; other failures throw. */
async function systemLookup(host: string): Promise<string[]> {
  try {
    return (await lookup(host, { all: true })).map(({ address }) => address);
  } catch (error) {
    if (errorCode(error) === "ENOTFOUND") return [];
    throw error;
  }
}

/** Tries each name with a final dot, so that the search list can't make it one of the cluster's. */
async function anyResolves(fullNames: string[]): Promise<boolean> {
  for (const name of fullNames) {
    const addresses = await systemLookup(`${name}.`).catch(() => []);
    if (addresses.length > 0) return true;
  }
  return false;
}
