// The parsers get good samples with seeded damage. They may refuse one, but only in words meant for
// the user, and what they let through must be fit for use. FUZZ_RUNS makes the search longer.
import fs from "node:fs";
import fc from "fast-check";
import { load } from "js-yaml";
import { expect, test } from "vitest";
import { splitAtNul, toBytes } from "../agent/base/bytes.ts";
import { AgentError } from "../agent/base/errors.ts";
import { shellQuote } from "../agent/base/text.ts";
import { lastError, uncaughtError } from "../agent/blame/error-lines.ts";
import { readLauncherLog } from "../agent/blame/launcher-log.ts";
import { FIRST_REPORT } from "../agent/job/state/leader.ts";
import { readNodeReport } from "../agent/job/state/messages.ts";
import { MAX_FRAMES, formatFrames, parseFaulthandler } from "../agent/ranks/frames.ts";
import { shellSplit } from "../agent/settings/shell-split.ts";
import { inContainer, twoNodes } from "./support/container.ts";
import cases from "./topology/cases.json";

const RUNS = { seed: 11, numRuns: Number(process.env.FUZZ_RUNS ?? 200) };
const SHARP = [
  ..."\n\r\t \0\x1b\ufeff\u2028\"'`\\$#:=,.-/[]{}()&*!|>%@09中",
  ...["${", "$(", ": ", "\n  ", "---\n", "1e309", "99999999999", "-1", "null", "<<", "!!binary "],
  ...["__proto__", "constructor", "toString"],
];

/** The sample with a few places cut out, repeated, or overwritten with what parsers trip on. */
function damaged(sample) {
  const edit = fc.tuple(
    fc.noBias(fc.nat(sample.length)),
    fc.constantFrom(0, 0, 1, 3, 12),
    fc.option(fc.constantFrom("", ...SHARP)),
  );
  const apply = (text, [at, length, piece]) =>
    text.slice(0, at) + (piece ?? text.slice(at, at + 40)) + text.slice(at + length);
  return fc.array(edit, { minLength: 1, maxLength: 3 }).map((edits) => edits.reduce(apply, sample));
}

/** Both outcomes must occur, or the damage would be testing nothing. */
async function expectPlanOrRefusal(inputs, containerOf) {
  const outcomes = new Set();
  const property = fc.asyncProperty(inputs, async (input) => {
    const attempt = async () => containerOf(input).plan();
    const plan = await attempt().catch((error) => error);
    outcomes.add(plan instanceof Error);
    if (plan instanceof AgentError) return void expect(plan.message).toContain("\n  fix: ");
    if (plan instanceof Error) throw plan;
    const [rank, count] = [plan.topology.nodeRank.value, plan.topology.nodeCount.value];
    expect(rank).toBeLessThan(count);
    expect(plan.files.hostfile.text).toMatch(new RegExp(`^([\\w.:-]+ slots=\\d+\\n){${count}}$`));
    expect(load(plan.files.accelerate.text)).toMatchObject({ machine_rank: rank });
  });
  await fc.assert(property, RUNS);
  expect(outcomes.size).toBe(2);
}

const TEMPLATE = fs.readFileSync(`${import.meta.dirname}/fixtures/vjacc.yaml`, "utf8");

test.for([
  [
    "an env file",
    "--dotenv",
    `export TRAINAGENT_GRACE=10s # why\nA="b\\"c"\nB='d'\nPET_NNODES=2\n`,
  ],
  [
    "a saved environment",
    "--dotenv",
    "HOSTNAME=a-1\nPATH=/bin\nBASH_FUNC_f%%=() {\n A=b\n}\nRANK=1\n",
  ],
  [
    "a settings file",
    "--config",
    "grace: 10s\nhosts: [head, b]\nhold: yes\ncommand: 'a \"b c\"'\n",
  ],
  ["a template", "--accelerate-config", TEMPLATE],
  ["a JSON template", "--accelerate-config", JSON.stringify(load(TEMPLATE), null, 1)],
  ["a hostfile", "deepspeed --hostfile", "# two\nhead slots=1\nother slots=1\n"],
])("%s", ([, option, sample]) => {
  const args = [...option.split(" "), "ROOT/file", "train.py"];
  return expectPlanOrRefusal(damaged(sample), (file) =>
    inContainer(args, { env: twoNodes, files: { file }, isDryRun: true }),
  );
});

