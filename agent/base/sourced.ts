import { isDeepStrictEqual } from "node:util";
import { safe } from "./safe.ts";

export type Env = Readonly<Record<string, string>>;

/** A value and the name that the user knows its origin by: a flag, a variable or a file. */
export interface Sourced<T> {
  value: T;
  source: string;
  /** The source with its file and line, for messages. */
  at?: string | undefined;
}

const SETTING_PRECEDENCE = ["flag", "environment", "dotenv", "config"] as const;

/** Strongest first. `convention` is MASTER_ADDR and its kin, where no platform promises them. */
const PRECEDENCE = [
  ...SETTING_PRECEDENCE,
  "line",
  "platform",
  "convention",
  "template",
  "default",
] as const;

export type Precedence = (typeof PRECEDENCE)[number];

/** One source's word on a value. */
export interface Claim<T> extends Sourced<T> {
  precedence: Precedence;
}

export function sourced<T>(value: T | undefined, source: string): Sourced<T> | undefined {
  return value === undefined ? undefined : { value, source };
}

export function claim<T>(
  precedence: Precedence,
  fact: Sourced<T> | undefined,
): Claim<T> | undefined {
  return fact && { ...fact, precedence };
}

export function byDefault<T>(value: T, source = "default"): Claim<T> {
  return { value, source, precedence: "default" };
}

export function isSetting({ precedence }: Claim<unknown>): boolean {
  return SETTING_PRECEDENCE.some((each) => each === precedence);
}

export function strongestFirst<T>(claims: readonly (Claim<T> | undefined)[]): Claim<T>[] {
  return claims
    .filter((each) => each !== undefined)
    .sort((a, b) => PRECEDENCE.indexOf(a.precedence) - PRECEDENCE.indexOf(b.precedence));
}

/** The strongest claim, its value, and the weaker claims that say something else. */
export function resolveClaims<Text, T>(
  claims: readonly (Claim<Text> | undefined)[],
  parse: (claim: Claim<Text>) => T | undefined,
): { winner?: Claim<Text>; runnerUp?: Claim<Text>; value?: T; overruled: Claim<Text>[] } {
  const [winner, ...weaker] = strongestFirst(claims);
  const value = winner && parse(winner);
  const overruled = weaker.filter((each) => !isDeepStrictEqual(parse(each), value));
  return { winner, runnerUp: weaker[0], value, overruled };
}

export function describe({ value, source, at }: Sourced<unknown>): string {
  return `${safe(String(value))} (${at ?? source})`;
}

/** A variable's trimmed value. Empty counts as unset, as does a Kubernetes service link. */
export function variable(env: Env, name: string): Sourced<string> | undefined {
  const value = env[name]?.trim();
  const isLink = name.endsWith("_PORT") && /^(tcp|udp|sctp):\/\//.test(value ?? "");
  return value && !isLink ? { value, source: name } : undefined;
}
