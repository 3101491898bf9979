import { expect, test } from "vitest";
import { descendantsOf } from "../../agent/os/process-table.ts";
import { WorkMeter } from "../../agent/os/work-meter.ts";

const NOTHING = { cpuMs: 0, writtenBytes: 0, mainThreadBytes: 0, networkBytes: 0 };
const MEGABYTE = 2 ** 20;
const having = (id, usage = {}) => ({ id, usage: () => ({ ...NOTHING, ...usage }) });
const signsOf = (work) => Object.keys(work).filter((sign) => work[sign]);

test.for([
  ["a heartbeat in the log", 1, { cpuMs: 5, writtenBytes: 80, mainThreadBytes: 80 }, [], []],
  ["a main thread that reads", 1, { mainThreadBytes: 4096 }, [], ["usesDisk"]],
  ["a save in another thread", 1, { writtenBytes: MEGABYTE }, [], ["usesDisk"]],
  ["a fifth of a core", 1, { cpuMs: 200 }, [], ["computes"]],
  ["the same in the main thread", 1, { mainThreadCpuMs: 200 }, [], ["mainThreadComputes"]],
  ["the same work in ten seconds", 10, { cpuMs: 200 }, [], []],
  ["a short burst between two close looks", 0.01, { cpuMs: 10 }, [], []],
  ["an upload", 1, { networkBytes: MEGABYTE }, [], ["maySend"]],
  ["two compilers together", 1, {}, [{ cpuMs: 100 }, { cpuMs: 100 }], ["childComputes"]],
  ["a child that copies", 1, {}, [{ writtenBytes: MEGABYTE }], ["childWrites"]],
])("the signs of work in %s", ([, seconds, own, children, expected]) => {
  const meter = new WorkMeter();
  meter.measure(having("worker"), [], 5000);
  const descendants = children.map((usage, index) => having(`child ${index}`, usage));
  const work = meter.measure(having("worker", own), descendants, 5000 + 1000 * seconds);
  expect(signsOf(work)).toEqual(expected);
});

test("what was used before the first look is no sign, then or later", () => {
  const meter = new WorkMeter();
  const worker = having("worker", { cpuMs: 9000, writtenBytes: 99 * MEGABYTE });
  expect([1000, 2000].flatMap((now) => signsOf(meter.measure(worker, [], now)))).toEqual([]);
});

test("a child that has ended does not hide the next one's work", () => {
  const meter = new WorkMeter();
  meter.measure(having("worker"), [having("first", { cpuMs: 9000 })], 0);
  const work = meter.measure(having("worker"), [having("second", { cpuMs: 300 })], 1000);
  expect(signsOf(work)).toEqual(["childComputes"]);
});

test("descendants include grandchildren", () => {
  const tree = (id, ...children) => ({ id, children });
  const worker = tree("worker", tree("ninja", tree("nvcc")), tree("loader"));
  expect(descendantsOf(worker).map(({ id }) => id)).toEqual(["ninja", "nvcc", "loader"]);
});
