import { expect, test } from "vitest";
import { range } from "../../agent/base/text.ts";
import { FIRST_REPORT } from "../../agent/job/state/leader.ts";
import { readNodeReport } from "../../agent/job/state/messages.ts";
import {
  describeStop,
  mergeStops,
  summarizeStop,
  workersOf,
} from "../../agent/stopping/summary.ts";
import { findTornFiles } from "../../agent/stopping/torn-files.ts";

const worker = (rank, outcome = "exited", detail = null) => ({ rank, outcome, detail });

test("a large job's stop is a few lines and a small message, and the report has every rank", () => {
  const nodes = range(4096).map((node) =>
    summarizeStop(
      range(8).map((at) => worker(8 * node + at, node === 7 && at === 1 ? "killed" : "exited")),
    ),
  );
  const stop = mergeStops(nodes);
  expect(describeStop(stop)).toMatch(/\n {2}ranks 0-56, 58-32767 exited .*\n {2}rank 57 had not/);
  expect(JSON.stringify(stop).length).toBeLessThan(300);
  expect(workersOf(stop).map(({ rank }) => rank)).toEqual(range(32_768));
});

test("ranks that all fail differently keep their outcome, and still fit a message", () => {
  const stop = summarizeStop(range(100).map((rank) => worker(rank, "failed", `error ${rank}`)));
  expect(readNodeReport({ ...FIRST_REPORT, stop }).stop).toEqual(stop);
  expect(workersOf(stop).filter(({ outcome }) => outcome === "failed")).toHaveLength(100);
});

test("a summary that is out of bounds is dropped, and its message is kept", () => {
  const groups = [{ outcome: "exited", detail: null, runs: [[0, 2 ** 40]] }];
  const report = readNodeReport({ ...FIRST_REPORT, stop: { ...summarizeStop([]), groups } });
  expect(report).toEqual(FIRST_REPORT);
});

test("--save-on-stop is advised only where it is not set", () => {
  const stop = summarizeStop([worker(0, "unhandled")]);
  expect(describeStop(stop)).toContain("--save-on-stop");
  expect(describeStop(stop, false)).not.toContain("--save-on-stop");
});

const FILE = "/work/out/checkpoint-6/unet/model.bin";

test.for([
  [FILE, `OSError: Unable to load weights from '${FILE}'.`, true],
  [FILE, "FileNotFoundError: [Errno 2] No such file: './out/checkpoint-6/optimizer.bin'", true],
  [FILE, "ValueError: Can't find a valid checkpoint at out/checkpoint-6.", true],
  ["/work/out/checkpoint-6", "OSError: no config.json in /work/out/checkpoint-6/unet", true],
  ["/work/last.pt", "ValueError: last.pt is damaged", true],
  [FILE, "RuntimeError: PytorchStreamReader failed reading zip archive", false],
  [FILE, "FileNotFoundError: 'out/checkpoint-60/unet/model.bin'", undefined],
  [
    "/work/last.pt",
    '  File "/work/train.py", line 6\nFileNotFoundError: /work/data.csv',
    undefined,
  ],
  [FILE, "torch.OutOfMemoryError: CUDA out of memory", undefined],
])("%s and the error %s", ([file, error, isNamed]) => {
  expect(findTornFiles(error.split("\n"), [file])?.isNamed).toBe(isNamed);
});
