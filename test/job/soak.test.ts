// The agent's memory and descriptors stay flat under much work. SOAK=1 runs the full amounts.
import fs from "node:fs";
import { beforeEach, expect, test } from "vitest";
import { exitCodes, freePort, start } from "../support/agent.ts";
import { folder } from "../support/files.ts";
import { AGENT, fixture, inProject, needs } from "../support/machine.ts";

const FULL = Boolean(process.env.SOAK);
const [MEGABYTES, ORPHANS, RESTARTS] = FULL ? [10_000, 100_000, 200] : [300, 3000, 30];
const OPTIONS = FULL ? { timeout: 3_600_000 } : {};
const MAX_GROWTH_MIB = 20;
const MAX_BYTES_A_RESTART = 40_000;

// Resident memory swings by megabytes, so a small leak shows only in what a collection leaves.
// Compiled code that comes or is dropped would hide it there.
const PROBED_AGENT = [
  ...[process.execPath, "--expose-gc", "--no-flush-bytecode", "--no-opt", "--no-sparkplug"],
  ...["--require", fixture("chaos/memory.cjs"), inProject("dist/trainagent.cjs")],
];

beforeEach((context) => needs(context, "python"));

/** A line for the command's script, which shows its agent's state. */
const GAUGE = `echo "gauge $(awk '/RssAnon/ {print $2}' /proc/$PPID/status) $(ls /proc/$PPID/fd | wc -l)" >&2`;

function expectFlat(output, spareDescriptors = 0) {
  const gauges = [...output.matchAll(/^gauge (\d+) (\d+)/gm)].map((match) =>
    match.slice(1).map(Number),
  );
  // The least of each third, since garbage comes and goes.
  const [early, late] = [gauges.slice(0, gauges.length / 3), gauges.slice(-gauges.length / 3)].map(
    (part) => [0, 1].map((column) => Math.min(...part.map((gauge) => gauge[column]))),
  );
  if (FULL) console.log(`KiB and descriptors: ${early} early, ${late} late`);
  expect((late[0] - early[0]) / 1024).toBeLessThan(MAX_GROWTH_MIB);
  expect(late[1]).toBeLessThanOrEqual(early[1] + spareDescriptors);
}

test("a flood of output, with one huge line, passes unchanged", OPTIONS, async () => {
  const tenth = MEGABYTES * 1e5;
  const flood = `for part in 1 2 3 4 5 6 7 8 9 10; do
    if [ $part = 6 ]; then head -c ${tenth} /dev/zero; else yes "step $part | loss 0.5" | head -c ${tenth}; fi
    ${GAUGE}
  done`;
  const cwd = folder({ "flood.sh": flood });
  const options = "--hang-timeout 1h --progress-pattern loss";
  const [through, bare] = [`"$0" ${options} sh flood.sh`, "sh flood.sh"].map(
    (line) => start(["sh", "-c", `${line} | cksum`, AGENT], { cwd }).done,
  );
  expect((await through).stdout).toBe((await bare).stdout);
  expect((await through).stdout).toContain(` ${10 * tenth}\n`);
  // The first gauge may come before the scan at which the agent begins to watch the command.
  expectFlat((await through).stderr, 1);
});

test("a crowd of orphans is reaped", OPTIONS, async () => {
  const orphans = `import os
for _ in range(${ORPHANS / 10}):
    if os.fork() == 0:
        os.fork()
        os._exit(0)
    os.wait()`;
  const script = `for part in 1 2 3 4 5 6 7 8 9 10; do python3 -c '${orphans}'; ${GAUGE}; done; echo done; cat`;
  const agent = start([AGENT, "sh", "-c", script]);
  await agent.printed("^done");
  const { pid } = agent.child;
  const children = () => fs.readFileSync(`/proc/${pid}/task/${pid}/children`, "utf8").match(/\d+/g);
  await expect.poll(children, { timeout: 60_000 }).toHaveLength(1);
  expectFlat(agent.output());
});

/** Runs two nodes through all restarts, and gives the bytes that each has kept for a restart. */
async function restartOften(leakedBytes) {
  const port = await freePort();
  // Node 1 fails only once node 0 has read its gauge.
  const script = `${GAUGE}; [ $TRAINAGENT_ATTEMPT = ${RESTARTS} ] && exit
    if [ $RANK = 0 ]; then echo >turn; exec sleep 1000; else read _ <turn; exit 9; fi`;
  const cwd = folder();
  await start(["mkfifo", "turn"], { cwd }).done;
  const env = {
    WORLD_SIZE: 2,
    MASTER_ADDR: "127.0.0.1",
    MASTER_PORT: port,
    TRAINAGENT_RESTART_DELAY: 0,
    LEAKED_BYTES: leakedBytes,
  };
  const nodes = [0, 1].map((rank) =>
    start([...PROBED_AGENT, "--max-restarts", RESTARTS, "sh", "-c", script], {
      cwd,
      env: { ...env, HOSTNAME: `box-${rank}`, RANK: rank },
    }),
  );
  expect(await exitCodes(nodes)).toEqual([0, 0]);
  const growths = nodes.map((each) => {
    expect(each.output().match(/^gauge/gm)).toHaveLength(RESTARTS + 1);
    expect(each.output()).not.toMatch(/Warning|a bug/);
    const kept = [...each.output().matchAll(/^kept (\d+)/gm)].map(([, bytes]) => Number(bytes));
    expect(kept).toHaveLength(RESTARTS + 1);
    // The first attempts still load code. The least of each third leaves out what was only in use.
    const third = Math.floor(kept.length / 3);
    return (Math.min(...kept.slice(-third)) - Math.min(...kept.slice(-2 * third, -third))) / third;
  });
  if (FULL) console.log(`bytes kept for a restart: ${growths.map(Math.round).join(" and ")}`);
  return { nodes, growths };
}

test("restart follows restart", OPTIONS, async () => {
  const { nodes, growths } = await restartOften(0);
  for (const each of nodes) expectFlat(each.output(), 2);
  for (const growth of growths) expect(growth).toBeLessThan(MAX_BYTES_A_RESTART);
});

test("a leak of 100 KB a restart would be caught", OPTIONS, async () => {
  const { growths } = await restartOften(100_000);
  for (const growth of growths) expect(growth).toBeGreaterThan(MAX_BYTES_A_RESTART);
});
