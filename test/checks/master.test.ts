import { expect, test } from "vitest";
import { likelyCauses } from "../../agent/checks/barrier-hints.ts";
import { exitCodes, loopbackJob, start } from "../support/agent.ts";
import { testChecks } from "../support/checks.ts";
import { byId, inContainer, twoNodes } from "../support/container.ts";
import { fileWith } from "../support/files.ts";
import { AGENT, needs } from "../support/machine.ts";
import { asPid1, podNetwork } from "../support/pods.ts";

const masterIn = async ({ done }) => byId(JSON.parse((await done).stdout).checks).master;

testChecks({
  topology: [
    ["ok", "node 1 (RANK) of 2", {}, twoNodes, "doctor"],
    ["warn", "TRAINAGENT_NODES", {}, { RANK: 1 }, "doctor"],
    ["skip", "--skip-check", {}, { RANK: 1 }, "doctor --skip-check topology"],
  ],
  master: [
    ["skip", "was not tried", {}, twoNodes, "doctor"],
    ["absent", "before a launch, where the barrier finds out", {}, twoNodes],
  ],
});

test("doctor finds a waiting barrier, and does not count as a node", async () => {
  const { node } = await loopbackJob(2);
  expect(await masterIn(node(1, ["doctor", "--json"]))).toMatchObject({
    status: "warn",
    fix: expect.stringContaining("is loopback"),
  });
  const first = node(0, ["true"]);
  let seen;
  do seen = await masterIn(node(1, ["doctor", "--json"]));
  while (seen.status !== "ok");
  expect(seen.message).toContain("answers on port");
  expect(await exitCodes([first, node(1, ["true"])])).toEqual([0, 0]);
});

test.for([
  ["has a name but no DNS", "head.invalid", "warn", "the look-up failed"],
  ["has no route", "10.99.0.1", "warn", "ENETUNREACH"],
  ["drops what is sent", "10.77.0.9", "warn", "timed out"],
  ["has not started its job", "10.77.0.1", "ok", "nothing listens"],
])("a master that %s", async ([, address, status, text], context) => {
  needs(context, "root");
  const [ours, theirs] = [await podNetwork(), await podNetwork()];
  await ours.linkTo(theirs, "10.77.0.2", "10.77.0.1");
  const blackHole = "ip neighbour add 10.77.0.9 lladdr 02:00:00:00:00:09 dev eth0";
  await start([...ours.enter, ...blackHole.split(" ")]).done;
  const env = { ...twoNodes, MASTER_ADDR: address };
  const pod = ours.pod({ hostname: "box", hostsFile: "", env }, ["doctor", "--json"]);
  expect(await masterIn(pod)).toMatchObject({ status, message: expect.stringContaining(text) });
});

test("a master whose name is unknown", async (context) => {
  needs(context, "root");
  const setUp = `mount --bind ${fileWith("hosts: files\n")} /etc/nsswitch.conf`;
  const pod = asPid1([AGENT, "doctor", "--json"], {
    setUp,
    enter: ["unshare", "--net"],
    env: twoNodes,
  });
  expect(await masterIn(pod)).toMatchObject({
    message: "head (MASTER_ADDR) does not resolve",
    fix: expect.stringContaining("--add-host"),
  });
});

test("the table is coloured on a terminal, and only there", async (context) => {
  needs(context, "terminal");
  const onTerminal = (env) =>
    start(["script", "-qec", `${AGENT} doctor`, "/dev/null"], { env }).done;
  expect((await onTerminal({})).stdout).toContain("\x1b[32mok\x1b[0m");
  expect((await onTerminal({ NO_COLOR: 1 })).stdout).not.toContain("\x1b");
  expect((await start([AGENT, "doctor"]).done).stdout).toMatch(
    /^ok +topology[^]*\n\n0 failures, \d warnings?\n$/,
  );
});

const STATEFULSET = {
  env: {
    KUBERNETES_SERVICE_HOST: "10.96.0.1",
    HOSTNAME: "bert-1",
    WORLD_SIZE: 3,
    MASTER_ADDR: "bert-0.bert",
  },
  files: { "etc/hosts": "10.0.0.4 bert-1.bert.default.svc.cluster.local bert-1\n" },
};
const onHostNetwork = (resolver) => ({
  env: {
    KUBERNETES_SERVICE_HOST: "10.96.0.1",
    VC_TASK_INDEX: 1,
    VC_WORKER_HOSTS: "j-worker-0.j,j-worker-1.j",
  },
  files: {
    "etc/hosts": "# Kubernetes-managed hosts file (host network).\n",
    "etc/resolv.conf": resolver,
  },
});
const calling = (address) => ({
  ...STATEFULSET,
  env: { ...STATEFULSET.env, MASTER_ADDR: address },
});

test.for([
  [
    "unresolved",
    ["named bert with `clusterIP: None`", "publishNotReadyAddresses"],
    ["dnsPolicy", "WORLD_SIZE", "NetworkPolicy"],
    STATEFULSET,
  ],
  [
    "absent",
    ["WORLD_SIZE=3", "OrderedReady", "publishNotReadyAddresses", "Pending"],
    ["behind bert"],
    STATEFULSET,
  ],
  ["unanswered", ["NetworkPolicy", "port 29500"], ["headless"], STATEFULSET],
  ["unresolved", ["has the Service brt, but this pod is behind bert"], [], calling("bert-0.brt")],
  ["absent", ["Pending"], ["DNS", "headless"], calling("10.0.0.3")],
  [
    "unresolved",
    ["ClusterFirstWithHostNet"],
    ["svc plugin"],
    onHostNetwork("search corp.example\n"),
  ],
  [
    "unresolved",
    ["svc plugin"],
    [],
    {
      env: {
        ...twoNodes,
        KUBERNETES_SERVICE_HOST: "127.0.0.1",
        VC_TASK_INDEX: 0,
        MASTER_ADDR: "j-master-0.j",
      },
    },
  ],
  [
    "absent",
    ["Pending"],
    ["dnsPolicy", "OrderedReady", "WORLD_SIZE"],
    onHostNetwork("search default.svc.cluster.local\n"),
  ],
  ["unresolved", ["--add-host"], ["pod"], { env: twoNodes }],
])("the causes of %s include %j", async ([symptom, wanted, unwanted, pod]) => {
  const { topology, readContext } = inContainer([], pod);
  const causes = likelyCauses(symptom, await topology(), (await readContext()).container).join(
    "\n",
  );
  for (const text of wanted) expect(causes).toContain(text);
  for (const text of unwanted) expect(causes).not.toContain(text);
});
