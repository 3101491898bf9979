import { expect, test } from "vitest";
import { FileWatch, isCheckpoint } from "../../agent/stopping/saves/files.ts";

const holding = (files, links = {}, argv = []) => ({
  argv,
  link: (name) => links[name],
  writtenFiles: (isWanted) => files.filter(({ path }) => isWanted(path)),
});
const open = (path, offset = 1, isAlsoRead = false) => ({ path, offset, isAlsoRead });
const pathsOf = (rank, ...children) =>
  new FileWatch(async () => 0).look(rank, children, 0).map(({ path }) => path);

test.for([
  ["/out/model.safetensors", true],
  ["/out/last.pt.tmp", true],
  ["/out/Checkpoint-5/state.json", true],
  ["/out/step-5/draft", true],
  ["/out/logs/last.pt", true],
  ["/out/log_step5.pt", true],
  ["/dev/shm/last.ckpt", true],
  ["/out/state", false],
  ["/out/checkpoints/train.log", false],
  ["/out/checkpoints/events.out.tfevents.17.box", false],
  ["/out/checkpoints/metrics.json", false],
  ["/tmp/torchinductor_me/kernel.bin", false],
  ["/root/.cache/huggingface/hub/model.safetensors", false],
])("%s is a checkpoint file: %s", ([path, expected]) => {
  expect(isCheckpoint(path)).toBe(expected);
});

test("a child's own stdout may be a checkpoint, but not the rank's or a stderr", () => {
  const rank = holding([open("/ckpt/rank")], { "fd/1": "/ckpt/rank" });
  const gzip = holding([open("/ckpt/rank"), open("/ckpt/5.tgz")], { "fd/1": "/ckpt/5.tgz" });
  const server = holding([open("/ckpt/board")], { "fd/1": "/ckpt/board", "fd/2": "/ckpt/board" });
  expect(pathsOf(rank, gzip, server)).toEqual(["/ckpt/5.tgz"]);
});

test("a child's command line names a checkpoint, but a fork's is its parent's", () => {
  const argv = ["sh", "-c", "for i in 1 2; do cp part checkpoint-5/$i.pt; done"];
  const child = holding([], { cwd: "/work" }, argv);
  expect(pathsOf(holding([]), child)).toEqual(["/work/checkpoint-5"]);
  expect(pathsOf(holding([]), { ...child, isFork: true })).toEqual([]);
});

// Each row has the file's offset or time at 1, 2 and 3 s, and when it has last changed as each look sees it.
test.for([
  ["an offset", false, [5, 5, 6], [1000, 1000, 3000]],
  ["an offset that goes back, for a header", false, [900, 8, 8], [1000, 2000, 2000]],
  ["an old file that is also read", true, [7, 7, 7], [undefined, 7, 7]],
  ["one that changes, by a server's slow clock", true, [7, 8, 8], [undefined, 7, 2000]],
  ["one whose volume hangs", true, [], [undefined, undefined, undefined]],
])("%s", async ([, isAlsoRead, marks, expected]) => {
  let mark;
  const watch = new FileWatch(() => new Promise((answer) => mark && answer(mark)));
  const changes = [];
  for (const at of [0, 1, 2]) {
    mark = marks[at];
    const [file] = watch.look(holding([open("/a.h5", mark, isAlsoRead)]), [], 1000 * (at + 1));
    changes.push(file.changedAt);
    await Promise.resolve();
  }
  expect(changes).toEqual(expected);
});
