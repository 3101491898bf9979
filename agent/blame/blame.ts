// Whose fault was it? Each node asks this of its own evidence, and node 0 of all the nodes' answers.
import type { NodeSamples } from "../stalls/samples.ts";
import { markIfAlike, type CommonError } from "./alike.ts";
import { blameAwaited } from "./awaited.ts";
import { isOnlyLogged, isSecondary, type Cause } from "./cause.ts";

export interface Evidence {
  cause: Cause;
  /** On the clock of the agent that holds it. No clock is compared with another. */
  at: number;
  /**
   * Neither kind ends a job, but each may explain a failure that does. `outlived` is a fault after
   * which the job went on. `unconfirmed` is a node that may yet come back.
   */
  weight?: "outlived" | "unconfirmed";
}

/** How all nodes stood at the end, which node 0 knows once they have stopped. */
export interface Aftermath {
  samples: NodeSamples[];
  /** These two have an entry for each node. */
  commonErrors: (CommonError | undefined)[];
  names: readonly string[];
}

/** From the likeliest first cause to the likeliest consequence. */
const STRENGTHS = [
  "refused",
  "sure",
  "likely",
  "unexplained",
  "logged",
  "unconfirmed",
  "secondary",
] as const;
/** What Python and C++ make of any error, also of a secondary one that a script has caught. */
const GENERIC_STATUSES = [1, -6];

/** The strongest evidence wins, and of equals the earliest. Null if nothing has ended the job. */
export function blame(evidence: readonly Evidence[], aftermath?: Aftermath): Cause | null {
  const inOrder = evidence.toSorted((a, b) => a.at - b.at);
  const direct = inOrder.filter(({ weight }) => !weight);
  const first = strongest(direct);
  if (first?.cause.kind !== "failed") return first?.cause ?? null;

  const { cause } = strongest([first, ...inOrder]) ?? first;
  if (!aftermath) return cause;
  const { samples, names, commonErrors } = aftermath;
  const known = direct.map((each) => each.cause);
  return markIfAlike(blameAwaited(cause, known, samples, names), commonErrors);
}

function strongest(inOrder: readonly Evidence[]): Evidence | undefined {
  const place = (each: Evidence): number => STRENGTHS.indexOf(strengthOf(each));
  return inOrder.toSorted((a, b) => place(a) - place(b))[0];
}

function strengthOf({ cause, weight }: Evidence): (typeof STRENGTHS)[number] {
  if (weight === "unconfirmed") return weight;
  if (cause.kind === "refused") return cause.kind;
  // Silence may be the agents' link alone, with the training behind it in good health.
  if (cause.kind !== "failed")
    return cause.kind === "lost" && cause.link === "silent" ? "likely" : "sure";
  if (cause.awaited) return "likely";
  if (isSecondary(cause)) return "secondary";
  if (isOnlyLogged(cause)) return "logged";
  if (cause.status === null) return "likely";
  const isExplained =
    cause.signature !== null || cause.lines.some((line) => /error|exception/i.test(line));
  return isExplained || !GENERIC_STATUSES.includes(cause.status) ? "sure" : "unexplained";
}
