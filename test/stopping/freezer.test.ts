import { constants } from "node:os";
import { expect, test } from "vitest";
import { Freezer } from "../../agent/stopping/freezer.ts";

/** A freezer, and all that it does to its processes, in order. */
function watched() {
  const events = [];
  const signalAtExit = (pid, signal) => {
    expect(signal).toBe(constants.signals.SIGCONT);
    events.push(`guard ${pid}`);
    return () => events.push(`release ${pid}`);
  };
  const processOf = (pid) => ({ pid, id: pid, send: (name) => events.push(`${name} ${pid}`) });
  return { freezer: new Freezer({ signalAtExit }), events, processOf };
}

test.for([
  ["guards all before it stops any", "freeze 1 2", "guard 1, guard 2, SIGSTOP 1, SIGSTOP 2"],
  [
    "guards a process once",
    "freeze 1; freeze 1; thawAll",
    "guard 1, SIGSTOP 1, SIGSTOP 1, release 1, SIGCONT 1",
  ],
  [
    "forgets what it has thawed",
    "freeze 1; thaw 1; thawAll",
    "guard 1, SIGSTOP 1, release 1, SIGCONT 1",
  ],
  ["thaws a process that stops itself", "guard 1; thawAll", "guard 1, release 1, SIGCONT 1"],
  ["wakes one that someone else has stopped", "thaw 1", "SIGCONT 1"],
])("the freezer %s", ([, calls, expected]) => {
  const { freezer, events, processOf } = watched();
  for (const [method, ...pids] of calls.split("; ").map((call) => call.split(" ")))
    freezer[method](pids.map(processOf));
  expect(events.join(", ")).toBe(expected);
});

test("many processes use few descriptors, and all of them are thawed", () => {
  const { freezer, events, processOf } = watched();
  freezer.freeze(Array.from({ length: 500 }, (_, pid) => processOf(pid)));
  freezer.thawAll();
  const count = (kind) => events.filter((event) => event.startsWith(kind)).length;
  expect(["guard", "release", "SIGSTOP", "SIGCONT"].map(count)).toEqual([64, 64, 500, 500]);
});
