export type Category =
  "code" | "data" | "config" | "resources" | "hardware" | "network" | "storage" | "unknown";

/**
 * One family of failures. An entry says more than the error does, or decides on the restart: a wrong
 * explanation is worse than none. Reports carry its id, so an id is never changed or reused.
 */
export interface Signature {
  id: string;
  category: Category;
  /** Some line of the error must match it. Absent where the evidence is not in the log. */
  pattern?: RegExp;
  /** Some line, the same or another, must match this too. */
  also?: RegExp;
  /** No line may match this, which shows another cause behind the same words. */
  unless?: RegExp;
  /** An error that has many causes, and is of this family only below such a frame. */
  raisedIn?: { frame: RegExp; error: RegExp };
  /** The number of the signal that shows this failure without a word. */
  signal?: number;
  /** An error of this family. A test checks that it is matched by this entry, and no earlier one. */
  sample?: string;
  meaning: string;
  fix: string;
  /** A restart in place would surely meet it again. */
  isPermanent?: true;
  /** Mostly what a healthy rank sees of a fault on another. */
  isSecondary?: true;
  /** A rank gave up waiting, so the rank that it waited for is the cause. */
  isTimeout?: true;
  /** It names only the kind of error, so it counts only where no other entry does. */
  isGeneral?: true;
  /** The text leaves the cause open, and this part of the system may know it. */
  ask?: "memory" | "disk" | "devices";
}

/** For a subject in which every pattern names only the kind of error. */
export const general = (entries: Signature[]): Signature[] =>
  entries.map((each) => (each.pattern ? { ...each, isGeneral: true } : each));

export const LOOK_ELSEWHERE = "no other node reported an earlier fault, so check";
