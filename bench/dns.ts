// This benchmark times how long a job of two waits for two CoreDNS replicas behind one address,
// each with a cache of 30 s. Every trial has its own Service and addresses, so trials can overlap.
import { existsSync, writeFileSync } from "node:fs";
import path from "node:path";
import { range } from "../agent/base/text.ts";
import { deferred, pause, within } from "../agent/base/waiting.ts";
import {
  ADD_BRIDGE,
  balanceOver,
  corefile,
  resolvConf,
  SEARCH_LIST,
  writeZone,
  type HeadlessService,
} from "../test/support/coredns.ts";
import { AGENT, killAll, Run, scratch, TORCH_BIN, type Variables } from "./processes.ts";
import { median } from "./table.ts";

const COREDNS = path.resolve(TORCH_BIN, "../../coredns/bin/coredns");
const PATH = "/usr/sbin:/usr/bin:/sbin:/bin";
const REPLICA_PORTS = [53, 54];
const TTL = 30;
const TRIALS = 5;
/** Only this many trials start their agents at once, since more would overload the processor. */
const STARTING_TRIALS = 3;
const TRIAL_LIMIT_MS = 3 * 1000 * TTL;
/** Eight look-ups in a row reach both replicas in 99 trials of 100. */
const LOOK_UPS = 8;
const LOOK_UP = 'getent ahosts "$MASTER_ADDR"';
const LOOK_UP_OFTEN = `for _ in $(seq ${LOOK_UPS}); do ${LOOK_UP}; done`;
/** The command looks node 0 up as a launcher and its workers would, and prints what they got. */
const COMMAND = `echo started; echo resolved $(${LOOK_UP_OFTEN}); exec sleep 1000`;
const NETWORK = `${ADD_BRIDGE}\n${balanceOver(REPLICA_PORTS)}\necho up; exec cat`;

interface Variant {
  title: string;
  searchList: string[];
}

const VARIANTS: Variant[] = [
  // The agent uses plain look-ups where the search list has no `svc.` domain.
  { title: "Plain look-ups", searchList: SEARCH_LIST.slice(0, 1) },
  { title: "trainagent", searchList: SEARCH_LIST },
];

interface Result {
  seconds: number;
  /** A look-up by node 1's command gave nothing, or an old address. */
  wasMisled: boolean;
}

class Cluster {
  private readonly services: HeadlessService[] = [];
  private serial = 0;
  private lastUpdate: Promise<unknown> = Promise.resolve();
  private servers: Run[] = [];
  readonly network = new Run(["unshare", "--net", "sh", "-ec", NETWORK], { PATH });

  /** Gives CoreDNS's version. */
  async start(): Promise<string> {
    await this.network.printed(/^up/);
    writeFileSync(path.join(scratch, "Corefile"), corefile(TTL));
    this.writeZone();
    const enter = ["nsenter", "--net", `--target=${this.network.pid}`];
    this.servers = REPLICA_PORTS.map((port) => new Run([...enter, COREDNS, `-dns.port=${port}`]));
    const [line] = await this.allPrinted(/^CoreDNS-/);
    return line?.text ?? "";
  }

  /** Resolves when both replicas serve the pods. Updates queue, so that none is skipped. */
  publish(service: HeadlessService, pods: HeadlessService["pods"]): Promise<unknown> {
    return (this.lastUpdate = this.lastUpdate.then(() => {
      if (!this.services.includes(service)) this.services.push(service);
      service.pods = pods;
      return this.allPrinted(this.writeZone());
    }));
  }

  private writeZone(): RegExp {
    return writeZone(scratch, { serial: ++this.serial, ttl: TTL }, this.services);
  }

  private allPrinted(pattern: RegExp): Promise<{ text: string }[]> {
    return Promise.all(this.servers.map((server) => server.printed(pattern)));
  }
}

class Job {
  readonly pods: Run[] = [];
  /** Resolves when the last node 0 is up, and the job waits only for DNS. */
  readonly masterIsUp = deferred<undefined>();
  private readonly service: HeadlessService;
  private readonly resolvConf: string;
  private addressCount = 0;

  constructor(
    private readonly cluster: Cluster,
    private readonly id: number,
    variant: Variant,
    hasPorts: boolean,
  ) {
    this.service = { name: `job${id}`, hasPorts, pods: {} };
    this.resolvConf = path.join(scratch, `resolv-${id}.conf`);
    writeFileSync(this.resolvConf, resolvConf(variant.searchList));
  }

  newAddress(): string {
    return `10.${1 + (this.id >> 8)}.${this.id & 255}.${++this.addressCount}`;
  }

  /** Gives node 0's name this address, or removes the name. */
  async publishMaster(address?: string): Promise<void> {
    await this.cluster.publish(this.service, address ? { "train-0": address } : {});
  }

  /** Runs `argv` in a pod that lasts as long as it does. */
  startPod(argv: string[], address = this.newAddress(), variables: Variables = {}): Run {
    const { pid } = this.cluster.network;
    const setUp = `ip link set lo up
      ip link add eth0 type veth peer pod$$ netns ${pid}
      nsenter --net --target=${pid} ip link set pod$$ up master pods
      ip address add ${address}/8 dev eth0; ip link set eth0 up
      mount --bind ${this.resolvConf} /etc/resolv.conf
      exec "$@"`;
    const env = { PATH, MASTER_ADDR: `train-0.${this.service.name}`, ...variables };
    const pod = new Run(["unshare", "--net", "--mount", "sh", "-ec", setUp, "sh", ...argv], env);
    this.pods.push(pod);
    return pod;
  }

