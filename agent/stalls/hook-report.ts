// What the hook tells of its process. agent/python/_trainagent/sampler.py writes it.
import path from "node:path";
import * as v from "valibot";
import { printable } from "../base/text.ts";
import { MAX_FRAME_LENGTH, MAX_FRAMES } from "../ranks/frames.ts";
import { count, line } from "../rpc/schemas.ts";
import { ACTIVITIES, groups, pending } from "./samples.ts";

const frame = v.tuple([v.string(), v.string(), v.number()]);
const toPlace = v.pipe(
  frame,
  v.transform((each) => formatPlace(...each)),
);

export const hookReport = v.object({
  collectives: count,
  groups,
  hasLeft: v.boolean(),
  isPending: v.nullable(v.boolean()),
  pending,
  usesPointToPoint: v.boolean(),
  /** True once it has been seen in a backward pass. */
  hasTrained: v.boolean(),
  /** The main thread's stack, innermost first. */
  frames: v.pipe(v.array(frame), v.maxLength(MAX_FRAMES)),
  place: v.nullable(toPlace),
  call: v.nullable(line(60)),
  activity: v.nullable(v.picklist(ACTIVITIES)),
  /** How often the main thread's stack has changed. */
  moves: count,
  /** These three count the samples since the last report. The profile has those that did not wait. */
  samples: count,
  waitingSamples: count,
  profile: v.pipe(v.array(v.tuple([toPlace, count])), v.maxLength(64)),
});
export type HookReport = v.InferOutput<typeof hookReport>;

/** "read_sample at data.py:88", or "train.py:37" outside any function. */
export function formatPlace(name: string, file: string, line: number): string {
  const place = `${name === "<module>" ? "" : `${name} at `}${path.basename(file)}:${line}`;
  return printable(place.replaceAll("\n", " "), MAX_FRAME_LENGTH - 3);
}
