import { withFix } from "../base/errors.ts";
import { safe } from "../base/safe.ts";
import type { Sourced } from "../base/sourced.ts";

const REFERENCE = /\$\(\w+\)|\$\{\w+[^}]{0,100}\}/;

/** A `$(VAR)` or `${VAR}` that nothing has replaced. */
export function unexpandedIn(value: unknown): string | undefined {
  return REFERENCE.exec(String(value))?.[0];
}

export function howToExpand(reference: string): string {
  return reference.startsWith("$(")
    ? `define ${reference.slice(2, -1)} earlier in the container's env list: only then does Kubernetes replace it`
    : "write the value itself, or $(NAME) in a manifest: only a shell replaces ${NAME}";
}

export function badValue(
  { value, source, at }: Sourced<unknown>,
  expected: string,
  fix = `make it ${expected}`,
): string {
  const seen = `${at ?? source} is ${safe(JSON.stringify(value).slice(0, 1000), 120)}`;
  const reference = unexpandedIn(value);
  return reference
    ? withFix(`${seen}, which was not expanded`, howToExpand(reference))
    : withFix(seen, fix);
}