  startNode(rank: number, address?: string): Run {
    const argv = [AGENT, "--accelerator=cpu", "--max-restarts=1", "sh", "-c", COMMAND];
    return this.startPod(argv, address, { HOSTNAME: `train-${rank}`, RANK: rank, WORLD_SIZE: 2 });
  }

  /** Starts node 0 at a new address, and node 1 unless it runs. Times node 1's `count`th start. */
  async timeMaster(runningFollower?: Run, count = 1): Promise<Result> {
    const address = this.newAddress();
    await this.publishMaster(address);
    const master = this.startNode(0, address);
    const follower = runningFollower ?? this.startNode(1);
    const { at: startedAt } = await master.printed(/./);
    this.masterIsUp.resolve(undefined);
    const { at } = await follower.printed(/^started/, count);
    const { text } = await follower.printed(/^resolved/, count);
    const rightAnswers = text.split(`${address} STREAM`).length - 1;
    return { seconds: (at - startedAt) / 1000, wasMisled: rightAnswers < LOOK_UPS };
  }
}

/** Node 0 comes at a random point of node 1's cycle of retries. */
const awaitScheduler = (): Promise<void> => pause(1000 + 1000 * Math.random());

async function startsLast(job: Job, earlyLookUp?: string): Promise<Result> {
  if (earlyLookUp) await job.startPod(["sh", "-c", earlyLookUp]).endedAt;
  const follower = job.startNode(1);
  await follower.printed(/no DNS record/);
  await awaitScheduler();
  return job.timeMaster(follower);
}

async function isResubmitted(job: Job): Promise<Result> {
  await job.publishMaster(job.newAddress());
  await job.startPod(["sh", "-c", LOOK_UP]).endedAt;
  await awaitScheduler();
  return job.timeMaster();
}

async function isReplaced(job: Job, { losesName }: { losesName: boolean }): Promise<Result> {
  const address = job.newAddress();
  await job.publishMaster(address);
  const [master, follower] = [job.startNode(0, address), job.startNode(1)];
  await follower.printed(/^resolved/);
  if (losesName) await job.publishMaster();
  process.kill(master.pid, "SIGTERM");
  await master.endedAt;
  await awaitScheduler();
  return job.timeMaster(follower, 2);
}

const SCENARIOS: { title: string; hasPorts?: true; run: (job: Job) => Promise<Result> }[] = [
  { title: "Node 0 starts last", run: (job) => startsLast(job) },
  {
    title: "Another program has hidden its name in one replica",
    run: (job) => startsLast(job, LOOK_UP),
  },
  {
    title: "Another program has hidden its name in both",
    run: (job) => startsLast(job, LOOK_UP_OFTEN),
  },
  { title: "The job is submitted again, and one replica has the old address", run: isResubmitted },
  {
    title: "Node 0 is replaced, and has no name in between",
    run: (job) => isReplaced(job, { losesName: true }),
  },
  {
    title: "The same, behind a Service that lists a port",
    hasPorts: true,
    run: (job) => isReplaced(job, { losesName: true }),
  },
  {
    title: "Node 0 is replaced, and its name goes straight to the new address",
    run: (job) => isReplaced(job, { losesName: false }),
  },
];

function summarize(results: readonly Result[]): string {
  const seconds = results.map((result) => result.seconds);
  const misled = results.filter(({ wasMisled }) => wasMisled).length;
  return `${median(seconds).toFixed(1)} s / ${Math.max(...seconds).toFixed(1)} s / ${misled}`;
}

const tableRow = (cells: readonly string[]): string => `| ${cells.join(" | ")} |`;

export const canMeasureDns = (): boolean => process.getuid?.() === 0 && existsSync(COREDNS);

export async function dnsTable(): Promise<string> {
  const cluster = new Cluster();
  const version = await cluster.start();
  const table = SCENARIOS.map((scenario) =>
    VARIANTS.map((variant) => ({ scenario, variant, results: [] as Promise<Result>[] })),
  );
  // The cells take turns, so that a busy moment hits all alike.
  const queue = range(TRIALS)
    .flatMap(() => table.flat())
    .entries();
  const startTrials = async (): Promise<void> => {
    for (const [id, { scenario, variant, results }] of queue) {
      const job = new Job(cluster, id, variant, scenario.hasPorts ?? false);
      const trial = within(TRIAL_LIMIT_MS, scenario.run(job)).finally(() => killAll(job.pods));
      results.push(trial.then((result) => result ?? { seconds: Infinity, wasMisled: false }));
      await Promise.race([job.masterIsUp.promise, trial]);
    }
  };
  await Promise.all(range(STARTING_TRIALS).map(startTrials));
  const rows = table.map(async (cells, row) => {
    const summaries = cells.map(async ({ results }) => summarize(await Promise.all(results)));
    return tableRow([SCENARIOS[row]?.title ?? "", ...(await Promise.all(summaries))]);
  });
  return [
    `${version}\nMedian / worst / trials of ${TRIALS} in which the command was misled\n`,
    tableRow(["Case", ...VARIANTS.map(({ title }) => title)]),
    `|${"---|".repeat(VARIANTS.length + 1)}`,
    ...(await Promise.all(rows)),
  ].join("\n");
}