test.for([
  "torchrun --nnodes=2 --nproc-per-node 2 --rdzv_endpoint [::1]:29400 -m train --x",
  "accelerate launch --num_machines 2 --gpu_ids 0,1 --main_process_port=10086 train.py",
  "deepspeed --num_nodes 2 --include node-0:0,1@node-1:0,1 --master_port 1234 train.py",
  "--grace 10s --hosts head,b --no-hold --progress-pattern loss=(\\d) python -u -m train",
])("the line %s", (line) =>
  expectPlanOrRefusal(damaged(line), (each) => inContainer(each.split(" "), { env: twoNodes })),
);

test("each platform's variables and files", () => {
  const withDamage = (table, name) => damaged(table[name]).map((it) => ({ ...table, [name]: it }));
  const containers = cases.flatMap(({ env, files = {} }) => [
    ...Object.keys(env).map((name) => withDamage(env, name).map((env) => ({ env, files }))),
    ...Object.keys(files).map((name) => withDamage(files, name).map((files) => ({ env, files }))),
  ]);
  return expectPlanOrRefusal(fc.oneof(...containers), (each) => inContainer(["train.py"], each));
});

const LOG = `50%|##  | 1/2 [00:01][rank3]: Traceback (most recent call last):
[rank3]:   File "/work/train.py", line 7, in step
[rank3]: KeyError: 1
[rank3]: During handling of the above exception, another exception occurred:
[rank3]: Traceback (most recent call last):
[rank3]: OSError: [Errno 28] No space left on device
Fatal Python error: Aborted
Current thread 0x7f (most recent call first):
  File "/usr/lib/python3.11/queue.py", line 171 in get
failed (exitcode: -6) local_rank: 1 (pid: 42)
  rank      : 3 (local_rank: 1)
  exitcode  : -6 (pid: 42)
`;

test("whatever a worker prints, node 0 accepts the report that is made of it", () => {
  const property = fc.property(damaged(LOG), (stderr) => {
    const output = { stdout: "", stderr };
    const explained = uncaughtError(output) ?? lastError(output, null, "any");
    const [{ rank = explained.rank, status = 1 } = {}] = readLauncherLog(stderr);
    for (const each of [explained, { ...explained, rank }]) {
      const cause = { kind: "failed", nodeRank: 1, nodeName: "b", ...each, status };
      expect(readNodeReport({ ...FIRST_REPORT, cause })?.cause).toEqual(cause);
    }
    expect(formatFrames(parseFaulthandler(stderr)).length).toBeLessThanOrEqual(MAX_FRAMES);
  });
  fc.assert(property, { ...RUNS, numRuns: 10 * RUNS.numRuns });
});

test.for([
  ["chained", "KeyError: 1\nDuring handling of the above exception\n"],
  ["separate", "?\n"],
])("the last of 20,000 %s tracebacks is found", ([, ending]) => {
  const traceback = 'Traceback (most recent call last):\n  File "a.py"\n';
  const stderr = `${(traceback + ending).repeat(20_000)}${traceback}OSError: the last\n`;
  expect(lastError({ stdout: "", stderr }, null).lines.at(-1)).toBe("OSError: the last");
});

test("quoted words are split back into themselves", () => {
  const word = fc.array(fc.constantFrom(...SHARP)).map((pieces) => pieces.join(""));
  const property = fc.property(fc.array(word), (rest) => {
    const argv = ["run", ...rest];
    expect(shellSplit(argv.map(shellQuote).join(" "))).toEqual(argv);
  });
  fc.assert(property, RUNS);
});

test("any bytes survive being a word", () => {
  const property = fc.property(fc.array(fc.uint8Array({ min: 1 })), (arrays) => {
    const argv = arrays.map((each) => Buffer.from(each));
    const listed = Buffer.concat(argv.flatMap((word) => [word, Buffer.of(0)]));
    expect(splitAtNul(listed).map(toBytes)).toEqual(argv);
  });
  fc.assert(property, RUNS);
});
