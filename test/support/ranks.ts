// A real table of ranks over made-up processes, with made-up output and the test's fake clock.
import { vi } from "vitest";
import { Tail } from "../../agent/output/tail.ts";
import { WORKER_END, WORKER_HELLO } from "../../agent/ranks/protocol.ts";
import { RankTable } from "../../agent/ranks/table.ts";
import { Handlers } from "../../agent/rpc/requests.ts";
import { processTable } from "./process-table.ts";

const REPORT = {
  ...{ collectives: 0, groups: [], hasLeft: false, isPending: null, pending: null, frames: [] },
  ...{
    usesPointToPoint: false,
    place: null,
    call: null,
    activity: null,
    blockedOn: null,
    isExiting: false,
    loop: null,
  },
  ...{ moves: 0, samples: 0, waitingSamples: 0, profile: [] },
  progress: {
    ...{ countsSteps: false, missesSteps: false, saves: [] },
    ...{ step: null, steppedAt: 0, totalSteps: null },
  },
};

/** The outline's first process is the command. */
export function nodeWith(outline, nodeRank = 0) {
  const processes = processTable(outline);
  const shared = { stdout: new Tail(9999), stderr: new Tail(9999) };
  const streams = { shared, caughtUp: async () => {} };
  const handlers = new Handlers();
  const ranks = new RankTable(processes, streams, nodeRank, handlers);
  const [command] = processes.all;
  ranks.noteStart(command.pid, command.argv[0] === "torchrun" ? "launcher" : "command");

  const named = (name) => processes.all.find((each) => each.name === name);
  const identityOf = (each) => ({
    ...{ pid: each.pid, rank: null, localRank: null, worldSize: 2, hasGroup: false, dump: null },
    ...each.told,
  });
  const pass = (seconds) => vi.advanceTimersByTimeAsync(1000 * seconds);
  return {
    ...{ processes, ranks, streams, named, pass },
    async start(lines) {
      processes.add(lines);
      await pass(61);
    },
    async hello(name, told) {
      const each = Object.assign(named(name), { told });
      const endpoint = {
        get isClosed() {
          return !each.isAlive();
        },
      };
      await handlers.answer(WORKER_HELLO, identityOf(each), endpoint);
    },
    /** Without an error, it tells that its script has ended. */
    tellEnd(name, error?) {
      const traceback = error ? tracebackOf(error) : null;
      const end = { identity: identityOf(named(name)), report: REPORT, traceback };
      return handlers.answer(WORKER_END, end);
    },
    print: (text) => shared.stderr.push(Buffer.from(`${text}\n`)),
    async exit(name, status) {
      processes.end(name, status);
      await pass(0.01);
    },
  };
}

export const tracebackOf = (error) =>
  `Traceback (most recent call last):\n  File "train.py", line 9, in main\n${error}`;
