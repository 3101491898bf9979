import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { findRecipients } from "../../agent/stopping/recipients.ts";
import { namesOf } from "../support/process-table.ts";
import { nodeWith } from "../support/ranks.ts";

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

const FORKS = "\n a: fork python x.py\n b: fork python x.py";

// The last but one of each row names the processes that have told of a process group.
test.for([
  ["a launcher's child", "top: torchrun x.py\n a: python x.py", [], ["a"]],
  ["a launcher without workers", "top: torchrun x.py", [], ["top"]],
  ["timeout", "top: timeout 1h python x.py\n a: python x.py", [], ["a"]],
  ["a Python wrapper", "top: python wrap.py\n a: saves=1 python x.py", [], ["a"]],
  ["a wrapper with a handler", "top: saves=1 python wrap.py\n a: saves=1 python x.py", [], ["top"]],
  ["a rank with a helper", "top: LOCAL_RANK=0 python x.py\n a: saves=1 python up.py", [], ["top"]],
  ["a shell without Python", "top: sh run.sh\n a: sleep 9\n copier: tee log", [], ["top", "a"]],
  ["forks that told nothing", `top: python x.py${FORKS}`, [], ["top"]],
  ["forks that are ranks", `top: python x.py${FORKS}`, ["a", "b"], ["a", "b"]],
  ["ranks whose parent has a handler", `top: saves=1 python x.py${FORKS}`, ["a", "b"], ["top"]],
  ["a rank 0 that forks the rest", `top: saves=1 python x.py${FORKS}`, ["top", "a"], ["top", "a"]],
  ["a rank beside a server", "top: sh run.sh\n server: python s.py\n a: python x.py", ["a"], ["a"]],
  [
    "a rank that told, and a worker that did not",
    "top: torchrun x.py\n a: LOCAL_RANK=0 RANK=0 python x.py\n b: LOCAL_RANK=1 RANK=1 python -I x.py",
    ["a"],
    ["a", "b"],
  ],
])("the signal for %s reaches the right processes", async ([, outline, told, names]) => {
  const { ranks, processes, hello } = nodeWith(outline);
  for (const [rank, name] of told.entries()) await hello(name, { rank, hasGroup: true });
  expect(namesOf(findRecipients(processes.read(), ranks, "SIGTERM").targets)).toEqual(names);
});
