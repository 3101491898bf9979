// Which saves make up one checkpoint: out/checkpoint-40/{model,optimizer}.pt is one, and not two.
import path from "node:path";

/** `checkpoint-40`, `global_step40`, `iter_0000040`, `epoch=3` and their like. */
const NUMBERED = /^(?:checkpoint|ckpt|(?:global[-_]?)?step|epoch|iter(?:ation)?)[-_=]?\d/i;
/** A checkpoint's own folder is at most this far above one of its files. */
const MAX_DEPTH = 3;

/** The file or folder that holds the whole checkpoint. */
export function unitOf(saved: string, step: number): string {
  const places = [saved];
  while (places.length <= MAX_DEPTH) places.push(path.dirname(places.at(-1) ?? ""));
  const isNumbered = (place: string): boolean => NUMBERED.test(path.basename(place));
  const hasStep = (place: string): boolean => namesStep(place, step);
  const isBareStep = (place: string): boolean => /\/\d+$/.test(place) && hasStep(place);
  return (
    places.findLast((each) => isNumbered(each) && hasStep(each)) ??
    places.slice(0, 2).find(isBareStep) ??
    (hasStep(saved) ? saved : places.find(isNumbered)) ??
    saved
  );
}

/** Many scripts count their steps from 0. */
export function namesStep(place: string, step: number): boolean {
  const numbers = path.basename(place).match(/\d+/g) ?? [];
  return numbers.some((each) => [step, step - 1].includes(Number(each)));
}
