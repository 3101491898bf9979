import { expect, test } from "vitest";
import { WriteWatch } from "../../agent/stopping/saves/files.ts";

const holding = (...files) => ({
  writtenFiles: (isWanted) => files.filter(({ path }) => isWanted(path)),
});
const open = (path, offset = 1, isAlsoRead = false) => ({ path, offset, isAlsoRead });

function kindOf(worker, children = []) {
  const [write] = new WriteWatch().look(worker, children, 0);
  return !write ? "nothing" : write.isCheckpoint ? "a checkpoint" : "another file";
}

test.for([
  ["/out/model.safetensors", "a checkpoint"],
  ["/out/last.pt.tmp", "a checkpoint"],
  ["/out/Checkpoint-5/state.json", "a checkpoint"],
  ["/out/logs/last.pt", "a checkpoint"],
  ["/out/log_step5.pt", "a checkpoint"],
  ["/dev/shm/last.ckpt", "a checkpoint"],
  ["/out/state", "another file"],
  ["/out/catalog", "another file"],
  ["/out/checkpoints/train.log", "nothing"],
  ["/out/train.log.1", "nothing"],
  ["/out/events.out.tfevents.17.box", "nothing"],
  ["/out/metrics.json", "nothing"],
  ["/dev/nvidia0", "nothing"],
  ["/dev/shm/torch_12_34", "nothing"],
  ["/tmp/torchinductor_me/kernel.bin", "nothing"],
  ["/root/.cache/huggingface/hub/model.safetensors", "nothing"],
])("a worker that writes %s saves %s", ([path, expected]) => {
  expect(kindOf(holding(open(path)))).toBe(expected);
});

test("of a child's files, only checkpoints count", () => {
  const kinds = ["/out/a.pt", "/out/cache"].map((path) => kindOf(holding(), [holding(open(path))]));
  expect(kinds).toEqual(["a checkpoint", "nothing"]);
});

test("a mapped data set is no save", () => {
  expect(kindOf(holding(open("/data/tokens.bin", 0, true)))).toBe("nothing");
});

// Each row has the file's offset at some seconds, and the seconds at which it counts as a write.
test.for([
  ["a checkpoint that stands still", "/a.pt", false, { 0: 5, 9: 5, 10: 5 }, [0, 9]],
  ["one that grows by a byte", "/a.pt", false, { 0: 5, 9: 6, 18: 6, 19: 6 }, [0, 9, 18]],
  ["one whose header is written last", "/a.pt", false, { 0: 900, 10: 8 }, [0, 10]],
  ["one that is also read", "/a.h5", true, { 0: 5, 1: 5, 2: 6 }, [0, 2]],
  ["another file that grows fast", "/a", false, { 0: 0, 1: 20_000, 2: 20_000 }, [0, 1]],
  ["a trickle", "/a", false, { 0: 0, 1: 10_000, 2: 20_000, 3: 30_000 }, [0]],
])("%s", ([, path, isAlsoRead, offsets, expected]) => {
  const watch = new WriteWatch();
  const isWritten = (second) =>
    watch.look(holding(open(path, offsets[second], isAlsoRead)), [], 1000 * second).length > 0;
  expect(Object.keys(offsets).map(Number).filter(isWritten)).toEqual(expected);
});

test("a checkpoint is open until it is closed, and a new one of its name is a new write", () => {
  const watch = new WriteWatch();
  const worker = holding(open("/a.pt"), open("/b.h5", 1, true), open("/c"));
  watch.look(worker, [], 0);
  expect([watch.look(worker, [], 60_000), watch.openCheckpoints]).toEqual([[], ["/a.pt"]]);
  watch.look(holding(), [], 61_000);
  expect(watch.openCheckpoints).toEqual([]);
  expect(watch.look(worker, [], 62_000)).toContainEqual({ path: "/a.pt", isCheckpoint: true });
});
