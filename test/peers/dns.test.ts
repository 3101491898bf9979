// The cache never expires here, so a job that forms at all has got past it.
import { beforeEach, describe, expect, test } from "vitest";
import { pause } from "../../agent/base/waiting.ts";
import { exitCodes } from "../support/agent.ts";
import { clusterWithDns } from "../support/dns.ts";
import { folder } from "../support/files.ts";
import { AGENT, needs, SYSTEM_PATH } from "../support/machine.ts";

const MASTER = "train-0.train";
const [FIRST, SECOND, THIRD, PEER] = [10, 20, 30, 11].map((last) => `10.0.0.${last}`);
const TELL = 'echo "attempt $TRAINAGENT_ATTEMPT has $MASTER_ADDR."';
const ADDRESS_QUERY = /"(A|AAAA) IN train-0\.train\.default\.svc/;

beforeEach((context) => needs(context, "root", "coredns"));

const node = (pod, rank, args = ["sh", "-c", TELL], env = {}) =>
  pod.agent(args, { env: { RANK: rank, WORLD_SIZE: 2, MASTER_ADDR: MASTER, ...env } });

async function twoPods(options?, [masterAddress, peerAddress] = [FIRST, PEER]) {
  const cluster = await clusterWithDns(options);
  const master = await cluster.pod("train-0", masterAddress);
  const peer = await cluster.pod("train-1", peerAddress);
  const publish = () => cluster.publish({ "train-0": masterAddress, "train-1": peerAddress });
  return { cluster, master, peer, publish };
}

async function expectTrained(nodes, masterAddr) {
  expect(await exitCodes(nodes)).toEqual([0, 0]);
  for (const each of nodes) expect(each.output()).toContain(`has ${masterAddr}.`);
}

describe("when node 0 comes last", () => {
  test.for([MASTER, `${MASTER}.default`, `${MASTER}.default.svc.cluster.local.`])(
    "waiting for %s does not hide it, and the command gets the name",
    async (name) => {
      const { cluster, master, peer, publish } = await twoPods();
      const early = node(peer, 1, undefined, { MASTER_ADDR: name });
      await early.printed("no DNS record");
      expect(cluster.server.output()).not.toMatch(ADDRESS_QUERY);
      await publish();

      await expectTrained([node(master, 0, undefined, { MASTER_ADDR: name }), early], name);
      expect(await peer.lookUp(name)).toBe(FIRST);
    },
  );

  test("a server that stalls for a while does not make a node hide it", async () => {
    const { cluster, master, peer, publish } = await twoPods();
    const early = node(peer, 1);
    await early.printed("no DNS record");
    cluster.server.signal("SIGSTOP");
    await pause(2500);
    cluster.server.signal("SIGCONT");
    await publish();

    await expectTrained([node(master, 0), early], MASTER);
  });

  test("doctor does not hide it", async () => {
    const { peer, publish } = await twoPods();
    await node(peer, 1, ["doctor"]).printed("does not resolve");
    await publish();

    expect(await peer.lookUp(MASTER)).toBe(FIRST);
  });

  test("doctor finds it when it is hidden", async () => {
    const { peer, publish } = await twoPods();
    await peer.lookUp(MASTER);
    await publish();

    const doctor = node(peer, 1, ["doctor"]);
    await doctor.done;
    expect(doctor.output()).toContain(`at ${FIRST} is up`);
  });

  test.for([
    ["a Service with ports", true, [FIRST, PEER]],
    ["a Service without", false, [FIRST, PEER]],
    ["IPv6", true, ["fd00::10", "fd00::11"]],
  ])("another program has hidden it: %s", async ([, hasPorts, addresses]) => {
    const { master, peer, publish } = await twoPods({ hasPorts }, addresses);
    expect(await peer.lookUp(MASTER)).toBe("");
    await publish();

    await expectTrained([node(master, 0), node(peer, 1)], addresses[0]);
    expect(await peer.lookUp(MASTER)).toBe("");
  });
});

test("node 0 does not hide the names of the nodes that it misses", async () => {
  const { master, publish } = await twoPods();
  const alone = node(master, 0, ["--barrier-timeout=1", `--hosts=${MASTER},train-1.train`, "true"]);
  await alone.printed("train-1.train\\): no DNS record");
  await publish();

  expect(await master.lookUp("train-1.train")).toBe(PEER);
});

describe("when node 0 is replaced", () => {
  const TRAIN = ["--max-restarts=2", "sh", "-c", `${TELL}; exec sleep 1000`];

  async function inMidRun(options) {
    const { cluster, master, peer, publish } = await twoPods(options);
    await publish();
    const survivor = node(peer, 1, TRAIN);
    let current = { pod: master, agent: node(master, 0, TRAIN) };
    await current.agent.printed(`attempt 0 has ${MASTER}`);
    await survivor.printed(`attempt 0 has ${MASTER}`);
    return {
      cluster,
      peer,
      survivor,
      async evict() {
        current.agent.signal("SIGTERM");
        await current.agent.done;
        await current.pod.unplug();
      },
      async expectReplacement(address, attempt) {
        await cluster.publish({ "train-0": address, "train-1": PEER });
        const pod = await cluster.pod("train-0", address);
        current = { pod, agent: node(pod, 0, TRAIN) };
        await current.agent.printed(`attempt ${attempt} has ${address}`);
        await survivor.printed(`attempt ${attempt} has ${address}`);
      },
    };
  }

  test("twice, and has no name in between", async () => {
    const { cluster, peer, survivor, evict, expectReplacement } = await inMidRun({
      hasPorts: true,
    });
    for (const [index, address] of [SECOND, THIRD].entries()) {
      await cluster.publish({ "train-1": PEER });
      await evict();
      await survivor.printed(`restart ${index + 1} of[^]*no DNS record`);
      await expectReplacement(address, index + 1);
    }
    expect(await peer.lookUp(MASTER)).toBe(FIRST);
  });

  test("and its name goes straight to the new address", async () => {
    const { cluster, peer, evict, expectReplacement } = await inMidRun({ hasPorts: false });
    await cluster.publish({ "train-0": SECOND, "train-1": PEER });
    await evict();
    await expectReplacement(SECOND, 1);
    expect(await peer.lookUp(MASTER)).toBe(FIRST);
  });
});

