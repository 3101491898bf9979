// The oracle must be able to fail: each broken promise is shown to it in a made-up run.
import { expect, test } from "vitest";
import { FAULTS, isHarmful } from "./faults.ts";
import { judge } from "./oracle.ts";
import { chooseSeeds, planFor } from "./plan.ts";
import { undisturbedWeights } from "./training.ts";

const killed = (node) => `node ${node} (box-${node}): rank ${node} was killed by SIGKILL`;
const lost = (node) => `node ${node} (box-${node}) was lost: it went silent`;
const DONE = { code: 0, phases: ["done"], result: { step: 9, weights: undisturbedWeights(9, 2) } };
const failed = (code, cause, more?) => ({ code, cause, endedAt: 20, ...more });
const FILES = { "out/checkpoint-3/rank-0.pt": "aa", "out/checkpoint-3/rank-1.pt": "bb" };
const saved = (step, digest) => ({ ...DONE, saves: [{ step, digest }] });

/** Each fault is its name and node, and each ending mixes a pod's keys with its attempt's. */
function verdict(faults, endings, restarts = 0) {
  const pods = endings.map((ending, node) => ({
    node,
    name: `node ${node}`,
    hasEnded: true,
    left: [],
    ...ending,
    attempts: [{ number: 0, startedAt: 1, phases: [], saves: [], ...ending }],
  }));
  const strikes = faults.map(([name, node]) => ({
    name,
    node,
    phase: "training",
    at: 5,
    until: 6,
  }));
  const broken = judge({
    plan: { nodeCount: 2, hasHook: true, restarts },
    pods,
    strikes,
    files: FILES,
  });
  return [...new Set(broken.map((each) => each.split(":")[0]))];
}

const [BLIP, OUTAGE] = [
  ["a blip of the link", 1],
  ["a long outage of the link", 1],
];
const kill = (node) => ["a killed worker", node];
const AGREED = [failed(202, killed(1)), failed(137, killed(1))];
const APART = [failed(202, lost(1)), failed(137, killed(1))];

test("endings that the faults explain pass", () => {
  expect(verdict([BLIP], [DONE, DONE])).toEqual([]);
  expect(verdict([kill(0), kill(1)], AGREED)).toEqual([]);
  expect(verdict([OUTAGE, kill(1)], APART)).toEqual([]);
  expect(verdict([], [saved(3, "aa"), saved(3, "bb")])).toEqual([]);
  // Only one rank has finished this one, so it was never whole.
  expect(verdict([], [saved(6, "aa"), DONE])).toEqual([]);
});

test.for([
  ["a hang", [], [DONE, { ...DONE, hasEnded: false }]],
  ["left running", [], [DONE, { ...DONE, left: ["python"] }]],
  ["left running", [], [DONE, { ...DONE, left: undefined }]],
  ["a false 0", [kill(1)], [DONE, { code: 0 }]],
  ["a healthy job was stopped", [OUTAGE], [failed(202, lost(1)), failed(202, lost(0))]],
  ["a wrong code", [], [DONE, { ...DONE, code: 202 }]],
  ["a wrong code", [kill(1)], [failed(202, killed(1)), failed(1, killed(1))]],
  ["a wrong cause", [kill(0)], AGREED],
  ["a wrong cause", [BLIP, kill(1)], APART],
  ["the pods disagree", [kill(0), kill(1)], [failed(137, killed(0)), failed(137, killed(1))]],
  ["wrong weights", [], [DONE, { ...DONE, result: { ...DONE.result, step: 8 } }]],
  ["wrong weights", [], [DONE, { ...DONE, result: undefined }]],
  ["a lost checkpoint", [], [saved(6, "aa"), saved(6, "bb")]],
  ["a lost checkpoint", [], [saved(3, "aa"), saved(3, "cc")]],
  ["no restart", [kill(1)], AGREED, 1],
  [
    "an announced cause was replaced",
    [kill(0), ["a killed pod", 0]],
    [{ killedAt: 6 }, failed(202, lost(0), { announced: killed(0) })],
  ],
])("it finds: %s", ([finding, faults, endings, restarts]) => {
  expect(verdict(faults, endings, restarts)).toContain(finding);
});

test("300 seeds draw every fault and phase, mostly under torchrun", () => {
  const plans = chooseSeeds("1-300").map(planFor);
  const drawn = (key) => new Set(plans.flatMap(({ faults }) => faults.map((each) => each[key])));
  expect(drawn("name")).toEqual(new Set(Object.keys(FAULTS)));
  expect(drawn("phase").size).toBe(6);
  expect(plans.filter(({ launcher }) => launcher === "torchrun").length).toBeGreaterThan(150);
  expect(plans.filter(({ faults }) => !faults.some(isHarmful)).length).toBeGreaterThan(60);
});
