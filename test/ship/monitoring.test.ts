// The shipped alert rules and dashboard, against promtool and a real Prometheus.
import { setTimeout as sleep } from "node:timers/promises";
import { beforeEach, expect, test } from "vitest";
import { freePort, loopbackJob, start } from "../support/agent.ts";
import { folder, read } from "../support/files.ts";
import { fixture, inProject, launcherEnv, needs } from "../support/machine.ts";
import { SOON } from "../support/progress.ts";

beforeEach((context) => needs(context, "prometheus"));

const TRAINER = fixture("progress/frameworks.py");
const ALERTS = inProject("docker/monitoring/alerts.yaml");
const { panels, templating } = JSON.parse(read(inProject("docker/monitoring/dashboard.json")));

test("each alert fires when it should, and not before", async () => {
  const rules = inProject("test/ship/alerts.test.yaml");
  const { code, stdout, stderr } = await start(["promtool", "test", "rules", rules]).done;
  expect(code, stdout + stderr).toBe(0);
});

async function startPrometheus(ports) {
  const targets = ports.map((port) => `127.0.0.1:${port}`);
  const config = {
    global: { scrape_interval: "1s", evaluation_interval: "1s" },
    rule_files: [ALERTS],
    scrape_configs: [
      { job_name: "sd", static_configs: [{ targets, labels: { namespace: "ml" } }] },
    ],
  };
  const address = `127.0.0.1:${await freePort()}`;
  const cwd = folder({ "prometheus.yml": JSON.stringify(config) });
  await start(
    [
      "prometheus",
      `--web.listen-address=${address}`,
      "--config.file=prometheus.yml",
      "--storage.tsdb.path=data",
    ],
    { cwd },
  ).printed("Server is ready");
  const query = async (expression) => {
    // As Grafana fills in the variables.
    const filled = expression
      .replaceAll("$namespace", "ml")
      .replaceAll("$job", "sd")
      .replaceAll("$__rate_interval", "1m");
    const url = `http://${address}/api/v1/query?query=${encodeURIComponent(filled)}`;
    const { data, error } = await (await fetch(url)).json();
    if (error) throw new Error(`${filled}: ${error}`);
    return data.result.map(({ metric, value }) => ({ ...metric, value: Number(value[1]) }));
  };
  /** Prometheus has no event for a new sample, so this asks until there is one. */
  const firstResult = async (expression) => {
    for (; ; await sleep(200)) {
      const result = await query(expression);
      if (result.length > 0) return result;
    }
  };
  return { query, firstResult };
}

test("every panel, `status` and `top` have data on a job that waits, trains, saves and stalls", async (context) => {
  needs(context, "workloads");
  const ports = [await freePort(), await freePort()];
  const { query, firstResult } = await startPrometheus(ports);
  const { node } = await loopbackJob(2);
  const cwd = folder();
  const startNode = (rank) =>
    node(rank, [...SOON, `--metrics-port=${ports[rank]}`, TRAINER, "saving", "trainer"], {
      env: launcherEnv("workloads"),
      cwd,
    });

  startNode(0);
  await firstResult('ALERTS{alertname="TrainingWaitsForNodes", alertstate="pending"}');
  startNode(1);
  await firstResult("min(trainagent_stall_seconds) > 0");

  const shown = {};
  for (const { title, targets } of panels) shown[title] = await query(targets[0].expr);
  expect(Object.keys(shown).filter((title) => shown[title].length === 0)).toEqual([]);
  expect(shown).toMatchObject({
    "Nodes in training": [{ job: "sd", value: 2 }],
    Restarts: [{ value: 0 }],
    Step: [{ value: 8 }],
    "Step of the newest checkpoint": [{ value: 8 }],
    "Ranks that a stalled job waits for": [{ rank: "1" }],
  });
  for (const variable of templating.list.filter(({ type }) => type === "query")) {
    const [, selector, label] = /^label_values\((.*), (\w+)\)$/.exec(variable.query);
    expect((await query(selector))[0]).toHaveProperty(label);
  }
  for (const metric of new Set(read(ALERTS).match(/trainagent_\w+/g)))
    expect(await query(metric), metric).not.toEqual([]);

  const ask = async (...args) => (await node(1, args).done).stdout;
  const path = `${cwd}/out/checkpoint-8`;
  const status = JSON.parse(await ask("status", "--json"));
  expect(status).toMatchObject({ step: 8, totalSteps: 150_000, checkpoint: { path, step: 8 } });
  expect(status.secondsLeft).toBe(Math.round((150_000 - 8) * status.secondsPerStep));
  for (const text of [await ask("status"), await ask("top")]) {
    expect(text).toMatch(/^step +8 of 150000, [\d.]+s a step, about \S+ left$/m);
    expect(text).toMatch(new RegExp(`^checkpoint .*step 8, \\S+ ago, in ${path}$`, "m"));
  }
});
