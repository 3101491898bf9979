// What the manual promises to keep from one release to the next. A version may add names, but may not
// change or remove one. The lists are written out, so that they don't follow the source.
import { expect, test } from "vitest";
import { exitCodes, freePort, loopbackJob, runAgent } from "../support/agent.ts";
import { fileWith, folder, read } from "../support/files.ts";
import { inProject, needs } from "../support/machine.ts";

const words = (text) => text.trim().split(/\s+/);
const expectKeys = (object, names) =>
  expect(Object.keys(object)).toEqual(expect.arrayContaining(words(names)));
const json = async (args, options?) => JSON.parse((await runAgent(args, options)).stdout);

const SETTINGS = words(`
  nodes=2 node-rank=1 processes-per-node=3 master-addr=a master-port=1234 hosts=a,b service=svc
  platform=generic job-id=job launcher=deepspeed accelerator=cpu bypass=no intercept=no
  accelerate-config=a.yaml command=true hostfile-path=hosts work-dir=work dotenv=a.env
  env-script=a.sh config=c.yaml barrier-timeout=1h peer-timeout=off token-file=token
  skip-check=shm,nccl strict=on check-path=/a,/b probe-timeout=10m round-timeout=90s grace=90
  save-on-stop=yes auto-resume=yes max-restarts=3 restart-delay=1s restart-reset=30m
  before-restart=true fail-pattern=nan hang-timeout=10m progress-pattern=loss worker-hook=no
  stall-warning=auto stall-timeout=off hold=true hold-on-failure=true log-dir=logs log-format=text
  metrics-port=9000 quiet=yes root=.
`).map((each) => each.split("="));
const variableOf = (name) => `TRAINAGENT_${name.toUpperCase().replaceAll("-", "_")}`;

test.for(["flag", "variable", "key"])("each setting is a %s", async (form) => {
  const given = SETTINGS.filter(([name]) => form !== "key" || name !== "config");
  const cwd = folder({
    ...{ "a.yaml": "debug: false", "a.env": "A=1", "a.sh": "", "c.yaml": "hold: yes" },
    "all.yaml": given.map(([name, value]) => `${name}: ${value}\n`).join(""),
  });
  const {
    args = [],
    env,
    sourceOf,
  } = {
    flag: {
      args: given.map(([name, value]) => `--${name}=${value}`),
      sourceOf: (name) => `--${name}`,
    },
    variable: {
      env: Object.fromEntries(given.map(([name, value]) => [variableOf(name), value])),
      sourceOf: variableOf,
    },
    key: {
      args: ["--config=all.yaml"],
      env: { TRAINAGENT_ACCELERATOR: "" },
      sourceOf: (name) => `${name} in all.yaml`,
    },
  }[form];
  const { stdout } = await runAgent(["print-config", ...args], { cwd, env });
  expect(stdout).toContain("\ncommand\n  true\n");
  for (const [name] of given.filter(([name]) => name !== "command"))
    expect(stdout).toContain(`  ${sourceOf(name)}\n`);
});

test("the keys of print-config, and the variables of the command", async () => {
  const plan = await json(["print-config", "--json", "--launcher=direct", "train.py"]);
  expectKeys(
    plan,
    `platform nodeRank nodeCount processesPerNode masterAddr masterPort hosts jobId accelerator
    sources explanation command env unset workers files`,
  );
  expectKeys(plan.accelerator, "kind count");
  expectKeys(
    { ...plan.env, ...plan.workers[0] },
    `MASTER_ADDR MASTER_PORT RANK LOCAL_RANK WORLD_SIZE LOCAL_WORLD_SIZE GROUP_RANK
    TORCHELASTIC_RESTART_COUNT`,
  );
  expectKeys(
    (await json(["print-config", "--json", "sh", "run.sh"])).env,
    `MASTER_ADDR MASTER_PORT NNODES NODE_RANK NPROC_PER_NODE TRAINAGENT_ATTEMPT TRAINAGENT_HOSTFILE
    TRAINAGENT_ACCELERATE_FILE`,
  );
});

test("the keys of doctor", async () => {
  const answer = await json(["doctor", "--json"]);
  expectKeys(answer, "ok accelerator checks");
  expectKeys(answer.checks[0], "id status message fix");
});

/** rank_wait_share needs collectives. The test of the dashboard queries it. */
const METRICS = `phase node_rank node_count attempt max_restarts peers seconds_since_output
  seconds_since_job_output uptime_seconds stall_seconds awaited_ranks stalls slow_ranks
  ranks_reporting rank_collectives rank_idle_seconds rank_awaited rank_slow`;

