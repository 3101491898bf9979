import { isIP } from "node:net";
import { errorCode } from "../../base/errors.ts";
import { formatRanges } from "../../base/text.ts";
import { within } from "../../base/waiting.ts";
import { lookUpOnce } from "../dns/resolver.ts";

const MAX_DETAILS = 8;
const MAX_RANGES_LENGTH = 400;
const LOOKUP_MS = 2000;

export const NO_RECORD = "no DNS record";
export const WRONG_TOKEN = "its token is not this job's";

export function describeLookupFailure(error: unknown): string {
  return `${NO_RECORD} (the look-up failed with ${errorCode(error)})`;
}

/** What node 0 knows of the nodes that are not there. */
export class MissingNodes {
  private readonly inDns = new Map<number, string>();
  private readonly withWrongToken = new Set<number>();

  constructor(
    private readonly nodeCount: number,
    private readonly hosts: readonly string[] | undefined,
    private readonly left: ReadonlySet<number>,
  ) {}

  noteWrongToken(rank: number): void {
    if (rank < this.nodeCount) this.withWrongToken.add(rank);
  }

  async askDns(missing: readonly number[]): Promise<void> {
    const ask = async (rank: number): Promise<void> => {
      const host = this.hosts?.[rank];
      if (host === undefined || isIP(host)) return;
      const answer = await lookUpOnce(host).then(
        ([address]) =>
          address ? `has the address ${address}, but its agent has not connected` : NO_RECORD,
        describeLookupFailure,
      );
      this.inDns.set(rank, answer);
    };
    await within(LOOKUP_MS, Promise.all(missing.slice(0, MAX_DETAILS).map(ask)));
  }

  describe(missing: readonly number[]): string {
    const details = missing.slice(0, MAX_DETAILS).map((rank) => {
      const host = this.hosts?.[rank];
      return `\n  node ${rank}${host ? ` (${host})` : ""}: ${this.whyMissing(rank)}`;
    });
    const ranges = formatRanges(missing);
    const ranks = ranges.length > MAX_RANGES_LENGTH ? `${missing[0]} and others` : ranges;
    const here = `${this.nodeCount - missing.length} of ${this.nodeCount} nodes are here`;
    if (missing.length === 0) return here;
    return `${here}; missing: node${missing.length > 1 ? "s" : ""} ${ranks}${details.join("")}`;
  }

  private whyMissing(rank: number): string {
    if (this.left.has(rank)) return "was here, and left";
    if (this.withWrongToken.has(rank)) return `was turned away, since ${WRONG_TOKEN}`;
    return this.inDns.get(rank) ?? "its agent has not connected";
  }
}