describe("with two replicas, the command gets the address", () => {
  beforeEach((context) => needs(context, "firewall"));

  test.for([
    ["one has hidden the name", [0]],
    ["both have", [0, 1]],
  ])("when %s", async ([, replicas]) => {
    const { cluster, master, peer, publish } = await twoPods({ replicas: 2 });
    for (const index of replicas) await cluster.onReplica(index, () => peer.lookUp(MASTER));
    await publish();

    await expectTrained([node(master, 0), node(peer, 1)], FIRST);
    const other = await cluster.onReplica(1, () => peer.lookUp(MASTER));
    expect(other).toBe(replicas.includes(1) ? "" : FIRST);
  });

  test("when one has an old address", async () => {
    const { cluster, master, peer, publish } = await twoPods({ replicas: 2 });
    await cluster.publish({ "train-0": SECOND });
    expect(await cluster.onReplica(0, () => peer.lookUp(MASTER))).toBe(SECOND);
    await publish();

    await expectTrained([node(master, 0), node(peer, 1)], FIRST);
  });
});

describe("a launcher gets the address for a hidden name", () => {
  const SHOW = '#!/bin/sh\necho "line: $* own: $PET_LOCAL_ADDR"; cat "$TRAINAGENT_ACCELERATE_FILE"';
  const inScript = (flag) => ["sh", "-c", `${AGENT} torchrun ${flag} train.py`];

  test.for([
    ["torchrun", ["torchrun", "train.py"], `--master_addr=${FIRST} .*own: ${FIRST}`],
    ["a typed flag", ["torchrun", "--master-addr", MASTER, "train.py"], `--master_addr=${FIRST} `],
    [
      "c10d",
      ["torchrun", "--rdzv-backend=c10d", `--rdzv-endpoint=${MASTER}:1234`, "train.py"],
      `--rdzv_endpoint=${FIRST}:1234 `,
    ],
    ["accelerate", ["accelerate", "launch", "train.py"], `main_process_ip: ${FIRST}`],
    ["a script's line", inScript(""), `--master_addr=${FIRST} `],
    ["a script that has the name", inScript(`--master_addr=${MASTER}`), `--master_addr=${FIRST} `],
    [
      "one that has the variable",
      inScript("--master_addr=$MASTER_ADDR"),
      `--master_addr=${FIRST} `,
    ],
  ])("%s", async ([, argv, expected]) => {
    const { master, peer, publish } = await twoPods();
    await peer.lookUp(MASTER);
    await publish();
    const cwd = folder({ torchrun: SHOW, accelerate: SHOW, "train.py": "" });
    const env = { PATH: `${cwd}:${SYSTEM_PATH}`, WORLD_SIZE: 2, TRAINAGENT_MASTER_ADDR: MASTER };
    const nodes = [master, peer].map((pod, RANK) =>
      pod.agent(["--skip-check=all", ...argv], { cwd, env: { ...env, RANK } }),
    );

    expect(await exitCodes(nodes)).toEqual([0, 0]);
    const [first, second] = await Promise.all(nodes.map(async ({ done }) => (await done).stdout));
    expect(first).toMatch(new RegExp(expected));
    expect(first + second).not.toContain(MASTER);
  });
});

describe("plain look-ups are used", () => {
  // CoreDNS can't name a range of types, so all but those of addresses are made to fail.
  const answering = (rcode) =>
    `template IN A {
      match ^train-0[.]train[.]default[.]svc[.]
      answer "{{ .Name }} 60 IN A ${FIRST}"
    }
    template ANY ANY {
      rcode ${rcode}
    }`;

  test.for(["NXDOMAIN", "REFUSED", "NOTIMP", "NOERROR"])(
    "where the server answers %s to unknown types",
    async (rcode) => {
      const { master, peer } = await twoPods({ plugins: answering(rcode) });
      await expectTrained([node(master, 0), node(peer, 1)], MASTER);
    },
  );

  test("for a name from outside the cluster", async () => {
    const { master, peer } = await twoPods();
    const env = { MASTER_ADDR: "outside.example" };
    const nodes = [master, peer].map((pod, rank) => node(pod, rank, undefined, env));
    await expectTrained(nodes, "outside.example");
  });

  test("for a name in /etc/hosts, whatever DNS says", async () => {
    const { cluster, master } = await twoPods();
    await cluster.publish({ "train-0": SECOND });
    const peer = await cluster.pod("train-1", THIRD, { hosts: `${FIRST} ${MASTER}\n` });
    await expectTrained([node(master, 0), node(peer, 1)], MASTER);
    expect(cluster.server.output()).not.toContain("train-0");
  });
});
