// Each side proves that it holds the key, without sending it. The listener's nonce is a header of
// its upgrade response; the caller's comes with its first message. The caller proves itself first,
// so that a stranger gets nothing to guess the key from. This stays the same in every protocol.
import { createHmac, randomUUID, timingSafeEqual } from "node:crypto";
import * as v from "valibot";
import { line } from "../rpc/schemas.ts";

export const NONCE_HEADER = "trainagent-nonce";

export type Key = string | null;

export const credentials = v.object({
  nonce: v.optional(line(64), ""),
  proof: v.optional(v.nullable(line(64)), null),
});

export const reception = v.variant("type", [
  v.object({ type: v.literal("welcome"), proof: v.nullable(line(64)) }),
  v.object({ type: v.literal("refused"), hasKey: v.boolean() }),
]);

export interface Nonces {
  listener: string;
  caller: string;
}

export const makeNonce = (): string => randomUUID();

export function prove(key: Key, role: keyof Nonces, { listener, caller }: Nonces): string | null {
  if (key === null) return null;
  const claim = JSON.stringify([role, listener, caller]);
  return createHmac("sha256", key).update(claim).digest("hex");
}

export function isProven(
  proof: string | null,
  key: Key,
  role: keyof Nonces,
  nonces: Nonces,
): boolean {
  const given = Buffer.from(proof ?? "");
  const expected = Buffer.from(prove(key, role, nonces) ?? "");
  return given.length === expected.length && timingSafeEqual(given, expected);
}

/** The barrier's secret crosses the network in the clear. Joined to a token, it is no use alone. */
export const reconnectKey = (token: Key, secret: string): string => `${secret}${token ?? ""}`;
