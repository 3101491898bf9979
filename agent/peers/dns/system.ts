import { lookup } from "node:dns/promises";
import { errorCode } from "../../base/errors.ts";

/** Looks a name up as any program does. A missing name gives no addresses; other failures throw. */
export async function systemLookup(host: string): Promise<string[]> {
  try {
    return (await lookup(host, { all: true })).map(({ address }) => address);
  } catch (error) {
    if (errorCode(error) === "ENOTFOUND") return [];
    throw error;
  }
}

/** Tries each name with a final dot, so that the search list can't make it one of the cluster's. */
export async function anyResolves(fullNames: string[]): Promise<boolean> {
  for (const name of fullNames) {
    const addresses = await systemLookup(`${name}.`).catch(() => []);
    if (addresses.length > 0) return true;
  }
  return false;
}
