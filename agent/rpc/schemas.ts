// What all messages share: JSON, a bound on size, and no trust in their text.
import * as v from "valibot";
import { orUndefined } from "../base/errors.ts";
import { safe, safeLines, type SafeText } from "../base/safe.ts";

/** Node 0 answers for the whole job, so its messages may be larger than those that it takes. */
export const MAX_ANSWER_BYTES = 32 * 2 ** 20;

export const count = v.pipe(v.number(), v.safeInteger(), v.minValue(0));

/** An exit code, or minus the signal. */
export const exitStatus = v.pipe(v.number(), v.integer(), v.minValue(-127), v.maxValue(255));

/** The sender's text must have passed the door, and the receiver does not rely on that. */
const through =
  (door: typeof safe) =>
  (limit: number): v.GenericSchema<string, SafeText> =>
    v.pipe(
      v.string(),
      v.transform((each) => door(each, limit)),
    );
export const line = through(safe);
export const text = through(safeLines);

/** A host name, an id or a digest, which is no free text. */
export const name: v.GenericSchema<string> = line(253);

export const list = <In, Out>(
  item: v.GenericSchema<In, Out>,
  limit: number,
): v.GenericSchema<In[], Out[]> => v.pipe(v.array(item), v.maxLength(limit));

export function parse<T>(schema: v.GenericSchema<unknown, T>, value: unknown): T | undefined {
  const result = v.safeParse(schema, value, { abortEarly: true });
  return result.success ? result.output : undefined;
}

export function decode(data: Buffer | string): unknown {
  return orUndefined((): unknown => JSON.parse(data.toString()));
}
