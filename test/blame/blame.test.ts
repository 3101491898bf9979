import { expect, test } from "vitest";
import { blame } from "../../agent/blame/blame.ts";

const failed = (more) => ({
  kind: "failed",
  rank: 0,
  status: 1,
  lines: [],
  signature: null,
  ...more,
});
const CAUSES = {
  crash: failed({ status: 42 }),
  error: failed({ lines: ["KeyError: 'x'"] }),
  raised: failed({ status: null }),
  unexplained: failed({}),
  logged: failed({ status: 0, lines: ["Traceback (most recent call last):"] }),
  echo: failed({ signature: "peer-gone" }),
  evicted: { kind: "stopped" },
  dead: { kind: "lost", link: "closed" },
  silent: { kind: "lost", link: "silent" },
};

// Each piece of evidence is a cause and perhaps its weight, in the order of time.
test.for([
  ["crash, error", "crash"],
  ["error, crash", "error"],
  ["evicted, crash", "evicted"],
  ["echo, dead", "dead"],
  ["echo, logged", "logged"],
  ["logged, unexplained", "unexplained"],
  ["unexplained, raised", "raised"],
  ["unexplained, silent", "silent"],
  ["silent, error", "error"],
  ["echo, crash outlived", "crash"],
  ["crash outlived, error", "error"],
  ["crash outlived, evicted", "evicted"],
  ["crash outlived, silent", "silent"],
  ["crash outlived, dead unconfirmed", undefined],
  ["echo, dead unconfirmed", "dead"],
  ["dead unconfirmed, unexplained", "unexplained"],
])("of %s, the cause is %s", ([pieces, expected]) => {
  const evidence = pieces.split(", ").map((piece, at) => {
    const [name, weight] = piece.split(" ");
    return { cause: CAUSES[name], at, weight };
  });
  for (const order of [evidence, evidence.toReversed()])
    expect(blame(order)).toBe(CAUSES[expected] ?? null);
});
