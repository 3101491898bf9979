// What all messages share: JSON, a bound on size, and no trust in their text.
import * as v from "valibot";
import { orUndefined } from "../base/errors.ts";
import { printable } from "../base/text.ts";

/** Node 0 answers for the whole job, so its messages may be larger than those that it takes. */
export const MAX_ANSWER_BYTES = 32 * 2 ** 20;

export const count = v.pipe(v.number(), v.safeInteger(), v.minValue(0));

/** An exit code, or minus the signal. */
export const exitStatus = v.pipe(v.number(), v.integer(), v.minValue(-127), v.maxValue(255));

/** Cut to size and stripped of control characters, so that it is safe in any log. */
export const text = (limit: number): v.GenericSchema<string> =>
  v.pipe(
    v.string(),
    v.transform((each) => printable(each, limit)),
  );

export const line = (limit: number): v.GenericSchema<string> =>
  v.pipe(
    text(limit),
    v.transform((each) => each.replaceAll("\n", " ")),
  );

export const name = line(253);

export const list = <T>(item: v.GenericSchema<T>, limit: number): v.GenericSchema<T[]> =>
  v.pipe(v.array(item), v.maxLength(limit));

export function parse<T>(schema: v.GenericSchema<unknown, T>, value: unknown): T | undefined {
  const result = v.safeParse(schema, value, { abortEarly: true });
  return result.success ? result.output : undefined;
}

export function decode(data: Buffer | string): unknown {
  return orUndefined((): unknown => JSON.parse(data.toString()));
}