test("the keys of status and of a log line, and the metrics", async (context) => {
  needs(context, "python");
  const [{ node }, port] = [await loopbackJob(2), await freePort()];
  const script = fileWith("import time\nprint('ready')\ntime.sleep(1000)", "train.py");
  const args = ["--log-format=json", "--launcher=direct", script];
  const first = node(0, [`--metrics-port=${port}`, ...args]);
  node(1, args);
  await first.printed("^ready");
  expectKeys(
    JSON.parse((await first.printed('^{.*"starting: .*'))[0]),
    "time level source message nodeRank attempt",
  );
  expectKeys(
    await json(["status", "--json"], { env: first.env }),
    `pid phase nodeRank nodeCount attempt maxRestarts uptimeSeconds peers waitingFor lastCause
    secondsSinceOutput secondsSinceJobOutput stall longWait slowRanks ranks step totalSteps secondsPerStep
    secondsLeft checkpoint`,
  );
  const gauges = async () => {
    const text = await (await fetch(`http://127.0.0.1:${port}/metrics`)).text();
    return text.match(/(?<=^# TYPE trainagent_)\w+/gm);
  };
  await expect.poll(gauges, { timeout: 20_000 }).toEqual(expect.arrayContaining(words(METRICS)));
  expect((await fetch(`http://127.0.0.1:${port}/healthz`)).status).toBe(200);
});

const NO_PEER = { RANK: 1, WORLD_SIZE: 2, MASTER_ADDR: "127.0.0.1", MASTER_PORT: 1 };

test.for([
  [["true"], 0],
  [["doctor", "--accelerator=ascend"], 1],
  [["sh", "-c", "exit 42"], 42],
  [[], 64],
  [["/tmp"], 126],
  [["no-such-program"], 127],
  [["sh", "-c", "kill -KILL $$"], 137],
  [["--accelerator=ascend", "true"], 200],
  [["--barrier-timeout=100ms", "true"], 201, NO_PEER],
])("%j exits with %i", async ([args, code, env]) => {
  expect((await runAgent(args, { env })).code).toBe(code);
});

const CAUSE_KEYS = {
  failed: "nodeRank nodeName rank exitCode signal signature lines isOnAllRanks",
  stopped: "nodeRank nodeName",
  hung: "idleSeconds stacks",
};

/** Node 1 runs the line, and node 0 waits to be stopped. */
const onNode1 = (line) => ["sh", "-c", `[ $NODE_RANK = 0 ] || { ${line}; }; exec sleep 1000`];

test.for([
  ["failed", [202, 42], onNode1("exit 42")],
  ["stopped", [202, 143], onNode1("kill -TERM $PPID")],
  ["hung", [203, 203], ["--hang-timeout=1", "sleep", "1000"]],
])("a job that has %s exits with %j, and reports it", async ([kind, codes, args]) => {
  const [{ node }, logs] = [await loopbackJob(2), folder()];
  const nodes = [0, 1].map((rank) => node(rank, ["--log-dir", logs, ...args]));
  expect(await exitCodes(nodes)).toEqual(codes);
  const report = JSON.parse(read(logs, "report-node-0-attempt-0.json"));
  expectKeys(
    report,
    `version jobId nodeRank nodeName nodeCount attempt startedAt endedAt exitCode restart stall
    slowRanks stallCount stalledSeconds stop failedOnUnfinishedWrites firstCause firstStep lastStep
    firstStepAt lastStepAt checkpoints resumeFrom stalls`,
  );
  expectKeys(report.firstCause, `kind message category meaning fix ${CAUSE_KEYS[kind]}`);
  expect(report.firstCause.kind).toBe(kind);
});

test("nodes that disagree exit with 65", async () => {
  const { node } = await loopbackJob(2);
  const nodes = [0, 1].map((rank) => node(rank, [`--processes-per-node=${rank + 1}`, "true"]));
  expect(await exitCodes(nodes)).toEqual([65, 65]);
});

// Release 0.1 and commit 900326c wrote these, for a job that failed, hung, and was stopped.
test.for(["logs-0.1", "logs-900326c"])("report reads %s", async (name) => {
  const logs = inProject("test/release", name);
  const story = await json(["report", "--json", logs]);
  expectKeys(story, "outcome attempts lostSeconds repeatedSteps goodput resumeFrom timeline");
  expectKeys(story.lostSeconds, "stalled betweenAttempts starting repeated ending");
  expect(story.attempts.map(({ firstCause }) => firstCause.kind)).toEqual([
    "failed",
    "hung",
    "stopped",
  ]);
  const { code, stdout, stderr } = await runAgent(["report", logs]);
  expect([code, stderr]).toEqual([0, ""]);
  expect(stdout).toContain("OSError: no luck");
});
