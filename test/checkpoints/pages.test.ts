// What the ledger makes of saves, of several nodes' pages, and of several copies of its history.
import { expect, test } from "vitest";
import { mergeHistories, newestWhole, NO_HISTORY } from "../../agent/checkpoints/history.ts";
import { adviseOnWorlds, checkOneWorld } from "../../agent/checkpoints/one-world.ts";
import { OwnPage } from "../../agent/checkpoints/own-page.ts";
import { accumulate, EMPTY_PAGE, mergePages, WINDOW } from "../../agent/checkpoints/page.ts";
import { unitOf } from "../../agent/checkpoints/units.ts";

const saved = (step, state = "whole", path = `/out/checkpoint-${step}`, beganAt = step) => ({
  ...{ path, step, state, beganAt, rank: 0, line: "a" },
  endedAt: state === "whole" ? beganAt + 1 : null,
});
const briefly = (checkpoints) => checkpoints.map(({ step, state }) => `${step} ${state}`);

test.for([
  ["/out/checkpoint-40/model.pt", "/out/checkpoint-40"],
  ["/out/checkpoint-40/global_step40/rank0.pt", "/out/checkpoint-40"],
  ["/out/iter_0000040/mp_rank_00/model.pt", "/out/iter_0000040"],
  ["/out/step_39/model.pt", "/out/step_39"],
  ["/out/epoch-3/model.pt", "/out/epoch-3"],
  ["/out/40/model.pt", "/out/40"],
  ["/out/epoch100/model_40.pt", "/out/epoch100/model_40.pt"],
  ["/out/epoch=3-step=40.ckpt", "/out/epoch=3-step=40.ckpt"],
  ["/checkpoints/last.pt", "/checkpoints/last.pt"],
  ["/runs/lr3_epoch100/last.pt", "/runs/lr3_epoch100/last.pt"],
  ["/runs/2026/last.pt", "/runs/2026/last.pt"],
])("at step 40, %s belongs to %s", ([file, unit]) => expect(unitOf(file, 40)).toBe(unit));

function pageOf(saves, { isClosed = false } = {}) {
  const own = new OwnPage();
  const member = { pid: 7, rank: 0 };
  own.noteFirstStep({ step: 1, at: 100, line: "a", resumedFrom: null }, null);
  const base = { id: 0, path: "/out/a.pt", step: 5, beganAt: 200, endedAt: null, version: 0 };
  for (const each of saves)
    own.note(member, { step: 5, steppedAt: 150, saves: [{ ...base, ...each }] }, false);
  if (isClosed) own.close();
  return briefly(own.read().checkpoints);
}
const OPEN = { state: "open" };
const WHOLE = { state: "whole", version: 1 };

test.for([
  ["an open save", [OPEN], false, ["5 open"]],
  ["one that outlasts its attempt", [OPEN], true, ["5 torn"]],
  ["news that is overtaken", [WHOLE, OPEN], true, ["5 whole"]],
  ["a second try", [{ state: "torn" }, { ...WHOLE, id: 1 }], true, ["5 whole"]],
  ["a file that is removed", [WHOLE, { state: "gone", version: 2 }], true, []],
  ["a save before the first step", [{ ...WHOLE, step: null, beganAt: 50 }], true, []],
  ["a child's save", [{ ...WHOLE, step: null }], true, ["5 whole"]],
  [
    "a death in a folder's second file",
    [
      { ...WHOLE, path: "/step-5/a" },
      { ...OPEN, id: 1, path: "/step-5/b" },
    ],
    true,
    ["5 torn"],
  ],
])("%s", ([, saves, isClosed, expected]) => expect(pageOf(saves, { isClosed })).toEqual(expected));

test.for([
  ["another command line", "b", 0, "a"],
  ["the same one after it has ended well", "a", 0, "a+"],
  ["the same one after it has failed", "a", 1, "a"],
])("a checkpoint's line when the attempt goes on with %s", ([, line, status, expected]) => {
  const own = new OwnPage();
  const member = { pid: 7, rank: 0, end: { status } };
  own.noteFirstStep({ step: 1, at: 100, line: "a" }, null);
  const saves = [{ ...WHOLE, id: 0, path: "/out/a.pt", step: 5, beganAt: 200 }];
  own.note(member, { step: 5, steppedAt: 150, saves }, true);
  own.noteFirstStep({ step: 1, at: 300, line }, null);
  expect(own.read().checkpoints[0].line).toBe(expected);
});

test.for([
  ["whole", "whole", "whole"],
  ["whole", "open", "open"],
  ["open", "torn", "torn"],
  ["torn", "whole", "torn"],
])("parts that are %s and %s make a checkpoint %s", ([one, other, state]) => {
  const pages = [one, other].map((each) => ({ ...EMPTY_PAGE, checkpoints: [saved(10, each)] }));
  expect(briefly(mergePages(pages).checkpoints)).toEqual([`10 ${state}`]);
});

test("checkpoints that leave the window are kept, and a renamed one is not kept twice", () => {
  const all = Array.from({ length: WINDOW + 2 }, (_, step) => saved(step));
  const temporary = { ...all.at(-1), path: "/out/tmp" };
  expect(accumulate([...all.slice(0, -1), temporary], all.slice(-WINDOW))).toEqual(all);
});

test("copies of the history agree in any order, and a save that is made again is whole", () => {
  const copy = (...checkpoints) => ({ ...NO_HISTORY, checkpoints });
  const again = saved(20, "whole", undefined, 99);
  const [a, b] = [copy(saved(10, "open"), again), copy(saved(10, "torn"), saved(20, "torn"))];
  expect(mergeHistories(a, b)).toEqual(mergeHistories(b, a));
  expect(briefly(mergeHistories(a, b).checkpoints)).toEqual(["10 torn", "20 whole"]);
});

test.for([
  ["a torn one is passed over", [saved(10), saved(20, "torn")], 10],
  ["a torn save destroys what it wrote over", [saved(10, "whole", "/a"), saved(20, "torn", "/a")]],
  ["an open save does not", [saved(10, "whole", "/a"), saved(20, "open", "/a")], 10],
])("the newest whole checkpoint: %s", ([, checkpoints, step]) =>
  expect(newestWhole(checkpoints)?.step).toBe(step),
);

const JOB = { nodeCount: 4, hasLaunchStayedLocal: false, hasLauncher: false };
const worlds = (runs, more = {}) =>
  runs.map((each, node) => [node, [...each].map((run) => ({ run, size: 2, ...more }))]);

test.for([
  ["one world", worlds(["a", "", ""]), JOB, undefined],
  ["one node that trains twice", worlds(["aa", ""]), JOB, undefined],
  ["a sweep", worlds(["a", "b"]), JOB, undefined],
  ["a script", worlds(["a", "a"]), { ...JOB, hasLaunchStayedLocal: true }, "--intercept"],
  ["Lightning", worlds(["b", "a", "a"], { isLightning: true }), JOB, "num_nodes=4"],
  ["no launcher", worlds(["a", "a"]), JOB, "trainagent train.py"],
  ["no group", worlds(["a", "a"], { size: null }), { ...JOB, hasLauncher: true }, "init_process"],
])("one-world: %s", ([, byNode, job, fix]) =>
  expect(checkOneWorld(byNode, job)?.fix).toEqual(fix && expect.stringContaining(fix)),
);

test("only a job with several worlds gets the warning", () => {
  expect(adviseOnWorlds(worlds(["ab", ""]), JOB)).toBeUndefined();
  expect(adviseOnWorlds(worlds(["a", "b"]), JOB)).toContain("sweep");
});
