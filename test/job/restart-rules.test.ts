import { expect, test } from "vitest";
import { NO_HISTORY } from "../../agent/checkpoints/history.ts";
import { EMPTY_PAGE } from "../../agent/checkpoints/page.ts";
import { judgeRestart } from "../../agent/job/restart-rules.ts";
import { SUBJECTS } from "../../agent/blame/signatures.ts";

const ENTRIES = Object.values(SUBJECTS).flat();
const failed = (signature, line = "RuntimeError: no", more = {}) => ({
  ...{ kind: "failed", status: 1, signature, lines: line ? [line] : [], ...more },
});
const having = (isWanted) => failed(ENTRIES.find(isWanted).id);

const UNKNOWN = failed(null);
const KILLED = failed(null, "", { status: -9 });
const SURE = having((each) => each.isPermanent && each.category !== "hardware");
const PASSING = having((each) => !each.isPermanent && !each.isGeneral && !each.isSecondary);
const SECONDARY = having((each) => each.isSecondary);

const UNSEEN = EMPTY_PAGE;
const BEFORE = { ...EMPTY_PAGE, isCounting: true };
const at = (step, isFinal = true, more = {}) => ({ ...BEFORE, last: { step, isFinal }, ...more });
const ANEW = { first: { isCountedAnew: true } };

test.for([
  ["a sure error before the first step", [[SURE, BEFORE]], false],
  ["the same where steps are not seen", [[SURE, UNSEEN]], false],
  ["the same as a guess", [[{ ...SURE, isGuess: true }, BEFORE]], true],
  ["the same after a step", [[SURE, at(1)]], true],
  ["a lost device after a step", [[failed("device-lost"), at(9)]], false],
  ["a failed check", [[{ kind: "refused" }, at(1)]], false],
  ...[
    ["one error at one step", [UNKNOWN, at(9)], undefined, false],
    ["a kill at one step", [KILLED, at(9)], undefined, false],
    ["one error at two steps", [UNKNOWN, at(9)], [UNKNOWN, at(10)], true],
    ["two errors at one step", [UNKNOWN, at(9)], [failed(null, "OSError: no"), at(9)], true],
    ["a step that is a second old", [UNKNOWN, at(9, false)], undefined, true],
    ["another rank's fault", [SECONDARY, at(9)], undefined, true],
    ["an eviction", [{ kind: "stopped" }, at(9)], undefined, true],
    ["a resume that was not seen", [UNKNOWN, at(9)], [UNKNOWN, at(9, true, ANEW)], true],
    ["an unknown error before the first step", [UNKNOWN, BEFORE], undefined, false],
    ["an error that may pass before the first step", [PASSING, BEFORE], undefined, true],
    ["a kill before the first step", [KILLED, BEFORE], undefined, true],
    ["an error where steps are not seen", [UNKNOWN, UNSEEN], undefined, true],
  ].map(([title, first, second = first, is]) => [`twice: ${title}`, [first, second], is]),
])("%s", ([, attempts, isRestarted]) => {
  let history = NO_HISTORY;
  const restarts = attempts.map(([cause, page]) => {
    const { obstacle, failure = null } = judgeRestart(cause, page, history);
    history = { ...history, failure };
    return obstacle === undefined;
  });
  expect(restarts).toEqual([...Array(attempts.length - 1).fill(true), isRestarted]);
});

test.for([
  ["before the first failure", 50, false],
  ["since the first failure", 200, true],
])("one error at two starts, with a checkpoint from %s", ([, beganAt, isRestarted]) => {
  const { failure } = judgeRestart(UNKNOWN, BEFORE, NO_HISTORY, 100);
  const history = { ...NO_HISTORY, failure, checkpoints: [{ step: 900, beganAt }] };
  expect(judgeRestart(UNKNOWN, BEFORE, history, 300).obstacle === undefined).toBe(isRestarted);
});
